/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef __KVM_X86_VTIME_H
#define __KVM_X86_VTIME_H

#include <linux/kvm_host.h>
#include <linux/kvm_vtime.h>

/**
 * struct kvm_vtime_timer - a device's timer, on virtual time
 * @member:	its place in the group
 * @clock:	the VM's clock, whose lock protects the rest
 * @function:	called on expiry, under that raw spinlock; the VM then waits for
 *		kvm_vtime_timer_done()
 * @expires_ns:	when it expires, or last did
 * @period_ns:	how often it repeats, or 0
 * @expired:	@function has been called, and kvm_vtime_timer_done() has not
 */
struct kvm_vtime_timer {
	struct vtime_member member;
	struct kvm_vtime *clock;
	void (*function)(struct kvm_vtime_timer *timer);
	u64 expires_ns;
	u64 period_ns;
	bool expired;
};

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
u64 kvm_vtime_lag_if_stopped(struct kvm_vcpu *vcpu);
u64 kvm_vtime_device_ns(struct kvm *kvm);

void kvm_vtime_timer_init(struct kvm_vtime_timer *timer, struct kvm *kvm,
			  void (*function)(struct kvm_vtime_timer *timer));
void kvm_vtime_timer_start(struct kvm_vtime_timer *timer, u64 expires_ns, u64 period_ns);
void kvm_vtime_timer_done(struct kvm_vtime_timer *timer);
void kvm_vtime_timer_cancel(struct kvm_vtime_timer *timer);

void kvm_vtime_vcpu_init(struct kvm_vcpu *vcpu);
void kvm_vtime_vcpu_postcreate(struct kvm_vcpu *vcpu);
void kvm_vtime_vcpu_destroy(struct kvm_vcpu *vcpu);
u64 kvm_vtime_now(struct kvm_vcpu *vcpu);
u64 kvm_vtime_now_ns(struct kvm_vcpu *vcpu);
u64 kvm_vtime_ns_to_deadline(struct kvm_vcpu *vcpu, u64 ns);

void kvm_vtime_arrive(struct kvm_vcpu *vcpu);
void kvm_vtime_depart(struct kvm_vcpu *vcpu);
int kvm_vtime_pre_run(struct kvm_vcpu *vcpu);
void kvm_vtime_wait(struct kvm_vcpu *vcpu);
bool kvm_vtime_prepare_entry(struct kvm_vcpu *vcpu);
void kvm_vtime_account_exit(struct kvm_vcpu *vcpu);
void kvm_vtime_account_emulation(struct kvm_vcpu *vcpu);
void kvm_vtime_revoke_credit(struct kvm_vcpu *vcpu);
void kvm_vtime_block(struct kvm_vcpu *vcpu);
bool kvm_vtime_wants_pause_exits(struct kvm_vcpu *vcpu);
void kvm_vtime_pause(struct kvm_vcpu *vcpu);
bool kvm_vtime_wants_tsc_exits(struct kvm_vcpu *vcpu);
int kvm_vtime_emulate_rdtsc(struct kvm_vcpu *vcpu, bool with_aux);

bool kvm_vtime_defer_irq(struct kvm_vcpu *vcpu, u8 vector);
void kvm_vtime_stamp_event(struct kvm_vcpu *vcpu);
void kvm_vtime_flush_irqs(struct kvm_vcpu *vcpu);
void kvm_vtime_drop_irqs(struct kvm_vcpu *vcpu);

/* If the limit comes nearer after this, a request cancels the entry. */
static inline bool kvm_vtime_may_enter(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	/* Pairs with set_limits(), before which a wakeup has written the time. */
	u64 limit = smp_load_acquire(&vt->member.limit);

	return READ_ONCE(vt->member.now) < limit && vt->counts.run < vt->settle_from &&
	       vt->counts.run < vt->sample_at && !READ_ONCE(vt->awaits_vmm);
}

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
