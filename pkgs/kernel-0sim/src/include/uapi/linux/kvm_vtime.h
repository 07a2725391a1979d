/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * Virtual time for KVM guests.  See Documentation/virt/kvm/x86/vtime.rst.
 */
#ifndef _UAPI_LINUX_KVM_VTIME_H
#define _UAPI_LINUX_KVM_VTIME_H

#include <linux/kvm.h>
#include <linux/types.h>

#define KVM_VTIME_MIN_WINDOW_NS		10000
#define KVM_VTIME_DEFAULT_WINDOW_NS	1000000
#define KVM_VTIME_MAX_WINDOW_NS		1000000000
#define KVM_VTIME_MAX_CREDIT_CYCLES	100000

/* No RDTSC or RDTSCP gives an earlier time than one before it, on any vCPU. */
#define KVM_VTIME_ORDER_READS		(1 << 0)

/**
 * struct kvm_vtime_config - the settings of a new clock
 * @flags:	   %KVM_VTIME_ORDER_READS, or 0
 * @pad:	   must be zero
 * @window_ns:	   the quantum, by which a vCPU can run ahead, or 0 for the default
 * @credit_cycles: TSC cycles to leave out at each VM-Exit, for the world switch
 * @empty_run_cycles: &kvm_vtime_status.shortest_run_cycles of the VM with which
 *		   @credit_cycles was found to be safe, or 0
 * @reserved:	   must be zero
 */
struct kvm_vtime_config {
	__u32 flags;
	__u32 pad;
	__u64 window_ns;
	__u64 credit_cycles;
	__u64 empty_run_cycles;
	__u64 reserved[4];
};

/* While every vCPU is idle, time follows the host's, or jumps to the next timer. */
#define KVM_VTIME_IDLE_PACED		0
#define KVM_VTIME_IDLE_SKIP		1

/* A VM has attached to the clock.  Stays set after the VM is destroyed. */
#define KVM_VTIME_STATUS_ATTACHED	(1 << 0)

/**
 * struct kvm_vtime_status - a snapshot of a clock
 * @flags:	  KVM_VTIME_STATUS_*
 * @nr_vcpus:	  vCPUs created in the VM
 * @target_ns:	  time that the guest has seen, @run_ns + @idle_ns
 * @run_ns:	  the part spent executing guest code, by the average vCPU
 * @idle_ns:	  the rest
 * @hidden_ns:	  host time since the first KVM_RUN that the guest has not seen
 * @peak_skew_ns: largest difference between the clocks of two vCPUs
 * @exits:	  VM-Exits
 * @credited_ns:  world switches that were left out of @run_ns
 * @spin_ns:	  the part of @run_ns spent in PAUSE loops, beside an active vCPU
 * @skipped_ns:	  the part of @idle_ns that was jumped over
 * @held_ns:	  the part of @hidden_ns in which an idle guest waited for the VMM
 * @windows:	  quanta that the vCPUs have been through together
 * @pauses:	  VM-Exits for PAUSE
 * @deferred_irqs: interrupts that waited for their target to reach their time
 * @late_irqs:	  IPIs whose target was already past their time
 * @hold_timeouts: times that the clock gave up waiting for the VMM
 * @detaches:	  times that it gave up waiting for a vCPU to be run
 * @shortest_run_cycles: the least from a VM-Enter to its VM-Exit, or 0
 * @locks:	  times that the lock which all vCPUs share has been taken
 * @ordered_reads: VM-Exits for RDTSC and RDTSCP
 */
struct kvm_vtime_status {
	__u32 flags;
	__u32 nr_vcpus;
	__u64 target_ns;
	__u64 run_ns;
	__u64 idle_ns;
	__u64 hidden_ns;
	__u64 peak_skew_ns;
	__u64 exits;
	__u64 credited_ns;
	__u64 spin_ns;
	__u64 skipped_ns;
	__u64 held_ns;
	__u64 windows;
	__u64 pauses;
	__u64 deferred_irqs;
	__u64 late_irqs;
	__u32 hold_timeouts;
	__u32 detaches;
	__u64 shortest_run_cycles;
	__u64 locks;
	__u64 ordered_reads;
};

#define KVM_VTIME_MAX_EVENTS		8
/* The bounds of the longest epoch. */
#define KVM_VTIME_MIN_EPOCH_NS		10000
#define KVM_VTIME_MAX_EPOCH_NS		100000000

/* An event counts accesses, cycles in which the CPU waited for them, or all cycles. */
#define KVM_VTIME_EVENT_ACCESSES	0
#define KVM_VTIME_EVENT_STALLS		1
#define KVM_VTIME_EVENT_CYCLES		2

/**
 * struct kvm_vtime_event - a perf event, and what each one counted stands for
 * @type:	 PERF_TYPE_HARDWARE, PERF_TYPE_RAW or PERF_TYPE_TRACEPOINT
 * @role:	 KVM_VTIME_EVENT_*
 * @config:	 as in &struct perf_event_attr
 * @real_ps:	 the latency that the access has on the host
 * @extra_ps:	 how much more it is to have
 * @transfer_ps: how long it occupies a channel that the VM's vCPUs share
 * @pad:	 must be zero
 */
struct kvm_vtime_event {
	__u32 type;
	__u32 role;
	__u64 config;
	__u32 real_ps;
	__u32 extra_ps;
	__u32 transfer_ps;
	__u32 pad;
};

/* After an MMIO exit, a vCPU waits until the VMM and the launcher are idle. */
#define KVM_VTIME_DELAYS_SYNC_MMIO	(1 << 0)

/**
 * struct kvm_vtime_delays - how a clock adds time
 * @flags:	  KVM_VTIME_DELAYS_*
 * @nr_events:	  entries of @events
 * @min_epoch_ns: an epoch ends at the first VM-Exit after this much guest time
 * @max_epoch_ns: and after this much, one is forced
 * @events:	  what is counted while a vCPU runs the guest
 */
struct kvm_vtime_delays {
	__u32 flags;
	__u32 nr_events;
	__u64 min_epoch_ns;
	__u64 max_epoch_ns;
	struct kvm_vtime_event events[KVM_VTIME_MAX_EVENTS];
};

/**
 * struct kvm_vtime_charges - what a clock has added
 * @charged_ns: to the average vCPU; it is part of &kvm_vtime_status.run_ns
 * @epochs:	epochs that have ended
 * @error:	an errno if events have gone uncounted, else 0
 * @pad:	zero
 * @counts:	of each event, over all vCPUs
 */
struct kvm_vtime_charges {
	__u64 charged_ns;
	__u64 epochs;
	__u32 error;
	__u32 pad;
	__u64 counts[KVM_VTIME_MAX_EVENTS];
};

/* The bounds of the mean time for which a vCPU runs between two samples. */
#define KVM_VTIME_MIN_SAMPLE_NS		10000
#define KVM_VTIME_MAX_SAMPLE_NS		1000000000
/* The bytes of samples that can wait.  A read() must have room for them all. */
#define KVM_VTIME_SAMPLE_QUEUE		(512 * 1024)

#define KVM_VTIME_SAMPLE_LONG_MODE	(1 << 0)
/* The vCPU is in a PAUSE loop, beside an active vCPU. */
#define KVM_VTIME_SAMPLE_SPINNING	(1 << 1)

/**
 * struct kvm_vtime_sample - where a vCPU was; pieces of its memory follow
 * @size:	bytes up to the next sample
 * @vcpu_id:	as given to KVM_CREATE_VCPU
 * @cpl:	its privilege level
 * @flags:	KVM_VTIME_SAMPLE_*
 * @time_ns:	its time
 * @run_ns:	how long it has run since its last sample
 * @charged_ns:	the part of @run_ns that was charged for events
 * @rip:	its instruction pointer
 * @regs:	its general registers, in the order of their numbers
 */
struct kvm_vtime_sample {
	__u32 size;
	__u32 vcpu_id;
	__u32 cpl;
	__u32 flags;
	__u64 time_ns;
	__u64 run_ns;
	__u64 charged_ns;
	__u64 rip;
	__u64 regs[16];
};

/**
 * struct kvm_vtime_piece - some of the guest's code or stacks
 * @addr: its virtual address
 * @len:  its length
 * @data: its bytes, and zeros up to a multiple of 8
 */
struct kvm_vtime_piece {
	__u64 addr;
	__u64 len;
	__u8 data[];
};

/* On /dev/kvm: returns a close-on-exec clock fd. */
#define KVM_VTIME_CREATE	_IOW(KVMIO, 0x30, struct kvm_vtime_config)
/* On a clock fd: the next VM that the calling process creates runs on it. */
#define KVM_VTIME_BIND		_IO(KVMIO, 0x31)
/* On a clock fd, from any process, before, during and after the VM's life. */
#define KVM_VTIME_GET_STATUS	_IOR(KVMIO, 0x32, struct kvm_vtime_status)
/* On a clock fd, at any time: the argument is a KVM_VTIME_IDLE_* value. */
#define KVM_VTIME_SET_IDLE	_IO(KVMIO, 0x33)
/* On a clock fd, before a VM attaches. */
#define KVM_VTIME_SET_DELAYS	_IOW(KVMIO, 0x34, struct kvm_vtime_delays)
/* On a clock fd, at any time. */
#define KVM_VTIME_GET_CHARGES	_IOR(KVMIO, 0x35, struct kvm_vtime_charges)
/* On a clock fd: returns once the VM's time has passed so many nanoseconds. */
#define KVM_VTIME_SLEEP		_IOW(KVMIO, 0x36, __u64)
/* On a clock fd, at any time: the argument is 1 while the VMM counts as busy, or 0. */
#define KVM_VTIME_SET_BUSY	_IO(KVMIO, 0x37)
/* On a clock fd, before a VM attaches: the argument is the mean interval in nanoseconds. */
#define KVM_VTIME_SET_SAMPLING	_IO(KVMIO, 0x38)

#endif /* _UAPI_LINUX_KVM_VTIME_H */
