// SPDX-License-Identifier: GPL-2.0-only
/*
 * How virtual time passes while every vCPU is idle.
 *
 * First it is held for as long as the VMM is at work, so that I/O takes no time
 * and cannot time out.  Then it is either paced by the host's clock or skipped,
 * in both cases only up to the next key.  That hides how long the host takes to
 * wake a vCPU.
 *
 * One of the halted vCPUs, the keeper, does this on its own thread.  So time
 * stands still when no vCPU is inside KVM_RUN, e.g. in a stopped process.
 */
#include <linux/moduleparam.h>

#include "internal.h"
#include "vtime/trace.h"

static bool __read_mostly vtime_hold_io = true;
module_param(vtime_hold_io, bool, 0644);

static void end_hold(struct vtime_idle *idle)
{
	if (idle->hold_start)
		idle->held_ns += ktime_sub(ktime_get(), idle->hold_start);
	idle->hold_start = 0;
}

static void dismiss_keeper(struct vtime_idle *idle)
{
	end_hold(idle);
	idle->pace_start = 0;
	WRITE_ONCE(idle->keeper, NULL);
}

/* For choice, the vCPU that has just halted, whose thread is awake anyway. */
static struct kvm_vcpu_vtime *find_keeper(struct kvm_vtime *clock)
{
	struct kvm_vcpu *vcpu = vtime_current_vcpu();
	struct kvm_vcpu_vtime *vt;

	lockdep_assert_held(&clock->lock);

	if (vcpu && vcpu->arch.vtime.clock == clock && vcpu->arch.vtime.present)
		return &vcpu->arch.vtime;

	list_for_each_entry(vt, &clock->vcpus, link) {
		if (vt->present)
			return vt;
	}
	return NULL;
}

void vtime_idle_catch_up(struct kvm_vtime *clock)
{
	struct vtime_idle *idle = &clock->idle;
	u64 passed;

	if (!idle->pace_start)
		return;

	passed = vtime_ns_to_cycles(clock, ktime_sub(ktime_get(), idle->pace_start));
	vtime_group_idle_until(vtime_locked_group(clock), idle->pace_from + passed);

	if (clock->group.nr_active)
		dismiss_keeper(idle);
}

void vtime_idle_review(struct kvm_vtime *clock)
{
	struct vtime_group *g = vtime_locked_group(clock);
	struct vtime_idle *idle = &clock->idle;

	if (idle->keeper && (g->nr_active || !idle->keeper->present))
		dismiss_keeper(idle);

	if (g->nr_active)
		idle->held_before = idle->held_ns;

	if (g->nr_active || (idle->keeper && idle->planned == g->next))
		return;

	if (!idle->keeper)
		WRITE_ONCE(idle->keeper, find_keeper(clock));

	idle->planned = g->next;
	if (idle->keeper)
		vtime_nudge(idle->keeper);
}

/* Returns the host time after which to look again, or 0 to give up. */
static u64 hold(struct vtime_idle *idle)
{
	ktime_t now = ktime_get();
	u64 held;

	if (!idle->hold_start)
		idle->hold_start = now;

	/* A hold goes on through a change of keeper. */
	held = idle->held_ns - idle->held_before + ktime_sub(now, idle->hold_start);
	if (held < VTIME_MAX_HOLD_NS)
		return vtime_poll_ns(held);

	WRITE_ONCE(idle->hold_expired, true);
	idle->nr_timeouts++;
	return 0;
}

static u64 pace(struct kvm_vtime *clock)
{
	struct vtime_group *g = vtime_locked_group(clock);
	struct vtime_idle *idle = &clock->idle;

	if (!idle->pace_start) {
		idle->pace_start = ktime_get();
		idle->pace_from = g->floor;
	}

	if (g->next == VTIME_NEVER)
		return VTIME_NEVER;

	return vtime_cycles_to_ns(clock, min(g->next - g->floor, VTIME_MAX_ALARM_CYCLES)) + 1;
}

/*
 * Called by a halted vCPU before it sleeps, with @vt->nudged cleared.  Returns
 * the host time, in nanoseconds, after which to call again.
 */
u64 vtime_idle_keep(struct kvm_vcpu_vtime *vt)
{
	struct kvm_vtime *clock = vt->clock;
	struct vtime_idle *idle = &clock->idle;
	struct vtime_group *g;
	bool busy;

	if (READ_ONCE(idle->keeper) != vt)
		return VTIME_NEVER;

	busy = READ_ONCE(vtime_hold_io) && vtime_vmm_busy(clock);

	guard(vtime)(clock);

	/* After a nudge, a vCPU may have run and given the VMM more to do. */
	if (idle->keeper != vt || READ_ONCE(vt->nudged))
		return VTIME_NEVER;

	g = vtime_locked_group(clock);
	trace_kvm_vtime_idle(g->floor, g->next, busy, idle->skip);

	if (!busy) {
		WRITE_ONCE(idle->hold_expired, false);
	} else if (!idle->pace_start && !idle->hold_expired) {
		u64 ns = hold(idle);

		if (ns)
			return ns;
	}
	end_hold(idle);

	/* Leave room to run, however far the guest asks to be taken. */
	if (busy || !idle->skip || g->next > vtime_ns_to_cycles(clock, VTIME_MAX_NS / 2))
		return pace(clock);

	idle->skipped += g->next - g->floor;
	vtime_group_idle_until(g, g->next);
	return VTIME_NEVER;
}
