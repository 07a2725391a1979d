// SPDX-License-Identifier: GPL-2.0-only
/*
 * What virtual time has to infer about a VMM that knows nothing of it: whether
 * it has I/O in flight, and whether it means to go on running a vCPU.
 */
#include <linux/pid.h>
#include <linux/sched/signal.h>

#include "internal.h"
#include "vtime/trace.h"

/*
 * An active vCPU holds the others back while it is in userspace, which is what
 * hides the time it spends there.  But it may never return, e.g. if it has been
 * unplugged.  So it has a lease, counted only while another vCPU waits inside
 * KVM_RUN, and longer if the VMM is merely slow.  One that is there for a slow
 * page fault is not waiting for the clock, and may be the last of a VMM that is
 * being stopped.
 */
#define VTIME_LEASE_CHECK	(HZ / 4)
#define VTIME_LEASE_QUIET	4
#define VTIME_LEASE_BUSY	120

static bool process_busy(struct pid *pid, unsigned long *switches)
{
	struct task_struct *leader = pid_task(pid, PIDTYPE_TGID), *t;

	if (!leader)
		return false;

	for_each_thread(leader, t) {
		unsigned int state = READ_ONCE(t->__state);

		/* It is in a vCPU ioctl, and the group knows what it is doing. */
		if (!hlist_empty(&t->preempt_notifiers))
			continue;

		if (state == TASK_RUNNING || state == TASK_WAKING ||
		    (state & TASK_IDLE) == TASK_UNINTERRUPTIBLE)
			return true;

		*switches += READ_ONCE(t->nvcsw);
	}
	return false;
}

/*
 * The launcher counts, as it may be the far end of one of the VMM's devices.  So
 * does work that it says it is waiting for.  One of its threads has to run to
 * say so or to take it back, which the second look of vtime_vmm_busy() notices.
 */
static bool threads_busy(struct kvm_vtime *clock, unsigned long *switches)
{
	if (process_busy(clock->pid, switches) ||
	    (clock->launcher != clock->pid && process_busy(clock->launcher, switches)))
		return true;

	/* Pairs with the full barrier in the schedule() of a thread that has set it. */
	smp_rmb();
	return READ_ONCE(clock->said_busy);
}

/*
 * KVM cannot see requests in flight, and a doorbell does not always get an
 * interrupt.  But a thread that is serving one is runnable or waiting for a
 * disk, from the moment that the doorbell wakes it.
 *
 * A request can pass from a thread not yet looked at to one that has been.  So
 * look twice, and see that none has gone to sleep in between.
 */
bool vtime_vmm_busy(struct kvm_vtime *clock)
{
	unsigned long before = 0, after = 0;

	guard(rcu)();

	return threads_busy(clock, &before) || threads_busy(clock, &after) || before != after;
}

void vtime_lease_fn(struct work_struct *work)
{
	struct kvm_vtime *clock = container_of(work, struct kvm_vtime, lease.work);
	unsigned int lease = vtime_vmm_busy(clock) ? VTIME_LEASE_BUSY : VTIME_LEASE_QUIET;
	bool paused = true, waiting = false, again = false;
	struct kvm_vcpu_vtime *vt;

	scoped_guard(vtime, clock) {
		list_for_each_entry(vt, &clock->vcpus, link) {
			paused &= !vt->present;
			waiting |= vt->present && vt->member.state != VTIME_RUNNING;
		}

		list_for_each_entry(vt, &clock->vcpus, link) {
			if (paused || vt->present || vt->member.state == VTIME_DETACHED) {
				vt->absences = 0;
				continue;
			}

			again = true;
			if (!waiting || !vtime_member_active(&vt->member) ||
			    ++vt->absences <= lease)
				continue;

			vtime_group_detach(vtime_locked_group(clock), &vt->member);
			clock->nr_detaches++;
			trace_kvm_vtime_state(vt);
		}
	}

	if (again)
		schedule_delayed_work(&clock->lease, VTIME_LEASE_CHECK);
}

static void start_leases(struct kvm_vcpu *vcpu)
{
	if (atomic_read(&vcpu->kvm->online_vcpus) > 1)
		schedule_delayed_work(&vcpu->arch.vtime.clock->lease, VTIME_LEASE_CHECK);
}

/* KVM_RUN begins. */
void kvm_vtime_arrive(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	struct kvm_vtime *clock = vt->clock;

	scoped_guard(vtime, clock) {
		if (list_empty(&vt->link))
			list_add_tail(&vt->link, &clock->vcpus);
		if (!clock->first_run)
			clock->first_run = ktime_get();

		vt->present = true;
		vt->absences = 0;

		if (clock->delays.flags & KVM_VTIME_DELAYS_SYNC_MMIO && vcpu->mmio_needed)
			WRITE_ONCE(vt->awaits_vmm, true);

		if (vt->member.state == VTIME_DETACHED) {
			/* Its clock jumps, so an alarm that is still set would be late. */
			vt->alarm_at = 0;
			vtime_group_join(vtime_locked_group(clock), &vt->member);
			vtime_group_post_external(vtime_locked_group(clock), &vt->member);
		}
	}
	start_leases(vcpu);
}

/* KVM_RUN ends.  The vCPU keeps its place in the group. */
void kvm_vtime_depart(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;

	scoped_guard(vtime, vt->clock) {
		vt->present = false;
		vt->clock->last_run = jiffies;

		/* The exit may have taken it past a spinner. */
		if (vt->member.state == VTIME_RUNNING)
			vtime_sync(vt);
	}

	start_leases(vcpu);
}
