/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _ASM_X86_KVM_VTIME_H
#define _ASM_X86_KVM_VTIME_H

#include <linux/hrtimer_types.h>
#include <linux/types.h>

#include <asm/kvm_vtime_group.h>

/* Linux has some five kinds of IPI, and a few devices interrupt any one vCPU. */
#define KVM_VTIME_MAX_DEFERRED	16

struct kvm_vtime;
struct vtime_meter;

/**
 * struct kvm_vtime_counts - what a vCPU has done, written by that vCPU alone
 * @run:      cycles spent in the guest
 * @spin:     the part of @run spent in PAUSE loops
 * @paid:     the part of @run that was charged for events
 * @credited: cycles of world switch that were left out of @run
 * @exits:    number of VM-Exits
 * @pauses:   those that were for PAUSE
 * @reads:    those that were for a read of the TSC
 */
struct kvm_vtime_counts {
	u64 run;
	u64 spin;
	u64 paid;
	u64 credited;
	u64 exits;
	u64 pauses;
	u64 reads;
};

/**
 * struct kvm_vtime_spin - what tells one PAUSE loop from the next
 * @at:	       virtual time of the last PAUSE
 * @turn:      cycles between that and the one before
 * @fastest:   the least that @turn has ever been
 * @registers: a hash of the guest's, at the last PAUSE
 * @length:    cycles since the loop began
 */
struct kvm_vtime_spin {
	u64 at;
	u64 turn;
	u64 fastest;
	u64 registers;
	u64 length;
};

/**
 * struct kvm_vtime_credit - what keeps a vCPU's credit safe
 * @taken:	   cycles credited at the last VM-Exit
 * @shortest:	   the fewest cycles that any run has taken
 * @efer:	   the guest's EFER when its world switch was last timed
 * @cpu:	   and the host CPU
 * @nr_empty_runs: runs that have yet to be made to time it
 */
struct kvm_vtime_credit {
	u64 taken;
	u64 shortest;
	u64 efer;
	int cpu;
	unsigned int nr_empty_runs;
};

/**
 * struct kvm_vcpu_vtime - a vCPU's virtual time
 * @clock:	 the VM's clock, or NULL if the VM runs on host time
 * @guest_tsc:	 what the guest's TSC is to read at @entry_tsc
 * @entry_tsc:	 host TSC just before the last VM-Enter
 * @exit_tsc:	 host TSC just after the last VM-Exit
 * @credit:	 see &struct kvm_vtime_credit
 * @prepared:	 @guest_tsc and @alarm are right for the coming VM-Enter
 * @has_rdtscp:	 from the guest's CPUID, which cannot be looked up with IRQs off
 * @timer_at:	 the APIC timer's deadline, as of the last VM-Enter
 * @alarm:	 host timer that gets the vCPU's attention
 * @alarm_at:	 the virtual time that @alarm is for, or 0 if for none
 * @alarm_tsc:	 host TSC when @alarm was set for the coming VM-Enter, else 0
 * @alarm_lead:	 expected cycles from setting @alarm to VM-Enter
 * @nudged:	 the vCPU has been kicked on behalf of the clock
 * @awaits_vmm:	 it must not enter the guest until the VMM is idle
 * @meter:	 its perf events, if the clock charges for any
 * @settle_from: the @counts.run from which it must settle before entering the guest
 * @settle_by:	 the @counts.run at which it must leave the guest to do so
 * @sample_at:	 the @counts.run at which its next sample is due
 * @sampled:	 @counts as of its last sample
 * @spin:	 the PAUSE loop that it is in, or last was
 * @counts:	 statistics
 * @member:	 the vCPU's time, as of the last VM-Exit or wakeup
 * @link:	 entry in the clock's list, from the first KVM_RUN
 * @present:	 the vCPU is inside KVM_RUN
 * @absences:	 lease checks since it was, at which another vCPU was waiting
 * @nr_deferred: entries in @deferred
 * @deferred:	 interrupts that were sent at a time it may not have reached
 *
 * The fields from @member on are protected by the clock's lock, and the rest,
 * except for @nudged and @awaits_vmm, by vcpu->mutex.
 */
struct kvm_vcpu_vtime {
	struct kvm_vtime *clock;

	u64 guest_tsc;
	u64 entry_tsc;
	u64 exit_tsc;
	struct kvm_vtime_credit credit;
	bool prepared;
	bool has_rdtscp;

	u64 timer_at;
	struct hrtimer alarm;
	u64 alarm_at;
	u64 alarm_tsc;
	u64 alarm_lead;
	bool nudged;
	bool awaits_vmm;

	struct vtime_meter *meter;
	u64 settle_from;
	u64 settle_by;

	u64 sample_at;
	struct kvm_vtime_counts sampled;

	struct kvm_vtime_spin spin;
	struct kvm_vtime_counts counts;

	struct vtime_member member;
	struct list_head link;
	bool present;
	unsigned int absences;
	unsigned int nr_deferred;
	struct {
		u64 time;
		u8 vector;
	} deferred[KVM_VTIME_MAX_DEFERRED];
};

#endif /* _ASM_X86_KVM_VTIME_H */
