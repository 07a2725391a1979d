// SPDX-License-Identifier: GPL-2.0-only
/*
 * Charges: time that is added to a vCPU's for perf events that it has raised.
 *
 * The counters are read at the end of each epoch, and model.c turns them into a
 * debt.  The vCPU pays that before it enters the guest again, by moving its
 * clock, which takes the host next to no time.  It pays no further than its
 * limit in the group, and waits its turn to pay the rest, so a large charge
 * neither breaks the bound on drift nor passes anyone's deadline.
 *
 * An IPI and a halt end an epoch early, so that whoever depends on the vCPU
 * sees its delay.  A lock that changes hands in guest memory cannot.
 */
#include <linux/capability.h>
#include <linux/perf_event.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "internal.h"
#include "model.h"
#include "x86.h"

/**
 * struct vtime_meter - a vCPU's counters, used by that vCPU alone
 * @events:	 one for each of the clock's, on the thread that runs the vCPU
 * @seen:	 their values when the epoch began
 * @epoch_start: the vCPU's counts.run when it did, or will once @debt is paid
 * @debt:	 cycles that have been charged, and not yet added to its time
 * @odd_ps:	 a part of a cycle that has not been charged
 */
struct vtime_meter {
	struct perf_event *events[KVM_VTIME_MAX_EVENTS];
	u64 seen[KVM_VTIME_MAX_EVENTS];
	u64 epoch_start;
	u64 debt;
	u64 odd_ps;
};

static u64 ps_to_cycles(struct kvm_vtime *clock, u64 ps)
{
	return mul_u64_u32_div(ps, clock->tsc_khz, NSEC_PER_SEC);
}

static u64 cycles_to_ps(struct kvm_vtime *clock, u64 cycles)
{
	return mul_u64_u32_div(min(cycles, BIT_ULL(40)), NSEC_PER_SEC, clock->tsc_khz);
}

static void close_events(struct vtime_meter *meter)
{
	unsigned int i;

	for (i = 0; i < KVM_VTIME_MAX_EVENTS; i++) {
		if (meter->events[i])
			perf_event_release_kernel(meter->events[i]);
		meter->events[i] = NULL;
	}
}

static bool counts_current(struct vtime_meter *meter)
{
	return meter && meter->events[0] && meter->events[0]->hw.target == current;
}

/* New counters start from zero, and are to show what the epoch has had so far. */
static void carry_over(struct vtime_meter *meter)
{
	u64 enabled, running;
	unsigned int i;

	for (i = 0; i < KVM_VTIME_MAX_EVENTS && meter->events[i]; i++)
		meter->seen[i] -= perf_event_read_value(meter->events[i], &enabled, &running);
}

/* On the current thread.  They are pinned, as sharing a counter would lose events. */
static int open_events(struct vtime_meter *meter, const struct kvm_vtime_delays *delays)
{
	unsigned int i;

	for (i = 0; i < delays->nr_events; i++) {
		struct perf_event_attr attr = {
			.size = sizeof(attr),
			.type = delays->events[i].type,
			.config = delays->events[i].config,
			.pinned = true,
			.exclude_host = true,
		};
		struct perf_event *event;

		event = perf_event_create_kernel_counter(&attr, -1, current, NULL, NULL);
		if (IS_ERR(event)) {
			close_events(meter);
			return PTR_ERR(event);
		}
		meter->events[i] = event;
	}
	return 0;
}

/* The events since the last call.  Fails if one has no counter. */
static int read_events(struct vtime_meter *meter, unsigned int nr_events, u64 *counts)
{
	unsigned int i;

	for (i = 0; i < nr_events; i++) {
		u64 value;
		int r = perf_event_read_local(meter->events[i], &value, NULL, NULL);

		if (r)
			return r;

		counts[i] = value - meter->seen[i];
		meter->seen[i] = value;
	}
	return 0;
}

static void plan_epoch(struct kvm_vcpu_vtime *vt)
{
	struct vtime_charges *charges = &vt->clock->charges;
	struct vtime_meter *meter = vt->meter;

	vt->settle_from = meter->debt ? 0 : meter->epoch_start + charges->min_epoch;
	vt->settle_by = meter->epoch_start + charges->max_epoch;
}

/*
 * An epoch from @start cannot end before its transfers have.  Returns when that
 * is.  A vCPU that is ahead may have booked the channel already, so let those
 * behind it have what it left unused in the last quantum.
 */
static u64 book_channel(struct kvm_vtime *clock, u64 start, u64 cycles)
{
	struct vtime_charges *charges = &clock->charges;

	lockdep_assert_held(&clock->lock);

	if (clock->nr_vcpus > 1)
		start -= min(start, clock->group.quantum);

	charges->channel_free = min(max(charges->channel_free, start) + cycles,
				    vtime_ns_to_cycles(clock, VTIME_MAX_NS / 2));
	return charges->channel_free;
}

/* End the epoch of the current vCPU.  Returns its debt. */
u64 vtime_settle(struct kvm_vcpu_vtime *vt)
{
	struct vtime_meter *meter = vt->meter;
	struct kvm_vtime *clock = vt->clock;
	struct vtime_charges *charges = &clock->charges;
	u64 counts[KVM_VTIME_MAX_EVENTS], ran, due, end;
	struct vtime_cost cost;
	unsigned int i;
	int r;

	lockdep_assert_held(&clock->lock);

	/* Until KVM_RUN is under way, the counters may be another thread's. */
	if (!vt->present || !counts_current(meter))
		return 0;

	ran = vt->counts.run + meter->debt - meter->epoch_start;
	due = vt->member.now + meter->debt;
	end = due;

	r = read_events(meter, clock->delays.nr_events, counts);
	if (r) {
		charges->error = -r;
	} else if (due < vtime_ns_to_cycles(clock, VTIME_MAX_NS / 2)) {
		cost = vtime_model(&clock->delays, counts, cycles_to_ps(clock, ran));
		cost.delay_ps += meter->odd_ps;
		end += ps_to_cycles(clock, cost.delay_ps);
		meter->odd_ps = cost.delay_ps -
				mul_u64_u32_div(end - due, NSEC_PER_SEC, clock->tsc_khz);

		if (cost.transfer_ps)
			end = max(end, book_channel(clock, due - ran,
						    ps_to_cycles(clock, cost.transfer_ps)));

		for (i = 0; i < clock->delays.nr_events; i++)
			charges->counts[i] += counts[i];
	}

	charges->charged += end - due;
	charges->nr_epochs++;
	meter->debt += end - due;
	meter->epoch_start = vt->counts.run + meter->debt;
	plan_epoch(vt);

	return meter->debt;
}

/* The current vCPU is running, and pays what its limit allows. */
void vtime_pay(struct kvm_vcpu_vtime *vt)
{
	struct vtime_member *m = &vt->member;
	struct vtime_meter *meter = vt->meter;
	u64 part;

	lockdep_assert_held(&vt->clock->lock);

	if (vt->counts.run < vt->settle_from || (!meter->debt && !vtime_settle(vt)))
		return;

	part = min(meter->debt, m->limit - min(m->limit, m->now));
	vtime_add_run(vt, part);
	meter->debt -= part;
	plan_epoch(vt);

	/* The jump must not bring a sample on, as epochs tend to end at certain exits. */
	vt->counts.paid += part;
	if (vt->sample_at != VTIME_NEVER)
		vt->sample_at += part;

	/* The alarm was set for a clock that does not jump. */
	vt->alarm_at = 0;
}

/* KVM_RUN begins, perhaps on another thread than the last. */
int vtime_meter_attach(struct kvm_vcpu_vtime *vt)
{
	struct kvm_vtime *clock = vt->clock;
	struct vtime_meter *meter = vt->meter;
	int r = -ENOMEM;

	if (!clock->delays.nr_events || counts_current(meter))
		return 0;

	if (!meter)
		meter = kzalloc(sizeof(*meter), GFP_KERNEL_ACCOUNT);
	if (meter) {
		vt->meter = meter;
		carry_over(meter);
		close_events(meter);
		plan_epoch(vt);
		r = open_events(meter, &clock->delays);
	}

	if (r) {
		guard(vtime)(clock);
		clock->charges.error = -r;
	}
	return r;
}

void vtime_meter_free(struct kvm_vcpu_vtime *vt)
{
	if (vt->meter)
		close_events(vt->meter);
	kfree(vt->meter);
}

static int check_event(const struct kvm_vtime_event *event)
{
	if (event->role > KVM_VTIME_EVENT_CYCLES || event->pad)
		return -EINVAL;

	switch (event->type) {
	case PERF_TYPE_HARDWARE:
	case PERF_TYPE_RAW:
		/* These count in the guest alone, as its own PMU would. */
		return enable_pmu ? 0 : -ENODEV;
	case PERF_TYPE_TRACEPOINT:
		return perfmon_capable() ? 0 : -EPERM;
	default:
		/* Software events ignore exclude_host, and would charge hidden work. */
		return -EINVAL;
	}
}

static int check_delays(const struct kvm_vtime_delays *delays)
{
	u64 counts[KVM_VTIME_MAX_EVENTS];
	struct vtime_meter trial = {};
	unsigned int i;
	int r;

	if (delays->flags & ~KVM_VTIME_DELAYS_SYNC_MMIO || delays->nr_events > KVM_VTIME_MAX_EVENTS)
		return -EINVAL;

	if (!delays->nr_events)
		return 0;

	if (delays->max_epoch_ns < KVM_VTIME_MIN_EPOCH_NS ||
	    delays->max_epoch_ns > KVM_VTIME_MAX_EPOCH_NS ||
	    delays->min_epoch_ns > delays->max_epoch_ns)
		return -EINVAL;

	for (i = 0; i < delays->nr_events; i++) {
		r = check_event(&delays->events[i]);
		if (r)
			return r;
	}

	r = open_events(&trial, delays) ?: read_events(&trial, delays->nr_events, counts);
	close_events(&trial);
	return r;
}

int vtime_ioctl_set_delays(struct kvm_vtime *clock, struct kvm_vtime_delays __user *argp)
{
	struct kvm_vtime_delays delays;
	int r;

	if (copy_from_user(&delays, argp, sizeof(delays)))
		return -EFAULT;

	r = check_delays(&delays);
	if (r)
		return r;

	guard(vtime)(clock);

	if (clock->attached)
		return -EEXIST;

	clock->delays = delays;
	/* An epoch of no length would end again before the guest had run. */
	clock->charges.min_epoch = max(vtime_ns_to_cycles(clock, delays.min_epoch_ns), 1ULL);
	clock->charges.max_epoch = vtime_ns_to_cycles(clock, delays.max_epoch_ns);

	return 0;
}

int vtime_ioctl_get_charges(struct kvm_vtime *clock, struct kvm_vtime_charges __user *argp)
{
	struct kvm_vtime_charges out = {};

	scoped_guard(vtime, clock) {
		out.charged_ns = vtime_charged_ns(clock);
		out.epochs = clock->charges.nr_epochs;
		out.error = clock->charges.error;
		memcpy(out.counts, clock->charges.counts, sizeof(out.counts));
	}

	return copy_to_user(argp, &out, sizeof(out)) ? -EFAULT : 0;
}
