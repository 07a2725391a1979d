// SPDX-License-Identifier: GPL-2.0-only
/*
 * Virtual time: a guest clock that does not see the host's work.
 *
 * Each vCPU has a counter of TSC cycles that replaces the host TSC as the base
 * of the guest's TSC, kvmclock and APIC timer.  The counter advances between
 * VM-Enter and VM-Exit, and while the vCPU is halted.  It stands still while
 * the host handles an exit, faults in a page, runs another task or is in
 * userspace.  group.c keeps the counters together.
 *
 * RDTSC is not intercepted, except by read.c.  Instead, each VM-Enter computes a
 * new hardware TSC offset.  The price is a small leak: the stamps are taken by
 * host code, so the guest is billed for the world switch itself, less a credit
 * that userspace has measured.  credit.c keeps that below the cost of the switch.
 *
 * Host timers cannot follow such a clock, but they can bound it, because it
 * runs no faster than host time while the vCPU is in the guest.  So a per-vCPU
 * alarm merely makes the vCPU look at its clock, no later than the next
 * deadline; what has become due is decided on the vCPU's own thread.
 */
#include <linux/hrtimer.h>

#include <asm/tsc.h>

#include "internal.h"
#include "irq.h"
#include "lapic.h"
#include "x86.h"
#include "xen.h"

#define CREATE_TRACE_POINTS
#include "vtime/trace.h"

/* One for each instruction in a batch of handle_invalid_guest_state(). */
#define VTIME_EMULATION_CYCLES	130

/* The vCPU's virtual time in cycles.  One that is not active follows the floor. */
u64 kvm_vtime_now(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	u64 now = READ_ONCE(vt->member.now);

	return max(now, READ_ONCE(vt->clock->group.floor));
}

u64 kvm_vtime_now_ns(struct kvm_vcpu *vcpu)
{
	return vtime_cycles_to_ns(vcpu->arch.vtime.clock, kvm_vtime_now(vcpu));
}

/* The virtual time, rounded up, at which kvm_vtime_now_ns() reaches @ns. */
u64 kvm_vtime_ns_to_deadline(struct kvm_vcpu *vcpu, u64 ns)
{
	return vtime_ns_to_cycles(vcpu->arch.vtime.clock, ns) + 1;
}

/* Make the vCPU look at the clock, unless it is the caller and is about to. */
void vtime_nudge(struct kvm_vcpu_vtime *vt)
{
	struct kvm_vcpu *vcpu = vtime_to_vcpu(vt);

	if (vcpu == vtime_current_vcpu())
		return;

	WRITE_ONCE(vt->nudged, true);
	kvm_make_request(KVM_REQ_UNBLOCK, vcpu);
	kvm_vcpu_kick(vcpu);
}

static void member_notify(struct vtime_member *m)
{
	struct kvm_vcpu_vtime *vt = container_of(m, struct kvm_vcpu_vtime, member);

	trace_kvm_vtime_state(vt);
	vtime_nudge(vt);
}

static enum hrtimer_restart alarm_fn(struct hrtimer *timer)
{
	vtime_nudge(container_of(timer, struct kvm_vcpu_vtime, alarm));
	return HRTIMER_NORESTART;
}

static void set_alarm(struct kvm_vcpu_vtime *vt, u64 at, u64 ns)
{
	vt->alarm_at = at;

	if (ns == VTIME_NEVER)
		hrtimer_try_to_cancel(&vt->alarm);
	else
		hrtimer_start(&vt->alarm, ns, HRTIMER_MODE_REL_PINNED_HARD);
}

/*
 * Called with IRQs disabled, after setting IN_GUEST_MODE and before the final
 * check for requests.  Whatever is due here has made a request, and so cancels
 * the entry; an alarm that is still queued here will see IN_GUEST_MODE, and so
 * forces an exit.
 *
 * Returns true if the guest has to exit again at once.
 */
bool kvm_vtime_prepare_entry(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	bool is_empty_run = vtime_wants_empty_run(vcpu);
	u64 now = vt->member.now, deadline, ns = VTIME_NEVER;

	lockdep_assert_irqs_disabled();

	/* These would let host time in, and only some hardware has them. */
	WARN_ON_ONCE(kvm_vcpu_apicv_active(vcpu));
	WARN_ON_ONCE(vcpu->arch.apic->lapic_timer.hv_timer_in_use);
	WARN_ON_ONCE(vcpu->arch.tsc_catchup);
	WARN_ON_ONCE(READ_ONCE(vt->member.state) != VTIME_RUNNING);

	vt->guest_tsc = now + vcpu->arch.tsc_offset;
	vt->alarm_tsc = 0;
	vt->prepared = true;

	vt->timer_at = kvm_lapic_poll_vtime_timer(vcpu);
	deadline = min(vt->timer_at, READ_ONCE(vt->member.limit));
	if (vt->meter)
		deadline = min(deadline, now - vt->counts.run + vt->settle_by);
	if (vt->sample_at != VTIME_NEVER)
		deadline = min(deadline, now - vt->counts.run + vt->sample_at);
	if (deadline <= now) {
		kvm_make_request(KVM_REQ_UNBLOCK, vcpu);
		return false;
	}

	/* Time hidden since the alarm was set only makes it early. */
	if (deadline == vt->alarm_at && (deadline == VTIME_NEVER || hrtimer_is_queued(&vt->alarm)))
		return is_empty_run;

	if (deadline != VTIME_NEVER) {
		u64 cycles = min(deadline - now, VTIME_MAX_ALARM_CYCLES);

		vt->alarm_tsc = rdtsc();
		ns = vtime_cycles_to_ns(vt->clock, cycles + vt->alarm_lead + vt->clock->credit) + 1;
	}
	set_alarm(vt, deadline, ns);
	trace_kvm_vtime_alarm(vt);

	return is_empty_run;
}

/* Called with IRQs disabled, before anything looks at the vCPU's clock. */
void kvm_vtime_account_exit(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	u64 ran = max_t(s64, vt->exit_tsc - vt->entry_tsc, 1);

	/* Re-entry from the exit fastpath would have turned the TSC back. */
	WARN_ON_ONCE(!vt->prepared);
	vt->prepared = false;

	ran -= vtime_take_credit(vt, ran);
	vtime_add_run(vt, ran);
	WRITE_ONCE(vt->counts.exits, vt->counts.exits + 1);
	trace_kvm_vtime_run(vt, ran);

	/*
	 * The clock does not start until VM-Enter, so an alarm for a deadline
	 * that is nearer than the way there would go off before the guest has
	 * executed anything, time after time.  Allow for the way there.  Its
	 * length varies a hundredfold between hardware, nested and emulated
	 * hosts, so measure it; but let the estimate no more than double, so
	 * that one stall does not make the next timer late.
	 */
	if (vt->alarm_tsc)
		vt->alarm_lead = min(vt->entry_tsc - vt->alarm_tsc, 2 * vt->alarm_lead + 1);
}
EXPORT_SYMBOL_GPL(kvm_vtime_account_exit);

/* KVM is emulating the guest instead of entering it.  That must take time too. */
void kvm_vtime_account_emulation(struct kvm_vcpu *vcpu)
{
	vtime_add_run(&vcpu->arch.vtime, VTIME_EMULATION_CYCLES);
	vcpu->arch.vtime.alarm_at = 0;
}
EXPORT_SYMBOL_GPL(kvm_vtime_account_emulation);

/* Returns false if the vCPU has to wait for the others. */
static bool take_turn(struct kvm_vcpu_vtime *vt)
{
	struct vtime_member *m = &vt->member;

	guard(vtime)(vt->clock);

	if (m->state == VTIME_RUNNING) {
		vtime_pay(vt);
		vtime_sync(vt);
	} else if (m->state == VTIME_HALTED) {
		/* Woken by something with no stamp, e.g. KVM_SET_MP_STATE. */
		vtime_group_post_external(vtime_locked_group(vt->clock), m);
	}

	if (m->state != VTIME_RUNNING)
		trace_kvm_vtime_state(vt);

	return m->state == VTIME_RUNNING;
}

/*
 * kvm_vcpu_block() will not do, as the vCPU may be runnable.  It holds
 * vcpu->mutex, so a signal must end the wait.
 */
static void await_turn(struct kvm_vcpu_vtime *vt)
{
	set_alarm(vt, VTIME_NEVER, VTIME_NEVER);
	rcuwait_wait_event(kvm_arch_vcpu_get_wait(vtime_to_vcpu(vt)),
			   READ_ONCE(vt->member.state) == VTIME_RUNNING, TASK_INTERRUPTIBLE);
}

/* Called in place of entering the guest, if kvm_vtime_may_enter() says no. */
void kvm_vtime_wait(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	bool has_turn;

	if (vt->counts.run >= vt->sample_at)
		vtime_sample(vcpu);

	vtime_take_irqs(vcpu);

	has_turn = take_turn(vt);
	if (has_turn && !READ_ONCE(vt->awaits_vmm))
		return;

	kvm_vcpu_srcu_read_unlock(vcpu);
	if (has_turn)
		vtime_await_vmm(vt);
	else
		await_turn(vt);
	kvm_vcpu_srcu_read_lock(vcpu);
}

static bool is_in_debt(struct kvm_vcpu_vtime *vt)
{
	if (!vt->meter)
		return false;

	guard(vtime)(vt->clock);
	return vtime_member_active(&vt->member) && vtime_settle(vt);
}

/*
 * Block a vCPU that is halted or waiting for INIT or SIPI.  It does not poll,
 * which would only take a CPU from a vCPU that is behind.
 */
void kvm_vtime_block(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	u64 deadline = kvm_lapic_poll_vtime_timer(vcpu);

	if (vtime_take_irqs(vcpu) || kvm_cpu_has_pending_timer(vcpu))
		return;

	/* It halts only once it has paid, for which the caller comes back. */
	if (is_in_debt(vt)) {
		if (!take_turn(vt))
			await_turn(vt);
		return;
	}

	if (!kvm_arch_interrupt_allowed(vcpu) ||
	    (kvm_lapic_get_reg(vcpu->arch.apic, APIC_LVTT) & APIC_LVT_MASKED))
		deadline = VTIME_NEVER;

	/* The clock may jump, even if the vCPU does not get to sleep. */
	vt->alarm_at = 0;

	scoped_guard(vtime, vt->clock) {
		vtime_group_halt(vtime_locked_group(vt->clock), &vt->member, deadline);
		trace_kvm_vtime_state(vt);
	}

	do {
		u64 ns;

		/* Pairs with kvm_make_request() in vtime_nudge(). */
		smp_store_mb(vt->nudged, false);

		ns = vtime_idle_keep(vt);
		if (READ_ONCE(vt->member.state) != VTIME_HALTED)
			break;

		set_alarm(vt, 0, ns);
		kvm_vcpu_block(vcpu);
	} while (READ_ONCE(vt->nudged));
}

/*
 * Each of these would give the guest a timer or an interrupt that bypasses the
 * clock, or would let it idle unseen.
 */
bool kvm_vtime_vm_supported(struct kvm *kvm)
{
	return irqchip_in_kernel(kvm) &&
	       !kvm_hlt_in_guest(kvm) && !kvm_mwait_in_guest(kvm) &&
	       !kvm_xen_msr_enabled(kvm) && !kvm_xen_hypercall_enabled(kvm) &&
	       !kvm_arch_has_assigned_device(kvm);
}

int kvm_vtime_pre_run(struct kvm_vcpu *vcpu)
{
	/* Userspace can reconfigure the VM after creating its vCPUs. */
	if (!kvm_vtime_vm_supported(vcpu->kvm))
		return -EINVAL;

	/* KVM_SET_MSRS turns on SVM whatever the guest's CPUID says. */
	if (vcpu->arch.efer & EFER_SVME)
		return -EINVAL;

	/* With RDTSC exiting, TPAUSE and UMWAIT exit too, and KVM cannot emulate them. */
	if (vcpu->arch.vtime.clock->orders_reads && guest_cpuid_has(vcpu, X86_FEATURE_WAITPKG))
		return -EINVAL;

	vcpu->arch.vtime.has_rdtscp = guest_cpuid_has(vcpu, X86_FEATURE_RDTSCP);

	return vtime_meter_attach(&vcpu->arch.vtime);
}

void kvm_vtime_vcpu_init(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;

	vt->clock = vcpu->kvm->arch.vtime;
	vt->alarm_lead = vtime_ns_to_cycles(vt->clock, NSEC_PER_USEC);
	vt->settle_from = VTIME_NEVER;
	vtime_plan_sample(vt);
	vtime_credit_init(vt);
	vtime_spin_init(vt);
	vtime_member_init(&vt->member, member_notify);
	INIT_LIST_HEAD(&vt->link);

	hrtimer_init(&vt->alarm, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	vt->alarm.function = alarm_fn;
}

void kvm_vtime_vcpu_postcreate(struct kvm_vcpu *vcpu)
{
	struct kvm_vtime *clock = vcpu->arch.vtime.clock;

	guard(vtime)(clock);
	clock->nr_vcpus++;
}

void kvm_vtime_vcpu_destroy(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	struct kvm_vtime *clock = vt->clock;

	hrtimer_cancel(&vt->alarm);
	vtime_meter_free(vt);

	guard(vtime)(clock);
	vtime_group_detach(vtime_locked_group(clock), &vt->member);
	list_del(&vt->member.link);
	list_del(&vt->link);
	vtime_add_counts(&clock->retired, &vt->counts);
}
