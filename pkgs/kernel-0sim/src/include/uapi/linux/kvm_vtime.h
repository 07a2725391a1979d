/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * Virtual time for KVM guests.  See Documentation/virt/kvm/x86/vtime.rst.
 */
#ifndef _UAPI_LINUX_KVM_VTIME_H
#define _UAPI_LINUX_KVM_VTIME_H

#include <linux/kvm.h>
#include <linux/types.h>

/* Every field must be zero. */
struct kvm_vtime_config {
	__u32 flags;
	__u32 pad;
	__u64 reserved[7];
};

/* A VM has attached to the clock.  Stays set after the VM is destroyed. */
#define KVM_VTIME_STATUS_ATTACHED	(1 << 0)

/**
 * struct kvm_vtime_status - a snapshot of a clock
 * @flags:	  KVM_VTIME_STATUS_*
 * @nr_vcpus:	  vCPUs created in the VM
 * @target_ns:	  time that the guest has seen, @run_ns + @idle_ns
 * @run_ns:	  the part spent executing guest code
 * @idle_ns:	  the part spent halted
 * @hidden_ns:	  host time since the first KVM_RUN that the guest has not seen
 * @peak_skew_ns: largest difference between the clocks of two vCPUs
 * @exits:	  VM-Exits
 * @reserved:	  reads as zero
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
	__u64 reserved[9];
};

/* On /dev/kvm: returns a close-on-exec clock fd. */
#define KVM_VTIME_CREATE	_IOW(KVMIO, 0x30, struct kvm_vtime_config)
/* On a clock fd: the next VM that the calling process creates runs on it. */
#define KVM_VTIME_BIND		_IO(KVMIO, 0x31)
/* On a clock fd, from any process, before, during and after the VM's life. */
#define KVM_VTIME_GET_STATUS	_IOR(KVMIO, 0x32, struct kvm_vtime_status)

#endif /* _UAPI_LINUX_KVM_VTIME_H */
