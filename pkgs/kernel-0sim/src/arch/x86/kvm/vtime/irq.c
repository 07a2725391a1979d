// SPDX-License-Identifier: GPL-2.0-only
/*
 * Interrupts carry the time at which they were sent.
 *
 * An edge-triggered vector waits in a queue until its target has got that far.
 * Other events have senders that expect to find them in the APIC, so they are
 * delivered at once, and only the wakeup of an idle target is timed.
 *
 * Either way it is the sender that tells the group.  If that were left to the
 * target's thread, the sender could halt first and time would skip ahead.
 */
#include <linux/moduleparam.h>

#include "internal.h"
#include "lapic.h"
#include "vtime/trace.h"

static bool __read_mostly vtime_stamp_irqs = true;
module_param(vtime_stamp_irqs, bool, 0644);

static bool needs_stamp(struct kvm_vcpu *vcpu)
{
	return READ_ONCE(vtime_stamp_irqs) && vtime_current_vcpu() != vcpu;
}

/* Returns the time of the event. */
static u64 post(struct kvm_vcpu_vtime *vt)
{
	struct kvm_vcpu *sender = vtime_current_vcpu();
	struct kvm_vtime *clock = vt->clock;
	u64 time;

	if (!sender || sender->arch.vtime.clock != clock ||
	    sender->arch.vtime.member.state != VTIME_RUNNING)
		return vtime_group_post_external(vtime_locked_group(clock), &vt->member);

	time = sender->arch.vtime.member.now + vtime_settle(&sender->arch.vtime);
	clock->nr_late += READ_ONCE(vt->member.now) > time;
	vtime_group_post(vtime_locked_group(clock), &vt->member, time);
	return time;
}

/* Called, from any context, after an event has been delivered to @vcpu. */
void kvm_vtime_stamp_event(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	u64 time;

	if (!needs_stamp(vcpu))
		return;

	guard(vtime)(vt->clock);
	time = post(vt);
	trace_kvm_vtime_irq(vt, -1, time);
}

/* Called from any context.  Returns false if the caller must deliver @vector. */
bool kvm_vtime_defer_irq(struct kvm_vcpu *vcpu, u8 vector)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	unsigned int i;
	u64 time;

	if (!needs_stamp(vcpu))
		return false;

	guard(vtime)(vt->clock);

	for (i = 0; i < vt->nr_deferred && vt->deferred[i].vector != vector; i++)
		;
	if (i == KVM_VTIME_MAX_DEFERRED || vt->member.state == VTIME_DETACHED)
		return false;

	time = post(vt);
	vt->clock->nr_deferred += READ_ONCE(vt->member.now) < time;
	trace_kvm_vtime_irq(vt, vector, time);

	/* Repeats merge, as they would in the IRR. */
	if (i < vt->nr_deferred)
		time = min(time, vt->deferred[i].time);
	else
		vt->nr_deferred++;

	vt->deferred[i].time = time;
	vt->deferred[i].vector = vector;
	return true;
}

static bool deliver_until(struct kvm_vcpu *vcpu, u64 time)
{
	struct kvm_lapic_irq irq = { .delivery_mode = APIC_DM_FIXED };
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	unsigned int i, nr_taken = 0, nr_kept = 0;
	u8 taken[KVM_VTIME_MAX_DEFERRED];

	/*
	 * Every wait comes this way, and few have an event.  One that is posted
	 * meanwhile is not lost: it limits how far the vCPU can run or sleep.
	 */
	if (READ_ONCE(vt->member.due) > time)
		return false;

	scoped_guard(vtime, vt->clock) {
		u64 due = VTIME_NEVER;

		for (i = 0; i < vt->nr_deferred; i++) {
			if (vt->deferred[i].time <= time) {
				taken[nr_taken++] = vt->deferred[i].vector;
			} else {
				due = min(due, vt->deferred[i].time);
				vt->deferred[nr_kept++] = vt->deferred[i];
			}
		}
		vt->nr_deferred = nr_kept;
		WRITE_ONCE(vt->member.due, due);
	}

	for (i = 0; i < nr_taken; i++) {
		irq.vector = taken[i];
		kvm_apic_set_irq(vcpu, &irq, NULL);
	}
	return true;
}

/* Deliver what is due.  Returns true if the vCPU may have a new event. */
bool vtime_take_irqs(struct kvm_vcpu *vcpu)
{
	return deliver_until(vcpu, kvm_vtime_now(vcpu));
}

/*
 * Deliver everything, because the IRR is about to be read.  Userspace does so
 * to save it, and a guest to find what is in flight when it moves an interrupt.
 */
void kvm_vtime_flush_irqs(struct kvm_vcpu *vcpu)
{
	deliver_until(vcpu, VTIME_NEVER);
}

/* The IRR is about to be overwritten. */
void kvm_vtime_drop_irqs(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;

	guard(vtime)(vt->clock);
	vt->nr_deferred = 0;
}
