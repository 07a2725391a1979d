// SPDX-License-Identifier: GPL-2.0-only
/* A VM's virtual clock, and the file through which a launcher controls it. */
#include <linux/anon_inodes.h>
#include <linux/moduleparam.h>
#include <linux/pid.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include <asm/tsc.h>

#include "internal.h"

/* Put every VM on virtual time, so that existing test suites can be run on it. */
static bool __read_mostly vtime_force;
module_param(vtime_force, bool, 0644);

/* Protects the list, and each clock's @pid and @link. */
static DEFINE_MUTEX(vtime_bind_lock);
static LIST_HEAD(vtime_bound_clocks);

u32 kvm_vtime_tsc_khz(struct kvm *kvm)
{
	return kvm->arch.vtime->tsc_khz;
}

/* The VM's virtual time in cycles, from any context.  No vCPU is behind it. */
u64 kvm_vtime_read(struct kvm *kvm)
{
	struct kvm_vtime *clock = kvm->arch.vtime;

	guard(vtime)(clock);
	vtime_group_advance(vtime_locked_group(clock));
	return clock->group.floor;
}

/*
 * How far @vcpu is behind the furthest vCPU, if none is inside KVM_RUN, or else 0.
 * A VMM that saves a VM restores all its vCPUs to the TSC of one of them, and none
 * of them must step back then.
 */
u64 kvm_vtime_lag_if_stopped(struct kvm_vcpu *vcpu)
{
	struct kvm_vtime *clock = vcpu->arch.vtime.clock;
	struct kvm_vcpu_vtime *vt;

	guard(vtime)(clock);

	list_for_each_entry(vt, &clock->vcpus, link) {
		if (vt->present)
			return 0;
	}
	vtime_group_advance(vtime_locked_group(clock));
	return max(clock->group.edge, kvm_vtime_now(vcpu)) - kvm_vtime_now(vcpu);
}

/* The time for a device: that of the vCPU accessing it, or else the VM's. */
u64 kvm_vtime_device_ns(struct kvm *kvm)
{
	struct kvm_vcpu *vcpu = vtime_current_vcpu();

	if (vcpu && vcpu->kvm == kvm)
		return kvm_vtime_now_ns(vcpu);

	return vtime_cycles_to_ns(kvm->arch.vtime, kvm_vtime_read(kvm));
}

static struct kvm_vtime *vtime_alloc(const struct kvm_vtime_config *config)
{
	u64 quantum_ns = config->window_ns ?: KVM_VTIME_DEFAULT_WINDOW_NS;
	struct kvm_vtime *clock;

	/* The host failed to calibrate its TSC. */
	if (!tsc_khz)
		return ERR_PTR(-EOPNOTSUPP);

	if (quantum_ns < KVM_VTIME_MIN_WINDOW_NS || quantum_ns > KVM_VTIME_MAX_WINDOW_NS ||
	    config->credit_cycles > KVM_VTIME_MAX_CREDIT_CYCLES)
		return ERR_PTR(-EINVAL);

	clock = kzalloc(sizeof(*clock), GFP_KERNEL_ACCOUNT);
	if (!clock)
		return ERR_PTR(-ENOMEM);

	kref_init(&clock->kref);
	clock->launcher = get_pid(task_tgid(current));
	INIT_LIST_HEAD(&clock->link);
	clock->tsc_khz = tsc_khz;
	clock->credit = config->credit_cycles;
	clock->empty_run = max(config->empty_run_cycles, clock->credit + clock->credit / 9);
	clock->orders_reads = config->flags & KVM_VTIME_ORDER_READS;
	INIT_DELAYED_WORK(&clock->lease, vtime_lease_fn);
	raw_spin_lock_init(&clock->lock);
	/* A credit is for both halves of the world switch, and a read comes between them. */
	vtime_group_init(&clock->group, vtime_ns_to_cycles(clock, quantum_ns), clock->credit);
	INIT_LIST_HEAD(&clock->vcpus);

	return clock;
}

static void vtime_free(struct kref *kref)
{
	struct kvm_vtime *clock = container_of(kref, struct kvm_vtime, kref);

	put_pid(clock->pid);
	put_pid(clock->launcher);
	kvfree(clock->sampler);
	kfree(clock);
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
		if (!clock && !READ_ONCE(vtime_force))
			return 0;

		if (kvm->arch.vm_type != KVM_X86_DEFAULT_VM)
			return -EINVAL;

		if (clock) {
			list_del_init(&clock->link);
			kref_get(&clock->kref);
		}
	}

	if (!clock) {
		clock = vtime_alloc(&(struct kvm_vtime_config) {});
		if (IS_ERR(clock))
			return PTR_ERR(clock);
		clock->pid = get_pid(clock->launcher);
	}

	scoped_guard(vtime, clock)
		clock->attached = true;

	kvm->arch.vtime = clock;
	kvm->arch.default_tsc_khz = clock->tsc_khz;
	kvm->arch.kvmclock_offset = 0;
	/* Turns off the PAUSE filters.  See kvm_vtime_wants_pause_exits(). */
	kvm->arch.pause_in_guest = true;
	kvm_set_apicv_inhibit(kvm, APICV_INHIBIT_REASON_VTIME);

	return 0;
}

void kvm_vtime_detach(struct kvm *kvm)
{
	struct kvm_vtime *clock = kvm->arch.vtime;

	cancel_delayed_work_sync(&clock->lease);

	scoped_guard(vtime, clock)
		clock->destroyed = ktime_get();

	kref_put(&clock->kref, vtime_free);
}

static int vtime_ioctl_bind(struct kvm_vtime *clock)
{
	guard(mutex)(&vtime_bind_lock);

	if (clock->pid || vtime_bound_to_current())
		return -EBUSY;

	clock->pid = get_pid(task_tgid(current));
	list_add(&clock->link, &vtime_bound_clocks);

	return 0;
}

static int vtime_ioctl_set_idle(struct kvm_vtime *clock, unsigned long policy)
{
	if (policy != KVM_VTIME_IDLE_PACED && policy != KVM_VTIME_IDLE_SKIP)
		return -EINVAL;

	guard(vtime)(clock);

	clock->idle.skip = policy == KVM_VTIME_IDLE_SKIP;
	if (clock->idle.keeper)
		vtime_nudge(clock->idle.keeper);

	return 0;
}

void vtime_add_counts(struct kvm_vtime_counts *sum, const struct kvm_vtime_counts *counts)
{
	sum->run += READ_ONCE(counts->run);
	sum->spin += READ_ONCE(counts->spin);
	sum->credited += READ_ONCE(counts->credited);
	sum->exits += READ_ONCE(counts->exits);
	sum->pauses += READ_ONCE(counts->pauses);
	sum->reads += READ_ONCE(counts->reads);
}

static void vtime_get_status(struct kvm_vtime *clock, struct kvm_vtime_status *status)
{
	struct kvm_vtime_counts sum;
	struct kvm_vcpu_vtime *vt;
	struct vtime_group *g;
	u64 host_ns = 0, seen_ns, shortest = VTIME_NEVER;
	u32 nr_vcpus;

	guard(vtime)(clock);

	sum = clock->retired;
	list_for_each_entry(vt, &clock->vcpus, link) {
		vtime_add_counts(&sum, &vt->counts);
		shortest = min(shortest, READ_ONCE(vt->credit.shortest));
	}

	g = vtime_locked_group(clock);
	vtime_group_advance(g);
	nr_vcpus = max(clock->nr_vcpus, 1U);

	status->flags = clock->attached ? KVM_VTIME_STATUS_ATTACHED : 0;
	status->nr_vcpus = clock->nr_vcpus;
	status->target_ns = vtime_cycles_to_ns(clock, g->edge);
	status->run_ns = vtime_cycles_to_ns(clock, min(sum.run / nr_vcpus, g->edge));
	status->idle_ns = status->target_ns - status->run_ns;
	/* A device's timer is a member too, but a lone vCPU has no other to be apart from. */
	status->peak_skew_ns = nr_vcpus > 1 ? vtime_cycles_to_ns(clock, g->peak_skew) : 0;
	status->exits = sum.exits;
	status->credited_ns = vtime_cycles_to_ns(clock, sum.credited / nr_vcpus);
	status->spin_ns = vtime_cycles_to_ns(clock, sum.spin / nr_vcpus);
	status->skipped_ns = vtime_cycles_to_ns(clock, clock->idle.skipped);
	status->held_ns = clock->idle.held_ns;
	status->windows = g->nr_quanta;
	status->pauses = sum.pauses;
	status->deferred_irqs = clock->nr_deferred;
	status->late_irqs = clock->nr_late;
	status->hold_timeouts = clock->idle.nr_timeouts;
	status->detaches = clock->nr_detaches;
	status->shortest_run_cycles = shortest == VTIME_NEVER ? 0 : shortest;
	status->locks = clock->nr_locks;
	status->ordered_reads = sum.reads;

	if (clock->first_run)
		host_ns = ktime_sub(clock->destroyed ?: ktime_get(), clock->first_run);

	/* Spinning is partly skipped, and NTP steers only host time, so this can be more. */
	seen_ns = status->target_ns - status->skipped_ns;
	seen_ns -= min(seen_ns, vtime_charged_ns(clock));
	status->hidden_ns = host_ns - min(host_ns, seen_ns);
}

static long vtime_ioctl(struct file *file, unsigned int ioctl, unsigned long arg)
{
	struct kvm_vtime *clock = file->private_data;
	struct kvm_vtime_status status = {};

	switch (ioctl) {
	case KVM_VTIME_BIND:
		return arg ? -EINVAL : vtime_ioctl_bind(clock);
	case KVM_VTIME_GET_STATUS:
		vtime_get_status(clock, &status);
		return copy_to_user((void __user *)arg, &status, sizeof(status)) ? -EFAULT : 0;
	case KVM_VTIME_SET_IDLE:
		return vtime_ioctl_set_idle(clock, arg);
	case KVM_VTIME_SET_DELAYS:
		return vtime_ioctl_set_delays(clock, (void __user *)arg);
	case KVM_VTIME_GET_CHARGES:
		return vtime_ioctl_get_charges(clock, (void __user *)arg);
	case KVM_VTIME_SET_SAMPLING:
		return vtime_ioctl_set_sampling(clock, arg);
	case KVM_VTIME_SLEEP:
		return vtime_ioctl_sleep(clock, (void __user *)arg);
	case KVM_VTIME_SET_BUSY:
		if (arg > 1)
			return -EINVAL;
		WRITE_ONCE(clock->said_busy, arg);
		return 0;
	default:
		return -ENOTTY;
	}
}

static int vtime_release(struct inode *inode, struct file *file)
{
	struct kvm_vtime *clock = file->private_data;

	scoped_guard(mutex, &vtime_bind_lock)
		list_del_init(&clock->link);

	vtime_close_sampler(clock);
	kref_put(&clock->kref, vtime_free);
	return 0;
}

static const struct file_operations vtime_fops = {
	.owner		= THIS_MODULE,
	.release	= vtime_release,
	.read		= vtime_read_samples,
	.poll		= vtime_poll_samples,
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

	if (config.flags & ~KVM_VTIME_ORDER_READS || config.pad ||
	    memchr_inv(config.reserved, 0, sizeof(config.reserved)))
		return -EINVAL;

	clock = vtime_alloc(&config);
	if (IS_ERR(clock))
		return PTR_ERR(clock);

	fd = anon_inode_getfd("kvm-vtime", &vtime_fops, clock, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		kref_put(&clock->kref, vtime_free);

	return fd;
}
