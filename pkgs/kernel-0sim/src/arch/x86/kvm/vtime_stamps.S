/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The stamps that start and stop a vCPU's virtual time.  The guest is billed
 * for every host instruction between the two, which is why they are taken in
 * assembly, inside the register swap and the speculation mitigations.
 *
 * Neither can slip inside the run: VM-Enter consumes the result of the first
 * RDTSC, and the second follows a VM-Exit, which serializes.
 *
 * Included by both vendors' vmenter.S.  The VTIME_* offsets are relative to
 * vcpu->arch.regs.
 */

/*
 * Start the clock, and set the VMCB's TSC offset so that the guest's TSC
 * resumes from where it stopped.  Expects @svm in RDI and the guest's RDX
 * already loaded.  Clobbers only flags.
 */
.macro SVM_VTIME_STAMP_ENTRY guest_rdx:req
#ifdef CONFIG_KVM_VTIME
	cmpq $0, (SVM_vcpu_arch_regs + VTIME_clock)(%rdi)
	je .Lhost_time\@

	push %rax
	rdtsc
	shl $32, %rdx
	or %rax, %rdx
	mov %rdx, (SVM_vcpu_arch_regs + VTIME_entry_tsc)(%rdi)

	mov (SVM_vcpu_arch_regs + VTIME_guest_tsc)(%rdi), %rax
	sub %rdx, %rax
	mov SVM_vmcb(%rdi), %rdx
	mov %rax, VMCB_tsc_offset(%rdx)

	mov \guest_rdx, %rdx
	pop %rax
.Lhost_time\@:
#endif
.endm

/*
 * The same for the current VMCS, if the run's flags in EBX ask for it.  Expects
 * vcpu->arch.regs in RAX.  Clobbers RCX, RDX and flags.  Goes to @fixup if a
 * reboot has turned VMX off.
 */
.macro VMX_VTIME_STAMP_ENTRY fixup:req
#ifdef CONFIG_KVM_VTIME
	test $VMX_RUN_VTIME_STAMP, %ebx
	jz .Lno_stamp\@

	mov %rax, %rcx
	/* Leave out a write to SPEC_CTRL, which only some entries make. */
	lfence
	rdtsc
	shl $32, %rdx
	or %rax, %rdx
	mov %rdx, VTIME_entry_tsc(%rcx)

	mov VTIME_guest_tsc(%rcx), %rax
	sub %rdx, %rax
	mov $VMCS_tsc_offset, %edx
.Lvmwrite\@:
	vmwrite %rax, %rdx
	_ASM_EXTABLE(.Lvmwrite\@, \fixup)
	mov %rcx, %rax
.Lno_stamp\@:
#endif
.endm

/*
 * Stop the clock.  Expects vcpu->arch.regs at RAX + @regs.  Clobbers RCX, RDX
 * and flags.  This runs before the RSB is filled, so it must not CALL or RET.
 */
.macro VTIME_STAMP_EXIT regs=0
#ifdef CONFIG_KVM_VTIME
	cmpq $0, (\regs + VTIME_clock)(%rax)
	je .Lhost_time\@

	mov %rax, %rcx
	rdtsc
	mov %eax, (\regs + VTIME_exit_tsc)(%rcx)
	mov %edx, (\regs + VTIME_exit_tsc + 4)(%rcx)
	mov %rcx, %rax
.Lhost_time\@:
#endif
.endm
