/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef __KVM_X86_VTIME_H
#define __KVM_X86_VTIME_H

#include <linux/kvm_host.h>
#include <linux/kvm_vtime.h>

/* A deadline that virtual time does not reach. */
#define KVM_VTIME_NEVER		U64_MAX

/*
 * Callers of everything here, except kvm_vtime_create() and
 * kvm_vtime_attach(), first check that the VM runs on virtual time.  That also
 * compiles the calls out of a kernel without CONFIG_KVM_VTIME.
 */
static __always_inline bool kvm_has_vtime(struct kvm *kvm)
{
	return IS_ENABLED(CONFIG_KVM_VTIME) && kvm->arch.vtime;
}

static __always_inline bool kvm_vcpu_has_vtime(struct kvm_vcpu *vcpu)
{
	return IS_ENABLED(CONFIG_KVM_VTIME) && vcpu->arch.vtime.clock;
}

#ifdef CONFIG_KVM_VTIME
int kvm_vtime_create(struct kvm_vtime_config __user *argp);
int kvm_vtime_attach(struct kvm *kvm);
#else
static inline int kvm_vtime_create(struct kvm_vtime_config __user *argp)
{
	return -EINVAL;
}

static inline int kvm_vtime_attach(struct kvm *kvm)
{
	return 0;
}
#endif

void kvm_vtime_detach(struct kvm *kvm);
bool kvm_vtime_vm_supported(struct kvm *kvm);
u32 kvm_vtime_tsc_khz(struct kvm *kvm);
u64 kvm_vtime_read(struct kvm *kvm);

void kvm_vtime_vcpu_init(struct kvm_vcpu *vcpu);
void kvm_vtime_vcpu_postcreate(struct kvm_vcpu *vcpu);
void kvm_vtime_vcpu_destroy(struct kvm_vcpu *vcpu);
u64 kvm_vtime_now_ns(struct kvm_vcpu *vcpu);
u64 kvm_vtime_ns_to_deadline(struct kvm_vcpu *vcpu, u64 ns);

int kvm_vtime_pre_run(struct kvm_vcpu *vcpu);
void kvm_vtime_prepare_entry(struct kvm_vcpu *vcpu);
void kvm_vtime_account_exit(struct kvm_vcpu *vcpu);
void kvm_vtime_block(struct kvm_vcpu *vcpu);

/*
 * Start the clock from C, and return the TSC offset that makes the guest's TSC
 * resume from where it stopped.  Safe in noinstr code.
 */
static __always_inline u64 kvm_vtime_stamp_entry(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;

	vt->entry_tsc = rdtsc();
	return vt->guest_tsc - vt->entry_tsc;
}

#endif /* __KVM_X86_VTIME_H */
