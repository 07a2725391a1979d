// SPDX-License-Identifier: GPL-2.0-only
/*
 * Virtual time: a guest clock that does not see the host's work.
 *
 * Each vCPU has a counter of TSC cycles that replaces the host TSC as the base
 * of the guest's TSC, kvmclock and APIC timer.  The counter advances in two
 * places only: between VM-Enter and VM-Exit, and while the vCPU is halted.  It
 * stands still while the host handles an exit, faults in a page, runs another
 * task or is in userspace.
 *
 * RDTSC is not intercepted.  Instead, each VM-Enter computes a new hardware TSC
 * offset.  The price is a small leak: the stamps are taken by host code, so the
 * guest is billed for the world switch itself.  Nothing is subtracted to make
 * up for that, which is what guarantees that the guest's TSC is monotonic.
 *
 * Host timers cannot follow such a clock, but they can bound it, because it
 * never runs faster than host time.  So a per-vCPU alarm merely makes the vCPU
 * look at its clock, no later than the next deadline; whether a guest timer has
 * expired is decided on the vCPU's own thread, in virtual time.
 *
 * Nothing keeps the counters of two vCPUs together, so a VM is limited to one.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/anon_inodes.h>
#include <linux/hrtimer.h>
#include <linux/kref.h>
#include <linux/kvm_host.h>
#include <linux/math64.h>
#include <linux/pid.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include <asm/tsc.h>

#include "irq.h"
#include "lapic.h"
#include "vtime.h"
#include "x86.h"
#include "xen.h"

/*
 * The guest chooses its deadlines, and a quotient that overflows is a #DE.
 * These limits, decades and hours, keep both conversions within 64 bits.
 */
#define VTIME_MAX_NS		BIT_ULL(60)
#define VTIME_MAX_ALARM_CYCLES	BIT_ULL(46)

/**
 * struct kvm_vtime - a VM's clock
 * @kref:	 one reference for the clock file, one for the VM
 * @pid:	 the process whose next VM attaches, while on vtime_bound_clocks
 * @link:	 entry in vtime_bound_clocks
 * @tsc_khz:	 rate of the clock, fixed at creation
 * @run:	 cycles spent in the guest
 * @exits:	 number of VM-Exits
 * @lock:	 protects the fields below; nests inside tsc_write_lock
 * @attached:	 a VM has attached, and may since have been destroyed
 * @nr_vcpus:	 number of vCPUs created
 * @first_run:	 host time of the first KVM_RUN, or 0
 * @destroyed:	 host time at which the VM was destroyed, or 0
 * @idle:	 cycles spent halted, not counting a halt in progress
 * @halt_start:	 host time at which the halt in progress began
 * @halt_limit:	 most cycles that the halt in progress can add; 0 if none
 *
 * The clock holds no reference to the VM, and no pointer to it or its vCPU, so
 * that its status can be read without regard to what they are doing.  @run and
 * @exits change on every VM-Exit and are written locklessly by the vCPU.
 */
struct kvm_vtime {
	struct kref kref;
	struct pid *pid;
	struct list_head link;
	u32 tsc_khz;

	u64 run;
	u64 exits;

	raw_spinlock_t lock;
	bool attached;
	u32 nr_vcpus;
	ktime_t first_run;
	ktime_t destroyed;
	u64 idle;
	ktime_t halt_start;
	u64 halt_limit;
};

/* Protects the list, and each clock's @pid and @link.  Held to set @attached. */
static DEFINE_MUTEX(vtime_bind_lock);
static LIST_HEAD(vtime_bound_clocks);

static u64 vtime_cycles_to_ns(struct kvm_vtime *clock, u64 cycles)
{
	return mul_u64_u32_div(cycles, NSEC_PER_MSEC, clock->tsc_khz);
}

static u64 vtime_ns_to_cycles(struct kvm_vtime *clock, u64 ns)
{
	return mul_u64_u32_div(min(ns, VTIME_MAX_NS), clock->tsc_khz, NSEC_PER_MSEC);
}

/* Cycles that the halt in progress, if any, has lasted at host time @now. */
static u64 vtime_halted_for(struct kvm_vtime *clock, ktime_t now)
{
	lockdep_assert_held(&clock->lock);

	return min(vtime_ns_to_cycles(clock, ktime_sub(now, clock->halt_start)),
		   clock->halt_limit);
}

u32 kvm_vtime_tsc_khz(struct kvm *kvm)
{
	return kvm->arch.vtime->tsc_khz;
}

/*
 * The VM's virtual time in cycles, from any context.  While the vCPU is in the
 * guest, this is the time at which it entered.
 */
u64 kvm_vtime_read(struct kvm *kvm)
{
	struct kvm_vtime *clock = kvm->arch.vtime;

	guard(raw_spinlock_irqsave)(&clock->lock);

	return READ_ONCE(clock->run) + clock->idle + vtime_halted_for(clock, ktime_get());
}

u64 kvm_vtime_now_ns(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;

	return vtime_cycles_to_ns(vt->clock, vt->now);
}

/* The virtual time, rounded up, at which kvm_vtime_now_ns() reaches @ns. */
u64 kvm_vtime_ns_to_deadline(struct kvm_vcpu *vcpu, u64 ns)
{
	return vtime_ns_to_cycles(vcpu->arch.vtime.clock, ns) + 1;
}

static enum hrtimer_restart vtime_alarm_fn(struct hrtimer *timer)
{
	struct kvm_vcpu *vcpu = container_of(timer, struct kvm_vcpu, arch.vtime.alarm);

	kvm_make_request(KVM_REQ_UNBLOCK, vcpu);
	kvm_vcpu_kick(vcpu);

	return HRTIMER_NORESTART;
}

static u64 vtime_cycles_until(struct kvm_vcpu_vtime *vt, u64 deadline)
{
	return deadline > vt->now ? deadline - vt->now : 0;
}

/* Set the alarm for @deadline, given that the clock starts in @lead cycles. */
static void vtime_set_alarm(struct kvm_vcpu_vtime *vt, u64 deadline, u64 lead)
{
	u64 cycles = min(vtime_cycles_until(vt, deadline), VTIME_MAX_ALARM_CYCLES);

	vt->alarm_at = deadline;

	if (deadline == KVM_VTIME_NEVER)
		hrtimer_try_to_cancel(&vt->alarm);
	else
		hrtimer_start(&vt->alarm, vtime_cycles_to_ns(vt->clock, cycles + lead) + 1,
			      HRTIMER_MODE_REL_PINNED_HARD);
}

/*
 * Called with IRQs disabled, after setting IN_GUEST_MODE and before the final
 * check for requests.  A timer that expires here makes a request, and so
 * cancels the entry; an alarm that is still queued here will see IN_GUEST_MODE,
 * and so forces an exit.
 */
void kvm_vtime_prepare_entry(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	u64 deadline = kvm_lapic_poll_vtime_timer(vcpu);

	lockdep_assert_irqs_disabled();

	vt->guest_tsc = vt->now + vcpu->arch.tsc_offset;
	vt->alarm_tsc = 0;

	/* Time hidden since the alarm was set only makes it early. */
	if (deadline == vt->alarm_at &&
	    (deadline == KVM_VTIME_NEVER || hrtimer_is_queued(&vt->alarm)))
		return;

	vt->alarm_tsc = rdtsc();
	vtime_set_alarm(vt, deadline, vt->alarm_lead);
}

/* Called with IRQs disabled, before anything looks at the vCPU's clock. */
void kvm_vtime_account_exit(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	struct kvm_vtime *clock = vt->clock;
	u64 ran = max_t(s64, vt->exit_tsc - vt->entry_tsc, 1);

	vt->now += ran;
	WRITE_ONCE(clock->run, clock->run + ran);
	WRITE_ONCE(clock->exits, clock->exits + 1);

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

/*
 * Block the vCPU, without polling, and let virtual time pass at the host's rate
 * meanwhile.  It passes only up to the next deadline, which hides how long the
 * host takes to wake the vCPU for it.  A signal ends the halt, so time does not
 * pass for a stopped or frozen process.
 */
void kvm_vtime_block(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	u64 deadline = kvm_lapic_poll_vtime_timer(vcpu);
	struct kvm_vtime *clock = vt->clock;
	u64 halted;

	if (kvm_cpu_has_pending_timer(vcpu))
		return;

	scoped_guard(raw_spinlock_irqsave, &clock->lock) {
		clock->halt_start = ktime_get();
		clock->halt_limit = vtime_cycles_until(vt, deadline);
	}

	vtime_set_alarm(vt, deadline, 0);
	kvm_vcpu_block(vcpu);

	scoped_guard(raw_spinlock_irqsave, &clock->lock) {
		halted = vtime_halted_for(clock, ktime_get());
		clock->idle += halted;
		clock->halt_limit = 0;
	}

	vt->now += halted;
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
	struct kvm_vtime *clock = vcpu->arch.vtime.clock;

	/* Userspace can reconfigure the VM after creating its vCPU. */
	if (!kvm_vtime_vm_supported(vcpu->kvm))
		return -EINVAL;

	/* KVM_SET_MSRS turns on SVM whatever the guest's CPUID says. */
	if (vcpu->arch.efer & EFER_SVME)
		return -EINVAL;

	if (unlikely(!clock->first_run)) {
		guard(raw_spinlock_irqsave)(&clock->lock);
		clock->first_run = ktime_get();
	}

	return 0;
}

void kvm_vtime_vcpu_init(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;

	vt->clock = vcpu->kvm->arch.vtime;
	vt->alarm_at = KVM_VTIME_NEVER;
	vt->alarm_lead = vtime_ns_to_cycles(vt->clock, NSEC_PER_USEC);

	hrtimer_init(&vt->alarm, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	vt->alarm.function = vtime_alarm_fn;
}

void kvm_vtime_vcpu_postcreate(struct kvm_vcpu *vcpu)
{
	struct kvm_vtime *clock = vcpu->arch.vtime.clock;

	guard(raw_spinlock_irqsave)(&clock->lock);
	clock->nr_vcpus++;
}

void kvm_vtime_vcpu_destroy(struct kvm_vcpu *vcpu)
{
	hrtimer_cancel(&vcpu->arch.vtime.alarm);
}

static void vtime_free(struct kref *kref)
{
	kfree(container_of(kref, struct kvm_vtime, kref));
}

static struct kvm_vtime *vtime_bound_to_current(void)
{
	struct kvm_vtime *clock;

	lockdep_assert_held(&vtime_bind_lock);

	list_for_each_entry(clock, &vtime_bound_clocks, link) {
		if (clock->pid == task_tgid(current))
			return clock;
	}
	return NULL;
}

static void vtime_unbind(struct kvm_vtime *clock)
{
	lockdep_assert_held(&vtime_bind_lock);

	list_del_init(&clock->link);
	put_pid(clock->pid);
	clock->pid = NULL;
}

/*
 * Put a new VM on the clock that its creator is bound to, if there is one.  This
 * uses up the binding, so it must come after every step of KVM_CREATE_VM that
 * userspace retries on -EINTR.
 */
int kvm_vtime_attach(struct kvm *kvm)
{
	struct kvm_vtime *clock;

	scoped_guard(mutex, &vtime_bind_lock) {
		clock = vtime_bound_to_current();
		if (!clock)
			return 0;

		if (kvm->arch.vm_type != KVM_X86_DEFAULT_VM)
			return -EINVAL;

		vtime_unbind(clock);
		kref_get(&clock->kref);

		guard(raw_spinlock_irqsave)(&clock->lock);
		clock->attached = true;
	}

	kvm->arch.vtime = clock;
	kvm->arch.default_tsc_khz = clock->tsc_khz;
	kvm->arch.kvmclock_offset = 0;
	kvm->max_vcpus = 1;
	kvm_set_apicv_inhibit(kvm, APICV_INHIBIT_REASON_VTIME);

	return 0;
}

void kvm_vtime_detach(struct kvm *kvm)
{
	struct kvm_vtime *clock = kvm->arch.vtime;

	scoped_guard(raw_spinlock_irqsave, &clock->lock)
		clock->destroyed = ktime_get();

	kref_put(&clock->kref, vtime_free);
}

static int vtime_ioctl_bind(struct kvm_vtime *clock)
{
	guard(mutex)(&vtime_bind_lock);

	if (clock->pid || clock->attached || vtime_bound_to_current())
		return -EBUSY;

	clock->pid = get_pid(task_tgid(current));
	list_add(&clock->link, &vtime_bound_clocks);

	return 0;
}

static int vtime_ioctl_get_status(struct kvm_vtime *clock, void __user *argp)
{
	struct kvm_vtime_status status = {};
	u64 idle, host_ns = 0;

	scoped_guard(raw_spinlock_irqsave, &clock->lock) {
		ktime_t now = clock->destroyed ?: ktime_get();

		if (clock->attached)
			status.flags |= KVM_VTIME_STATUS_ATTACHED;
		if (clock->first_run)
			host_ns = ktime_sub(now, clock->first_run);

		status.nr_vcpus = clock->nr_vcpus;
		status.exits = READ_ONCE(clock->exits);
		status.run_ns = vtime_cycles_to_ns(clock, READ_ONCE(clock->run));
		idle = clock->idle + vtime_halted_for(clock, now);
	}

	status.idle_ns = vtime_cycles_to_ns(clock, idle);
	status.target_ns = status.run_ns + status.idle_ns;

	/* NTP steers host time but not the TSC, so the guest can be ahead. */
	if (host_ns > status.target_ns)
		status.hidden_ns = host_ns - status.target_ns;

	return copy_to_user(argp, &status, sizeof(status)) ? -EFAULT : 0;
}

static long vtime_ioctl(struct file *file, unsigned int ioctl, unsigned long arg)
{
	struct kvm_vtime *clock = file->private_data;

	switch (ioctl) {
	case KVM_VTIME_BIND:
		return arg ? -EINVAL : vtime_ioctl_bind(clock);
	case KVM_VTIME_GET_STATUS:
		return vtime_ioctl_get_status(clock, (void __user *)arg);
	default:
		return -ENOTTY;
	}
}

static int vtime_release(struct inode *inode, struct file *file)
{
	struct kvm_vtime *clock = file->private_data;

	scoped_guard(mutex, &vtime_bind_lock)
		vtime_unbind(clock);

	kref_put(&clock->kref, vtime_free);
	return 0;
}

static const struct file_operations vtime_fops = {
	.owner		= THIS_MODULE,
	.release	= vtime_release,
	.unlocked_ioctl	= vtime_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
	.llseek		= noop_llseek,
};

int kvm_vtime_create(struct kvm_vtime_config __user *argp)
{
	struct kvm_vtime_config config;
	struct kvm_vtime *clock;
	int fd;

	if (copy_from_user(&config, argp, sizeof(config)))
		return -EFAULT;

	if (memchr_inv(&config, 0, sizeof(config)))
		return -EINVAL;

	/* The host failed to calibrate its TSC. */
	if (!tsc_khz)
		return -EOPNOTSUPP;

	clock = kzalloc(sizeof(*clock), GFP_KERNEL_ACCOUNT);
	if (!clock)
		return -ENOMEM;

	kref_init(&clock->kref);
	INIT_LIST_HEAD(&clock->link);
	raw_spin_lock_init(&clock->lock);
	clock->tsc_khz = tsc_khz;

	fd = anon_inode_getfd("kvm-vtime", &vtime_fops, clock, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		kfree(clock);

	return fd;
}
