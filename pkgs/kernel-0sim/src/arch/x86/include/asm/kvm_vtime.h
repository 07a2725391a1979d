/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _ASM_X86_KVM_VTIME_H
#define _ASM_X86_KVM_VTIME_H

#include <linux/hrtimer_types.h>
#include <linux/types.h>

struct kvm_vtime;

/**
 * struct kvm_vcpu_vtime - a vCPU's virtual time, protected by vcpu->mutex
 * @clock:	 the VM's clock, or NULL if the VM runs on host time
 * @now:	 virtual time in TSC cycles, as of the last VM-Exit or wakeup
 * @guest_tsc:	 what the guest's TSC is to read at @entry_tsc
 * @entry_tsc:	 host TSC just before the last VM-Enter
 * @exit_tsc:	 host TSC just after the last VM-Exit
 * @alarm:	 host timer that gets the vCPU's attention at @alarm_at
 * @alarm_at:	 the virtual time that @alarm was last set for
 * @alarm_tsc:	 host TSC when @alarm was set for the coming VM-Enter, else 0
 * @alarm_lead:	 expected cycles from setting @alarm to VM-Enter
 */
struct kvm_vcpu_vtime {
	struct kvm_vtime *clock;
	u64 now;

	u64 guest_tsc;
	u64 entry_tsc;
	u64 exit_tsc;

	struct hrtimer alarm;
	u64 alarm_at;
	u64 alarm_tsc;
	u64 alarm_lead;
};

#endif /* _ASM_X86_KVM_VTIME_H */
