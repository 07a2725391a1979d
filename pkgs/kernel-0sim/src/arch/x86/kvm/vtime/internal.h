/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef __KVM_X86_VTIME_INTERNAL_H
#define __KVM_X86_VTIME_INTERNAL_H

#include <linux/cleanup.h>
#include <linux/kref.h>
#include <linux/kvm_host.h>
#include <linux/math64.h>
#include <linux/poll.h>
#include <linux/workqueue.h>

#include "vtime.h"

/*
 * The guest chooses its deadlines, and a quotient that overflows is a #DE.
 * These limits, decades and hours, keep both conversions within 64 bits.
 */
#define VTIME_MAX_NS		BIT_ULL(60)
#define VTIME_MAX_ALARM_CYCLES	BIT_ULL(46)

/* A VMM with a thread that never sleeps must not stop time for good. */
#define VTIME_MAX_HOLD_NS	(30 * NSEC_PER_SEC)

/* A sample has the stacks of an interrupt, of a task in the kernel, and of its program. */
#define VTIME_MAX_STACKS	3
#define VTIME_STACK_BYTES	SZ_16K
#define VTIME_USER_STACK_BYTES	SZ_8K
#define VTIME_CODE_BYTES	32
#define VTIME_MAX_SAMPLE	(sizeof(struct kvm_vtime_sample) + VTIME_MAX_STACKS * \
				 (2 * sizeof(struct kvm_vtime_piece) + VTIME_CODE_BYTES + \
				  VTIME_STACK_BYTES))

/**
 * struct vtime_idle - how time passes while no vCPU is active
 * @skip:	  jump to the next key, rather than follow the host's clock
 * @keeper:	  the vCPU whose thread sees to it, if any is in KVM_RUN
 * @planned:	  the key that @keeper has set its alarm for
 * @pace_start:	  host time since which the floor has followed the host's, or 0
 * @pace_from:	  the floor at @pace_start
 * @hold_start:	  host time since which the floor has been held for I/O, or 0
 * @held_before:  @held_ns when a vCPU was last active
 * @hold_expired: a hold timed out, and the VMM has seemed busy ever since
 * @skipped:	  cycles that were jumped over
 * @held_ns:	  host time spent in holds that are over
 * @nr_timeouts:  holds that timed out
 */
struct vtime_idle {
	bool skip;
	struct kvm_vcpu_vtime *keeper;
	u64 planned;
	ktime_t pace_start;
	u64 pace_from;
	ktime_t hold_start;
	u64 held_before;
	bool hold_expired;
	u64 skipped;
	u64 held_ns;
	u32 nr_timeouts;
};

/**
 * struct vtime_charges - the state of a clock that charges for events
 * @min_epoch:	  &kvm_vtime_delays.min_epoch_ns, in cycles
 * @max_epoch:	  &kvm_vtime_delays.max_epoch_ns, in cycles
 * @channel_free: the time until which the memory channel is booked
 * @charged:	  cycles that have been charged to all vCPUs
 * @nr_epochs:	  epochs that have ended
 * @error:	  an errno if events have gone uncounted, else 0
 * @counts:	  of each event
 */
struct vtime_charges {
	u64 min_epoch;
	u64 max_epoch;
	u64 channel_free;
	u64 charged;
	u64 nr_epochs;
	u32 error;
	u64 counts[KVM_VTIME_MAX_EVENTS];
};

/**
 * struct kvm_vtime - a VM's clock
 * @kref:	 one reference for the clock file, one for the VM
 * @pid:	 the process that is bound to the clock, and then its VMM
 * @launcher:	 the process that created the clock
 * @link:	 entry in vtime_bound_clocks, until a VM attaches
 * @tsc_khz:	 rate of the clock
 * @credit:	 cycles to leave out at each VM-Exit
 * @empty_run:	 the shortest run, in cycles, for which all of @credit is safe
 * @orders_reads: see %KVM_VTIME_ORDER_READS
 * @lease:	 looks for vCPUs that userspace has stopped running
 * @nr_sleepers: threads in KVM_VTIME_SLEEP
 * @said_busy:	 see %KVM_VTIME_SET_BUSY
 * @lock:	 protects the fields below; nests inside tsc_write_lock
 * @group:	 the vCPUs' times
 * @vcpus:	 those that have been run, and not yet destroyed
 * @idle:	 see &struct vtime_idle
 * @delays:	 fixed once a VM has attached, and then read without @lock
 * @sampler:	 likewise, or NULL if no samples are taken
 * @charges:	 see &struct vtime_charges
 * @attached:	 a VM has attached, and may since have been destroyed
 * @nr_vcpus:	 number of vCPUs created
 * @first_run:	 host time of the first KVM_RUN, or 0
 * @last_run:	 jiffies when one last ended
 * @destroyed:	 host time at which the VM was destroyed, or 0
 * @retired:	 the sum of the counts of destroyed vCPUs
 * @nr_deferred: interrupts that were sent to a vCPU that was behind
 * @nr_late:	 IPIs that were sent to a vCPU that was ahead
 * @nr_detaches: leases that expired
 * @nr_locks:	 times that @lock has been taken
 *
 * The clock holds no reference to the VM, so that its status can be read before
 * there is one and after it is gone.
 */
struct kvm_vtime {
	struct kref kref;
	struct pid *pid;
	struct pid *launcher;
	struct list_head link;
	u32 tsc_khz;
	u64 credit;
	u64 empty_run;
	bool orders_reads;
	struct delayed_work lease;
	atomic_t nr_sleepers;
	bool said_busy;

	raw_spinlock_t lock;
	struct vtime_group group;
	struct list_head vcpus;
	struct vtime_idle idle;
	struct kvm_vtime_delays delays;
	struct vtime_sampler *sampler;
	struct vtime_charges charges;
	bool attached;
	u32 nr_vcpus;
	ktime_t first_run;
	unsigned long last_run;
	ktime_t destroyed;
	struct kvm_vtime_counts retired;
	u64 nr_deferred;
	u64 nr_late;
	u32 nr_detaches;
	u64 nr_locks;
};

/*
 * The group has no lock of its own.  Its floor, its horizon and its free reader
 * may be read with READ_ONCE(), and its quantum is fixed.  All else goes through here.
 */
static inline struct vtime_group *vtime_locked_group(struct kvm_vtime *clock)
{
	lockdep_assert_held(&clock->lock);
	return &clock->group;
}

static inline struct kvm_vcpu *vtime_to_vcpu(struct kvm_vcpu_vtime *vt)
{
	return container_of(vt, struct kvm_vcpu, arch.vtime);
}

/* The vCPU on whose behalf this code runs, as opposed to one that it interrupts. */
static inline struct kvm_vcpu *vtime_current_vcpu(void)
{
	return in_task() ? kvm_get_running_vcpu() : NULL;
}

static inline u64 vtime_cycles_to_ns(struct kvm_vtime *clock, u64 cycles)
{
	return mul_u64_u32_div(cycles, NSEC_PER_MSEC, clock->tsc_khz);
}

static inline u64 vtime_ns_to_cycles(struct kvm_vtime *clock, u64 ns)
{
	return mul_u64_u32_div(min(ns, VTIME_MAX_NS), clock->tsc_khz, NSEC_PER_MSEC);
}

static inline void vtime_add_run(struct kvm_vcpu_vtime *vt, u64 cycles)
{
	WRITE_ONCE(vt->member.now, vt->member.now + cycles);
	WRITE_ONCE(vt->counts.run, vt->counts.run + cycles);
}

static inline u64 vtime_charged_ns(struct kvm_vtime *clock)
{
	return vtime_cycles_to_ns(clock, clock->charges.charged / max(clock->nr_vcpus, 1U));
}

/* Nothing signals that the VMM has gone to sleep, so whoever waits for that polls. */
static inline u64 vtime_poll_ns(u64 waited_ns)
{
	return clamp_t(u64, waited_ns / 4, 100 * NSEC_PER_USEC, 10 * NSEC_PER_MSEC);
}

/* charge.c */
u64 vtime_settle(struct kvm_vcpu_vtime *vt);
void vtime_pay(struct kvm_vcpu_vtime *vt);
int vtime_meter_attach(struct kvm_vcpu_vtime *vt);
void vtime_meter_free(struct kvm_vcpu_vtime *vt);
int vtime_ioctl_set_delays(struct kvm_vtime *clock, struct kvm_vtime_delays __user *argp);
int vtime_ioctl_get_charges(struct kvm_vtime *clock, struct kvm_vtime_charges __user *argp);

/* clock.c */
void vtime_add_counts(struct kvm_vtime_counts *sum, const struct kvm_vtime_counts *counts);

/* credit.c */
void vtime_credit_init(struct kvm_vcpu_vtime *vt);
bool vtime_wants_empty_run(struct kvm_vcpu *vcpu);
u64 vtime_take_credit(struct kvm_vcpu_vtime *vt, u64 ran);

/* device.c */
int vtime_ioctl_sleep(struct kvm_vtime *clock, u64 __user *argp);
void vtime_await_vmm(struct kvm_vcpu_vtime *vt);

/* idle.c */
void vtime_idle_catch_up(struct kvm_vtime *clock);
void vtime_idle_review(struct kvm_vtime *clock);
u64 vtime_idle_keep(struct kvm_vcpu_vtime *vt);

/* irq.c */
bool vtime_take_irqs(struct kvm_vcpu *vcpu);

/* sample.c */
void vtime_plan_sample(struct kvm_vcpu_vtime *vt);
void vtime_sample(struct kvm_vcpu *vcpu);
ssize_t vtime_read_samples(struct file *file, char __user *buf, size_t count, loff_t *pos);
__poll_t vtime_poll_samples(struct file *file, poll_table *table);
void vtime_close_sampler(struct kvm_vtime *clock);
int vtime_ioctl_set_sampling(struct kvm_vtime *clock, unsigned long interval_ns);

/* spin.c */
void vtime_spin_init(struct kvm_vcpu_vtime *vt);
bool vtime_is_spinning(struct kvm_vcpu_vtime *vt);
void vtime_sync(struct kvm_vcpu_vtime *vt);

/* stack.c */
void vtime_add_stacks(struct kvm_vcpu *vcpu, struct kvm_vtime_sample *sample);

/* timer.c */
void vtime_timer_init(struct kvm_vtime_timer *timer, struct kvm_vtime *clock,
		      void (*function)(struct kvm_vtime_timer *timer));

/* vcpu.c */
void vtime_nudge(struct kvm_vcpu_vtime *vt);

/* vmm.c */
bool vtime_vmm_busy(struct kvm_vtime *clock);
void vtime_lease_fn(struct work_struct *work);

/*
 * The clock's lock.  Taking it brings idle time up to date, and dropping it
 * finds a keeper for idle time if there has come to be a need for one.
 */
DEFINE_LOCK_GUARD_1(vtime, struct kvm_vtime, ({
			raw_spin_lock_irqsave(&_T->lock->lock, _T->flags);
			_T->lock->nr_locks++;
			vtime_idle_catch_up(_T->lock);
		    }), ({
			vtime_idle_review(_T->lock);
			raw_spin_unlock_irqrestore(&_T->lock->lock, _T->flags);
		    }), unsigned long flags)

#endif /* __KVM_X86_VTIME_INTERNAL_H */
