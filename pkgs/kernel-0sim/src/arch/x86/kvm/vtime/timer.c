// SPDX-License-Identifier: GPL-2.0-only
/*
 * Timers for devices that KVM emulates.  Each is a member of the group, idle
 * until it expires.  It then holds the vCPUs back until its owner has sent the
 * interrupt, however long the host takes to get round to that.
 */
#include "internal.h"

static void timer_notify(struct vtime_member *m)
{
	struct kvm_vtime_timer *timer = container_of(m, struct kvm_vtime_timer, member);

	lockdep_assert_held(&timer->clock->lock);

	if (!timer->expired) {
		WRITE_ONCE(timer->expired, true);
		timer->function(timer);
	}
}

void vtime_timer_init(struct kvm_vtime_timer *timer, struct kvm_vtime *clock,
		      void (*function)(struct kvm_vtime_timer *timer))
{
	*timer = (struct kvm_vtime_timer) { .clock = clock, .function = function };
	vtime_member_init(&timer->member, timer_notify);
}

void kvm_vtime_timer_init(struct kvm_vtime_timer *timer, struct kvm *kvm,
			  void (*function)(struct kvm_vtime_timer *timer))
{
	vtime_timer_init(timer, kvm->arch.vtime, function);
}

/* Start a timer that is not running.  It repeats unless @period_ns is 0. */
void kvm_vtime_timer_start(struct kvm_vtime_timer *timer, u64 expires_ns, u64 period_ns)
{
	struct kvm_vtime *clock = timer->clock;

	guard(vtime)(clock);

	WRITE_ONCE(timer->expires_ns, expires_ns);
	timer->period_ns = period_ns;
	vtime_group_join(vtime_locked_group(clock), &timer->member);
	vtime_group_halt(vtime_locked_group(clock), &timer->member,
			 vtime_ns_to_cycles(clock, expires_ns) + 1);
}

/* The owner has acted on the expiry, if there was one. */
void kvm_vtime_timer_done(struct kvm_vtime_timer *timer)
{
	struct kvm_vtime *clock = timer->clock;

	guard(vtime)(clock);

	if (!timer->expired)
		return;

	timer->expired = false;
	if (!timer->period_ns) {
		vtime_group_detach(vtime_locked_group(clock), &timer->member);
		return;
	}

	WRITE_ONCE(timer->expires_ns, timer->expires_ns + timer->period_ns);
	vtime_group_halt(vtime_locked_group(clock), &timer->member,
			 vtime_ns_to_cycles(clock, timer->expires_ns) + 1);
}

/* On return, the timer's function is not running and will not be called. */
void kvm_vtime_timer_cancel(struct kvm_vtime_timer *timer)
{
	guard(vtime)(timer->clock);

	timer->expired = false;
	vtime_group_detach(vtime_locked_group(timer->clock), &timer->member);
	list_del_init(&timer->member.link);
}
