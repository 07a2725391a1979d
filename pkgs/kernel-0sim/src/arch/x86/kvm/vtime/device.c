// SPDX-License-Identifier: GPL-2.0-only
/*
 * Lets a device's back end in userspace take virtual time.
 *
 * The back end reads the clock when a request reaches it, and sleeps on the
 * clock until the answer is due.  On the way in and on the way out, the request
 * passes through a VMM that takes the host's time.  So after an MMIO exit, which
 * may have been a doorbell, and after such a sleep, a vCPU waits until the VMM
 * and the launcher have nothing more to do.
 */
#include <linux/delay.h>
#include <linux/sched/signal.h>

#include "internal.h"

#define VTIME_STOPPED_AFTER	(2 * HZ)

/* Each is a member of the group, which is walked with IRQs disabled. */
#define VTIME_MAX_SLEEPERS	256

struct vtime_sleeper {
	struct kvm_vtime_timer timer;
	struct rcuwait wait;
};

static void sleeper_fn(struct kvm_vtime_timer *timer)
{
	struct vtime_sleeper *sleeper = container_of(timer, struct vtime_sleeper, timer);
	struct kvm_vcpu_vtime *vt;

	/* First, so that no vCPU can find the launcher idle. */
	rcuwait_wake_up(&sleeper->wait);

	/* Pairs with smp_store_mb() in vtime_await_vmm(). */
	smp_wmb();

	list_for_each_entry(vt, &timer->clock->vcpus, link) {
		WRITE_ONCE(vt->awaits_vmm, true);

		/* It may have seen its new limit already. */
		if (vt->member.state == VTIME_RUNNING)
			vtime_nudge(vt);
	}
}

/*
 * A VMM may wait for its I/O before it starts the vCPUs, and when it has stopped
 * them.  The time that a sleeper wants would then never come.
 */
static bool is_stopped(struct kvm_vtime *clock)
{
	struct kvm_vcpu_vtime *vt;

	guard(vtime)(clock);

	list_for_each_entry(vt, &clock->vcpus, link) {
		if (vt->present)
			return false;
	}
	return !clock->first_run || time_is_before_jiffies(clock->last_run + VTIME_STOPPED_AFTER);
}

int vtime_ioctl_sleep(struct kvm_vtime *clock, u64 __user *argp)
{
	struct vtime_sleeper sleeper;
	u64 until_ns;
	long r = 0;

	if (get_user(until_ns, argp))
		return -EFAULT;

	if (!atomic_add_unless(&clock->nr_sleepers, 1, VTIME_MAX_SLEEPERS))
		return -EBUSY;

	rcuwait_init(&sleeper.wait);
	vtime_timer_init(&sleeper.timer, clock, sleeper_fn);
	kvm_vtime_timer_start(&sleeper.timer, until_ns, 0);
	while (!r && !is_stopped(clock))
		r = rcuwait_wait_event_timeout(&sleeper.wait, READ_ONCE(sleeper.timer.expired),
					       TASK_INTERRUPTIBLE, VTIME_STOPPED_AFTER);
	kvm_vtime_timer_cancel(&sleeper.timer);
	atomic_dec(&clock->nr_sleepers);

	return r > 0 ? 0 : r ?: -EAGAIN;
}

/* Called by a running vCPU, in place of entering the guest.  A signal ends it early. */
void vtime_await_vmm(struct kvm_vcpu_vtime *vt)
{
	struct kvm_vtime *clock = vt->clock;
	ktime_t start = ktime_get();

	/* Pairs with smp_wmb() in sleeper_fn(). */
	smp_store_mb(vt->awaits_vmm, false);

	while (vtime_vmm_busy(clock)) {
		u64 held = ktime_sub(ktime_get(), start);
		unsigned long us = vtime_poll_ns(held) / NSEC_PER_USEC;

		/* A VMM that polls is never idle, and is waited for only once. */
		if (READ_ONCE(clock->idle.hold_expired))
			return;

		if (signal_pending(current)) {
			WRITE_ONCE(vt->awaits_vmm, true);
			return;
		}

		if (held >= VTIME_MAX_HOLD_NS) {
			guard(vtime)(clock);
			WRITE_ONCE(clock->idle.hold_expired, true);
			clock->idle.nr_timeouts++;
			return;
		}

		usleep_idle_range(us, 2 * us);
	}

	guard(vtime)(clock);
	WRITE_ONCE(clock->idle.hold_expired, false);
}
