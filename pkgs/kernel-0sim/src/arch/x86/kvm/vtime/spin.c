// SPDX-License-Identifier: GPL-2.0-only
/*
 * A guest that spins may be waiting for a vCPU that the host is not running,
 * and would be billed for that.  So at each PAUSE it waits, off the clock, for
 * all that are behind it.
 *
 * One exit for each turn of a long loop would take the host for ever.  So some
 * turns are counted as taken, few enough that the loop ends at most an eighth
 * late.  That is safe only while the guest does nothing but wait: a contended
 * lock, mistaken for one long loop, would get slower and slower.
 */
#include <linux/hash.h>
#include <linux/moduleparam.h>

#include "internal.h"
#include "kvm_cache_regs.h"

/* What a turn of a loop can take, beyond a multiple of the fastest seen. */
#define VTIME_TURN_SLACK_NS	200

/* A host whose fastest turn is between these is itself emulated or nested. */
#define VTIME_COARSE_TURN_NS	(2 * NSEC_PER_USEC)
#define VTIME_MAX_TURN_NS	(20 * NSEC_PER_USEC)

static bool __read_mostly vtime_spin_wait = true;
module_param(vtime_spin_wait, bool, 0644);

void vtime_spin_init(struct kvm_vcpu_vtime *vt)
{
	vt->spin.fastest = vtime_ns_to_cycles(vt->clock, VTIME_MAX_TURN_NS);
}

/*
 * A vCPU that is alone has nobody to wait for.  Otherwise every PAUSE exits.
 * The hardware's filters are not used: they let a vCPU spin for a good part of
 * a quantum, and Intel's does not work in user mode.
 */
bool kvm_vtime_wants_pause_exits(struct kvm_vcpu *vcpu)
{
	return READ_ONCE(vtime_spin_wait) &&
	       READ_ONCE(vcpu->arch.vtime.clock->group.horizon) != VTIME_NEVER;
}
EXPORT_SYMBOL_GPL(kvm_vtime_wants_pause_exits);

/* Leaves out the registers in which a delay loop reads the TSC. */
static u64 hash_registers(struct kvm_vcpu *vcpu)
{
	u64 hash = kvm_rip_read(vcpu);
	int reg;

	for (reg = VCPU_REGS_RBX; reg <= VCPU_REGS_R15; reg++)
		hash = hash * GOLDEN_RATIO_64 + kvm_register_read_raw(vcpu, reg);

	return hash;
}

/* On such a host, exits vary by more than any short piece of work takes. */
static bool is_coarse(struct kvm_vcpu_vtime *vt)
{
	return vt->spin.fastest > vtime_ns_to_cycles(vt->clock, VTIME_COARSE_TURN_NS);
}

static u64 longest_turn(struct kvm_vcpu_vtime *vt)
{
	if (is_coarse(vt))
		return 32 * vt->spin.fastest;

	return 4 * vt->spin.fastest + vtime_ns_to_cycles(vt->clock, VTIME_TURN_SLACK_NS);
}

/* Whether @turn is too short, and too like the last, to have had work in it. */
static bool is_idle_turn(struct kvm_vcpu_vtime *vt, u64 turn)
{
	return turn <= longest_turn(vt) &&
	       (is_coarse(vt) || turn <= vt->spin.turn + vt->spin.turn / 4);
}

/*
 * A vCPU that is between two PAUSEs of a loop is still spinning.  Otherwise the
 * vCPU that it waits for would be let go, and could take its CPU for a quantum.
 */
bool vtime_is_spinning(struct kvm_vcpu_vtime *vt)
{
	return vt->counts.pauses && vt->member.now - vt->spin.at <= longest_turn(vt);
}

/* Tell the group how far a running vCPU has got. */
void vtime_sync(struct kvm_vcpu_vtime *vt)
{
	struct vtime_group *g = vtime_locked_group(vt->clock);

	if (vtime_is_spinning(vt))
		vtime_group_spin(g, &vt->member);
	else
		vtime_group_sync(g, &vt->member);
}

static void skip_turns(struct kvm_vcpu_vtime *vt)
{
	struct vtime_group *g = vtime_locked_group(vt->clock);
	u64 until = min3(g->horizon, vt->timer_at, vt->member.due);
	u64 cycles = min(vt->spin.length / 8, g->quantum);

	if (until <= vt->member.now)
		return;

	cycles = min(cycles, until - vt->member.now);
	vtime_add_run(vt, cycles);
	vt->spin.length += cycles;
	WRITE_ONCE(vt->counts.spin, vt->counts.spin + cycles);

	/* That was a jump ahead of host time, so the alarm is now late. */
	vt->alarm_at = 0;
}

void kvm_vtime_pause(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	struct kvm_vtime_spin *spin = &vt->spin;
	u64 registers = hash_registers(vcpu);
	u64 turn = vt->member.now - spin->at;

	spin->fastest = min(spin->fastest, turn);

	/* A turn with another exit in it is unlike the last, but is spinning too. */
	if (turn <= longest_turn(vt))
		WRITE_ONCE(vt->counts.spin, vt->counts.spin + turn);
	WRITE_ONCE(vt->counts.pauses, vt->counts.pauses + 1);

	guard(vtime)(vt->clock);

	if (is_idle_turn(vt, turn) && registers == spin->registers) {
		spin->length += turn;
		skip_turns(vt);
	} else {
		spin->length = 0;
	}

	spin->at = vt->member.now;
	spin->turn = turn;
	spin->registers = registers;
	vtime_group_spin(vtime_locked_group(vt->clock), &vt->member);
}
EXPORT_SYMBOL_GPL(kvm_vtime_pause);
