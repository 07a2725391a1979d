// SPDX-License-Identifier: GPL-2.0-only
/* A VM with 64-bit vCPUs and x2APICs. */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vtime.h"

#define MAX_CPUID_LEAVES	128
#define RUN_SIZE		(2 * PAGE_SIZE)

#define PTE_TABLE		0x23	/* present, writable, accessed */
#define PTE_HUGE		0xe3	/* those, dirty and large */
#define CODE_SELECTOR		8

int64_t tsc_khz;
struct kvm_vtime_config clock_config;
struct kvm_vtime_delays clock_delays;
int ticks;
uint64_t tick_tsc;
uint64_t handler_busy_until;
uint64_t ipi_tsc;

static _Alignas(PAGE_SIZE) uint64_t pml4[512];
static _Alignas(PAGE_SIZE) uint64_t pdpt[512];
static _Alignas(PAGE_SIZE) uint64_t pd[512];
static _Alignas(16) uint64_t stacks[MAX_VCPUS][2048];
static uint64_t gdt[] = { 0, 0x00af9b000000ffff, 0x00cf93000000ffff };
static uint64_t idt[IPI_VECTOR + 1][2];
static void (*guest_fns[MAX_VCPUS])(void);

int clock_create(void)
{
	int clock = must(ioctl(kvm, KVM_VTIME_CREATE, &clock_config));

	must(ioctl(clock, KVM_VTIME_SET_DELAYS, &clock_delays));
	return clock;
}

struct kvm_vtime_status clock_status(int clock)
{
	struct kvm_vtime_status status;

	must(ioctl(clock, KVM_VTIME_GET_STATUS, &status));
	return status;
}

struct kvm_cpuid_entry2 *cpuid_leaf(struct kvm_cpuid2 *cpuid, uint32_t leaf)
{
	for (uint32_t i = 0; i < cpuid->nent; i++) {
		if (cpuid->entries[i].function == leaf)
			return &cpuid->entries[i];
	}
	errx(1, "no CPUID leaf %#x", leaf);
}

/* What KVM supports, with TSC-deadline but no nesting or WAITPKG.  Valid until the next call. */
struct kvm_cpuid2 *default_cpuid(void)
{
	static struct kvm_cpuid2 *cpuid;

	if (!cpuid)
		cpuid = malloc(sizeof(*cpuid) + MAX_CPUID_LEAVES * sizeof(*cpuid->entries));

	cpuid->nent = MAX_CPUID_LEAVES;
	must(ioctl(kvm, KVM_GET_SUPPORTED_CPUID, cpuid));
	cpuid_leaf(cpuid, 1)->ecx |= CPUID_TSC_DEADLINE;
	cpuid_leaf(cpuid, 1)->ecx &= ~CPUID_VMX;
	cpuid_leaf(cpuid, 7)->ecx &= ~CPUID_WAITPKG;
	cpuid_leaf(cpuid, 0x80000001)->ecx &= ~CPUID_SVM;
	return cpuid;
}

static void __attribute__((interrupt)) timer_interrupt(void *frame)
{
	tick_tsc = rdtsc();
	ticks++;
	work_until(handler_busy_until);
	wrmsr(MSR_EOI, 0);
}

static void __attribute__((interrupt)) ipi_interrupt(void *frame)
{
	ipi_tsc = rdtsc();
	wrmsr(MSR_EOI, 0);
}

static void guest_entry(int id)
{
	wrmsr(MSR_APIC_BASE, rdmsr(MSR_APIC_BASE) | 0xc00);	/* enabled, x2APIC */
	wrmsr(MSR_SPIV, 0x1ff);			/* enabled */
	wrmsr(MSR_TDCR, 0xb);			/* one count per nanosecond */
	asm volatile("sti");

	for (;;) {
		guest_fns[id]();
		call_host(NULL);
	}
}

static void set_gate(int vector, uint64_t handler)
{
	idt[vector][0] = (handler & 0xffff) | CODE_SELECTOR << 16 | 0x8eULL << 40 |
			 (handler >> 16) << 48;
}

static void build_tables(void)
{
	pml4[0] = (uintptr_t)pdpt | PTE_TABLE;
	pdpt[0] = (uintptr_t)pd | PTE_TABLE;
	for (uint64_t i = 0; i < ARRAY_SIZE(pd); i++)
		pd[i] = i << 21 | PTE_HUGE;

	set_gate(TIMER_VECTOR, (uintptr_t)timer_interrupt);
	set_gate(IPI_VECTOR, (uintptr_t)ipi_interrupt);
}

static void enter_long_mode(int vcpu, int id)
{
	struct kvm_segment code = {
		.selector = CODE_SELECTOR, .type = 11, .l = 1,
		.limit = ~0u, .present = 1, .s = 1, .g = 1,
	};
	struct kvm_segment data = {
		.selector = CODE_SELECTOR + 8, .type = 3, .db = 1,
		.limit = ~0u, .present = 1, .s = 1, .g = 1,
	};
	struct kvm_regs regs = {
		.rip = (uintptr_t)guest_entry,
		.rsp = (uintptr_t)&stacks[id][ARRAY_SIZE(*stacks) - 1],
		.rdi = id,
		.rflags = 2,
	};
	struct kvm_sregs sregs;

	must(ioctl(vcpu, KVM_GET_SREGS, &sregs));
	sregs.cs = code;
	sregs.ds = data;
	sregs.es = data;
	sregs.ss = data;
	sregs.gdt = (struct kvm_dtable){ (uintptr_t)gdt, sizeof(gdt) - 1 };
	sregs.idt = (struct kvm_dtable){ (uintptr_t)idt, sizeof(idt) - 1 };
	sregs.cr0 = 0x80000031;		/* PG, NE, ET, PE */
	sregs.cr3 = (uintptr_t)pml4;
	sregs.cr4 = 0x20;		/* PAE */
	sregs.efer = 0x500;		/* LMA, LME */
	must(ioctl(vcpu, KVM_SET_SREGS, &sregs));
	must(ioctl(vcpu, KVM_SET_REGS, &regs));
}

/* @start must be below 1 GiB, which is all that the guest's page tables cover. */
void vm_map(struct vm *vm, int slot, void *start, size_t size)
{
	struct kvm_userspace_memory_region region = {
		.slot = slot,
		.guest_phys_addr = (uintptr_t)start,
		.userspace_addr = (uintptr_t)start,
		.memory_size = (size + PAGE_SIZE - 1) & -PAGE_SIZE,
	};

	must(ioctl(vm->fd, KVM_SET_USER_MEMORY_REGION, &region));
}

struct vm vm_create_empty(bool virtual)
{
	struct vm vm = { .clock = -1, .vcpu = -1 };

	if (virtual) {
		vm.clock = clock_create();
		must(ioctl(vm.clock, KVM_VTIME_BIND, 0));
	}
	vm.fd = must(ioctl(kvm, KVM_CREATE_VM, 0));
	return vm;
}

struct vm vm_add_vcpu(struct vm *vm, int id)
{
	struct kvm_mp_state runnable = { KVM_MP_STATE_RUNNABLE };
	struct vm added = { .clock = vm->clock, .fd = vm->fd, .id = id };

	added.vcpu = must(ioctl(vm->fd, KVM_CREATE_VCPU, id));
	added.run = (void *)must((long)mmap(NULL, RUN_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
					    added.vcpu, 0));
	must(ioctl(added.vcpu, KVM_SET_CPUID2, default_cpuid()));
	must(ioctl(added.vcpu, KVM_SET_MP_STATE, &runnable));
	enter_long_mode(added.vcpu, id);
	tsc_khz = must(ioctl(added.vcpu, KVM_GET_TSC_KHZ, 0));
	return added;
}

struct vm vm_create(bool virtual)
{
	struct vm vm = vm_create_empty(virtual);

	build_tables();
	vm_map(&vm, 0, __executable_start, _end - __executable_start);
	must(ioctl(vm.fd, KVM_CREATE_IRQCHIP, 0));
	return vm_add_vcpu(&vm, 0);
}

/* Run @guest, with interrupts enabled, until it returns. */
void vm_run(struct vm *vm, void (*guest)(void))
{
	guest_fns[vm->id] = guest;

	for (;;) {
		uintptr_t request;

		if (ioctl(vm->vcpu, KVM_RUN, 0)) {
			if (errno == EINTR)
				continue;
			err(1, "KVM_RUN");
		}
		if (vm->run->exit_reason != KVM_EXIT_IO)
			errx(1, "unexpected exit %u", vm->run->exit_reason);

		request = *(uint32_t *)((char *)vm->run + vm->run->io.data_offset);
		if (!request)
			return;
		((host_fn)request)(vm);
	}
}

/* The VM goes with its first vCPU. */
void vm_destroy(struct vm *vm)
{
	if (vm->run)
		munmap(vm->run, RUN_SIZE);
	if (vm->vcpu >= 0)
		close(vm->vcpu);
	if (vm->id)
		return;
	if (vm->clock >= 0)
		close(vm->clock);
	close(vm->fd);
}

void host_delay(struct vm *vm)
{
	sleep_ns(DELAY);
}
