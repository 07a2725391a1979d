// SPDX-License-Identifier: GPL-2.0-only
/*
 * Puts the vCPUs' reads of the TSC in order.
 *
 * Their clocks can be a quantum apart.  So one vCPU could read a time before one
 * that another has already read and stored.  Worse, Linux advances its
 * timekeeper on whichever vCPU takes the tick, and on one that is behind that
 * point, every clock stands still until it has caught up.
 *
 * So RDTSC and RDTSCP exit, and the vCPU goes on with the answer only when no
 * other is behind it.  A read costs the reader an exit.  It costs one to each
 * vCPU that is behind, too, which has to report when it gets there.  If they
 * share a CPU, the host pays with context switches.
 *
 * A vCPU that is alone has nobody to be out of order with.  It becomes the
 * group's free reader, whose reads do not exit, until another is active again.
 */
#include "internal.h"
#include "kvm_cache_regs.h"
#include "x86.h"

/* Called just before VM-Enter.  A running vCPU's answer is changed only by itself. */
bool kvm_vtime_wants_tsc_exits(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;

	return vt->clock->orders_reads && READ_ONCE(vt->clock->group.free_reader) != &vt->member;
}
EXPORT_SYMBOL_GPL(kvm_vtime_wants_tsc_exits);

/* Returns false if the guest has to execute the instruction again. */
static bool take_place_in_order(struct kvm_vcpu_vtime *vt, u64 *time)
{
	struct vtime_member *m = &vt->member;
	u64 before = m->now;
	bool has_place;

	guard(vtime)(vt->clock);

	has_place = vtime_group_read(vtime_locked_group(vt->clock), m, vtime_is_spinning(vt));
	*time = m->now;

	/* The clock has jumped ahead of host time, so the alarm is now late. */
	if (m->now != before)
		vt->alarm_at = 0;

	return has_place;
}

/* Handles an exit for RDTSC, or for RDTSCP if @with_aux.  The wait comes before VM-Enter. */
int kvm_vtime_emulate_rdtsc(struct kvm_vcpu *vcpu, bool with_aux)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	u64 time, tsc, aux = 0;

	if (!take_place_in_order(vt, &time))
		return 1;

	WRITE_ONCE(vt->counts.reads, vt->counts.reads + 1);

	tsc = time + vcpu->arch.tsc_offset;
	kvm_rax_write(vcpu, lower_32_bits(tsc));
	kvm_rdx_write(vcpu, upper_32_bits(tsc));
	if (with_aux) {
		kvm_get_msr(vcpu, MSR_TSC_AUX, &aux);
		kvm_rcx_write(vcpu, lower_32_bits(aux));
	}

	return kvm_skip_emulated_instruction(vcpu);
}
EXPORT_SYMBOL_GPL(kvm_vtime_emulate_rdtsc);
