// SPDX-License-Identifier: GPL-2.0-only
/*
 * Samples for a profiler: where a vCPU is, each time that it has run for a while.
 *
 * The next sample is one more deadline in virtual time, so it comes whether or
 * not the guest takes interrupts, and costs the guest only the leak of one exit.
 * The wait for it is random, so that it cannot keep step with a timer of the
 * guest's.  A vCPU that finds the queue full waits, off the clock, and so no
 * sample is ever lost.
 */
#include <linux/kfifo.h>
#include <linux/poll.h>
#include <linux/random.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "internal.h"
#include "kvm_cache_regs.h"
#include "x86.h"

/**
 * struct vtime_sampler - the samples of one clock
 * @interval:	the mean number of cycles that a vCPU runs between two
 * @is_closed:	the clock's file has been closed, so nobody will read any
 * @wait:	for the reader to have something to do, and for vCPUs to have room
 * @read_lock:	makes the readers of @queue one
 * @write_lock:	makes its writers one, and protects @draft
 * @queue:	whole samples, one after another, in @buffer
 * @draft:	the sample that is being made
 * @buffer:	see @queue
 */
struct vtime_sampler {
	u64 interval;
	bool is_closed;
	wait_queue_head_t wait;
	struct mutex read_lock;
	struct mutex write_lock;
	struct kfifo queue;
	u8 draft[VTIME_MAX_SAMPLE] __aligned(8);
	u8 buffer[KVM_VTIME_SAMPLE_QUEUE];
};

void vtime_plan_sample(struct kvm_vcpu_vtime *vt)
{
	struct vtime_sampler *sampler = vt->clock->sampler;

	vt->sampled = vt->counts;
	vt->sample_at = VTIME_NEVER;
	if (sampler && !READ_ONCE(sampler->is_closed))
		vt->sample_at = vt->counts.run + sampler->interval / 2 +
				mul_u64_u32_shr(sampler->interval, get_random_u32(), 32);
}

static void describe_vcpu(struct kvm_vcpu *vcpu, struct kvm_vtime_sample *sample)
{
	struct kvm_vcpu_vtime *vt = &vcpu->arch.vtime;
	struct kvm_vtime *clock = vt->clock;
	unsigned int reg;

	*sample = (struct kvm_vtime_sample) {
		.size = sizeof(*sample),
		.vcpu_id = vcpu->vcpu_id,
		.cpl = kvm_x86_call(get_cpl)(vcpu),
		.flags = (is_long_mode(vcpu) ? KVM_VTIME_SAMPLE_LONG_MODE : 0) |
			 (vtime_is_spinning(vt) ? KVM_VTIME_SAMPLE_SPINNING : 0),
		.time_ns = kvm_vtime_now_ns(vcpu),
		.run_ns = vtime_cycles_to_ns(clock, vt->counts.run - vt->sampled.run),
		.charged_ns = vtime_cycles_to_ns(clock, vt->counts.paid - vt->sampled.paid),
		.rip = kvm_rip_read(vcpu),
	};
	for (reg = 0; reg < ARRAY_SIZE(sample->regs); reg++)
		sample->regs[reg] = kvm_register_read_raw(vcpu, reg);
}

static bool has_room(struct vtime_sampler *sampler)
{
	return kfifo_avail(&sampler->queue) >= VTIME_MAX_SAMPLE || READ_ONCE(sampler->is_closed);
}

static bool is_half_full(struct vtime_sampler *sampler)
{
	return kfifo_len(&sampler->queue) >= KVM_VTIME_SAMPLE_QUEUE / 2;
}

static bool try_sample(struct kvm_vcpu *vcpu, struct vtime_sampler *sampler)
{
	struct kvm_vtime_sample *sample = (void *)sampler->draft;

	guard(mutex)(&sampler->write_lock);

	if (!has_room(sampler))
		return false;

	describe_vcpu(vcpu, sample);
	if (is_long_mode(vcpu))
		vtime_add_stacks(vcpu, sample);
	kfifo_in(&sampler->queue, sampler->draft, sample->size);
	if (is_half_full(sampler))
		wake_up_interruptible(&sampler->wait);
	return true;
}

/* Called in place of entering the guest.  If the sample is still due, the caller comes back. */
void vtime_sample(struct kvm_vcpu *vcpu)
{
	struct vtime_sampler *sampler = vcpu->arch.vtime.clock->sampler;

	if (try_sample(vcpu, sampler)) {
		vtime_plan_sample(&vcpu->arch.vtime);
		return;
	}

	kvm_vcpu_srcu_read_unlock(vcpu);
	wait_event_interruptible(sampler->wait, has_room(sampler));
	kvm_vcpu_srcu_read_lock(vcpu);
}

static struct vtime_sampler *sampler_of(struct kvm_vtime *clock)
{
	/* Pairs with smp_store_release() in vtime_ioctl_set_sampling(). */
	return smp_load_acquire(&clock->sampler);
}

ssize_t vtime_read_samples(struct file *file, char __user *buf, size_t count, loff_t *pos)
{
	struct vtime_sampler *sampler = sampler_of(file->private_data);
	unsigned int copied;
	int r;

	if (!sampler || count < KVM_VTIME_SAMPLE_QUEUE)
		return -EINVAL;

	scoped_guard(mutex, &sampler->read_lock) {
		r = kfifo_to_user(&sampler->queue, buf, KVM_VTIME_SAMPLE_QUEUE, &copied);
		/* It may have stopped within a sample. */
		if (r)
			kfifo_reset_out(&sampler->queue);
	}

	wake_up_interruptible(&sampler->wait);
	return r ?: copied;
}

__poll_t vtime_poll_samples(struct file *file, poll_table *table)
{
	struct vtime_sampler *sampler = sampler_of(file->private_data);

	if (!sampler)
		return EPOLLERR;

	poll_wait(file, &sampler->wait, table);
	return is_half_full(sampler) ? EPOLLIN | EPOLLRDNORM : 0;
}

void vtime_close_sampler(struct kvm_vtime *clock)
{
	struct vtime_sampler *sampler = sampler_of(clock);

	if (sampler) {
		WRITE_ONCE(sampler->is_closed, true);
		wake_up_interruptible(&sampler->wait);
	}
}

int vtime_ioctl_set_sampling(struct kvm_vtime *clock, unsigned long interval_ns)
{
	struct vtime_sampler *sampler;
	bool is_late;

	if (interval_ns < KVM_VTIME_MIN_SAMPLE_NS || interval_ns > KVM_VTIME_MAX_SAMPLE_NS)
		return -EINVAL;

	sampler = kvzalloc(sizeof(*sampler), GFP_KERNEL_ACCOUNT);
	if (!sampler)
		return -ENOMEM;

	sampler->interval = vtime_ns_to_cycles(clock, interval_ns);
	init_waitqueue_head(&sampler->wait);
	mutex_init(&sampler->read_lock);
	mutex_init(&sampler->write_lock);
	WARN_ON_ONCE(kfifo_init(&sampler->queue, sampler->buffer, sizeof(sampler->buffer)));

	scoped_guard(vtime, clock) {
		is_late = clock->attached || clock->sampler;
		if (!is_late)
			/* Pairs with sampler_of(). */
			smp_store_release(&clock->sampler, sampler);
	}
	if (is_late)
		kvfree(sampler);
	return is_late ? -EEXIST : 0;
}
