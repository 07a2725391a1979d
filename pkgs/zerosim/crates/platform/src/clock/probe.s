// The guest of probe.rs. For each kind of exit in turn, it stores pairs of 32-bit gaps between
// reads of the TSC: one with the exit in it, and one of the same code without.
//
// In: RDI, where to store them; R13, how many pairs for each instruction; R14, how many for an
// interrupt; R15, pages that it has yet to touch.

.macro gap offset, instruction:vararg
    lfence
    rdtsc
    mov r8d, eax
    xor eax, eax
    xor edx, edx
    mov ecx, 0x838 // the APIC timer's initial count
    \instruction
    lfence
    rdtsc
    sub eax, r8d
    mov [rdi + \offset], eax
.endm

.macro pairs stride, instruction:vararg
    mov rsi, r13
2:  gap 0, \instruction
    gap 4
    add rdi, 8
    add r15, \stride
    dec rsi
    jnz 2b
.endm

// The TSC in EAX, and in EBX the gap since the last turn.
.macro turn
    lfence
    rdtsc
    mov ebx, eax
    sub ebx, r8d
    mov r8d, eax
    cmp ebx, r9d
    cmovg r9d, ebx
    cmp ebx, r10d
    cmovl r10d, ebx
.endm

.pushsection .rodata
.globl zerosim_probe_start, zerosim_probe_end
zerosim_probe_start:
    mov ecx, 0x1b // x2APIC on
    rdmsr
    or eax, 0xc00
    wrmsr

    pairs 0, cpuid
    pairs 0, in al, 0x21
    pairs 0, wrmsr
    pairs 4096, mov [r15], al

    // The timer is masked, but the platform interrupts the guest for it all the same. That is in
    // the longest gap of the next 2^20 cycles.
3:  dec r14
    js 5f
    mov ecx, 0x838
    mov eax, 5000
    xor edx, edx
    wrmsr
    turn // so that the first gap has as many instructions as the rest
    mov r11d, eax
    mov r9d, 0x80000000
    mov r10d, 0x7fffffff
4:  turn
    sub eax, r11d
    cmp eax, 1 << 20
    jl 4b
    mov [rdi], r9d
    mov [rdi + 4], r10d
    add rdi, 8
    jmp 3b

5:  out 0x10, al
zerosim_probe_end:
.popsection
