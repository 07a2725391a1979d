// SPDX-License-Identifier: GPL-2.0-only
/*
 * The credit: cycles that are left off a vCPU's clock at each VM-Exit, to make
 * up for the world switch.
 *
 * A credit that is larger than the switch would turn the guest's TSC back.
 * Userspace finds a safe one with a guest of its own, but another guest's switch
 * can be quicker.  It may swap fewer MSRs, or run on a faster core, or the host
 * may have changed its mitigations since.
 *
 * So KVM times the switch of each vCPU itself, with empty runs: entries that are
 * followed by an exit at once.  Userspace says how long such a run took its own
 * guest.  By as much as any run of this vCPU has been shorter, its credit is cut
 * for good.  The guest does not execute with a credit outstanding until the
 * switch has been timed on the present CPU and with the present EFER, and it is
 * timed again every so often.
 */
#include <linux/moduleparam.h>

#include "internal.h"

/* The first few after a change find the caches cold. */
#define VTIME_EMPTY_RUNS	4
#define VTIME_EXITS_PER_RECHECK	256

static bool __read_mostly vtime_check_credit = true;
module_param(vtime_check_credit, bool, 0644);

void vtime_credit_init(struct kvm_vcpu_vtime *vt)
{
	vt->credit.shortest = VTIME_NEVER;
	vt->credit.cpu = -1;
}

/*
 * The credit is for both halves of the world switch, so until the next VM-Enter
 * the clock can be behind the guest's last RDTSC.  Take it back before showing
 * the clock to the guest.
 */
void kvm_vtime_revoke_credit(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;

	if (!vt->present || READ_ONCE(vt->member.state) != VTIME_RUNNING)
		return;

	vtime_add_run(vt, vt->credit.taken);
	WRITE_ONCE(vt->counts.credited, vt->counts.credited - vt->credit.taken);
	vt->credit.taken = 0;
}

/* Whether the coming run has to be an empty one.  This may advance the clock. */
bool vtime_wants_empty_run(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	struct kvm_vtime_credit *credit = &vt->credit;

	if (!vt->clock->credit || !READ_ONCE(vtime_check_credit))
		return false;

	if (credit->cpu != vcpu->cpu || credit->efer != vcpu->arch.efer) {
		credit->cpu = vcpu->cpu;
		credit->efer = vcpu->arch.efer;
		credit->nr_empty_runs = VTIME_EMPTY_RUNS;
		kvm_vtime_revoke_credit(vcpu);
	} else if (!credit->nr_empty_runs && vt->counts.exits % VTIME_EXITS_PER_RECHECK == 0) {
		credit->nr_empty_runs = 1;
	}

	return credit->nr_empty_runs;
}

/* Returns the credit for a run of @ran cycles, which is less than @ran. */
u64 vtime_take_credit(struct kvm_vcpu_vtime *vt, u64 ran)
{
	struct kvm_vtime_credit *credit = &vt->credit;
	struct kvm_vtime *clock = vt->clock;
	u64 cut = 0;

	if (credit->nr_empty_runs)
		credit->nr_empty_runs--;
	if (ran < credit->shortest)
		WRITE_ONCE(credit->shortest, ran);

	if (credit->shortest < clock->empty_run && READ_ONCE(vtime_check_credit))
		cut = min(clock->empty_run - credit->shortest, clock->credit);

	credit->taken = min(clock->credit - cut, ran - 1);
	WRITE_ONCE(vt->counts.credited, vt->counts.credited + credit->taken);

	return credit->taken;
}
