// SPDX-License-Identifier: GPL-2.0-only
/* What is left of the page tables of evicted memory, ours and KVM's. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include "zbit.h"

#define EXTENTS	256
#define SIZE	(EXTENTS * EXTENT)

/* Leaves each extent split, with a 1 in its first word. */
static char *map_sparse(void)
{
	char *memory = map_marked(SIZE);

	for (size_t offset = 0; offset < SIZE; offset += EXTENT) {
		memory[offset] = 1;
		/* Spares the control from swapping all the zeros. */
		must(!madvise(memory + offset + PAGE, EXTENT - PAGE, MADV_DONTNEED));
	}
	return memory;
}

static long sum(const char *memory)
{
	long total = 0;

	for (size_t offset = 0; offset < SIZE; offset += EXTENT)
		total += memory[offset];
	return total;
}

static void evict(char *memory)
{
	must(!madvise(memory, SIZE, MADV_PAGEOUT));
	cycle_window();
}

void tables(void)
{
	long before = status_pages("VmPTE"), swapped = status_pages("VmSwap");
	char *memory = map_sparse();

	evict(memory);
	report("tables_with_data", status_pages("VmPTE") - before);
	report("swapped_pages", status_pages("VmSwap") - swapped);
	must(!madvise(memory, SIZE, MADV_DONTDUMP));
	cycle_window();
	report("tables_after_advice", status_pages("VmPTE") - before);
	report("sum", sum(memory));
	report("tables_after_reading", status_pages("VmPTE") - before);

	for (size_t offset = 0; offset < SIZE; offset += 2 * EXTENT)
		memory[offset] = 0;
	evict(memory);
	report("tables_half_cleared", status_pages("VmPTE") - before);

	must(!munmap(memory, SIZE));
	report("swapped_after_munmap", status_pages("VmSwap") - swapped);
}

/* Adds 1 to every %ecx-th byte below %ebx. */
extern const char guest_start[], guest_end[];
asm(".pushsection .rodata\n"
	".code32\n"
	"guest_start: xor %eax, %eax\n"
	"1: incb (%eax)\n"
	"add %ecx, %eax\n"
	"cmp %ebx, %eax\n"
	"jb 1b\n"
	"hlt\n"
	"jmp guest_start\n"
	"guest_end:\n"
	".code64\n"
	".popsection");

static void add_slot(int vm, int slot, size_t address, char *memory, size_t size)
{
	struct kvm_userspace_memory_region region = {
		.slot = slot,
		.guest_phys_addr = address,
		.memory_size = size,
		.userspace_addr = (uintptr_t)memory,
	};

	must(!ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region));
}

/* A vCPU in flat protected mode, about to run the code above on @memory. */
static int create_guest(char *memory, size_t end, size_t step)
{
	struct kvm_segment flat = { .limit = ~0U, .present = 1, .db = 1, .s = 1, .g = 1 };
	struct kvm_regs regs = { .rip = SIZE, .rbx = end, .rcx = step, .rflags = 2 };
	int vm = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);
	int vcpu = ioctl(vm, KVM_CREATE_VCPU, 0);
	char *code = map_plain(PAGE);
	struct kvm_sregs sregs;

	must(vcpu >= 0 && !ioctl(vcpu, KVM_GET_SREGS, &sregs));
	memcpy(code, guest_start, guest_end - guest_start);
	add_slot(vm, 0, 0, memory, SIZE);
	add_slot(vm, 1, SIZE, code, PAGE);

	flat.type = 3;
	sregs.ds = flat;
	sregs.ss = flat;
	flat.type = 11;
	sregs.cs = flat;
	sregs.cr0 |= 1;
	must(!ioctl(vcpu, KVM_SET_SREGS, &sregs) && !ioctl(vcpu, KVM_SET_REGS, &regs));
	return vcpu;
}

void guest(void)
{
	char *memory = map_sparse();
	int vcpu = create_guest(memory, SIZE, EXTENT);
	long before = counter("/proc/meminfo", "SecPageTables");

	for (int pass = 0; pass < 2; pass++) {
		evict(memory);
		must(!ioctl(vcpu, KVM_RUN, 0));
	}
	evict(memory);
	report("kvm_tables", (counter("/proc/meminfo", "SecPageTables") - before) / 4);
	report("sum", sum(memory));
}

static void run_on(int cpu)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	must(!sched_setaffinity(0, sizeof(only), &only));
}

/* Stands for a second vCPU, which each flush of this process's TLBs interrupts. */
static void *spin(void *started)
{
	run_on(0);
	__atomic_store_n((bool *)started, true, __ATOMIC_RELEASE);
	for (;;)
		__builtin_ia32_pause();
	return NULL;
}

static long kvm_flushes(void)
{
	FILE *file = fopen("/sys/kernel/debug/kvm/remote_tlb_flush_requests", "r");
	long count = 0;

	must(file && fscanf(file, "%ld", &count) == 1 && !fclose(file));
	return count;
}

/* Four extents of data leave whole, come back to a guest page by page, and leave again. */
void flushes(void)
{
	const size_t size = 4 * EXTENT;
	char *memory = map_marked(SIZE);
	int vcpu = create_guest(memory, size, PAGE);
	long kvm, ipis, sum = 0;
	bool started = false;
	pthread_t thread;

	mount("debugfs", "/sys/kernel/debug", "debugfs", 0, NULL);
	run_on(1);
	must(!pthread_create(&thread, NULL, spin, &started));
	while (!__atomic_load_n(&started, __ATOMIC_ACQUIRE))
		sched_yield();

	ipis = counter("/proc/interrupts", "TLB");
	must(!ioctl(vcpu, KVM_RUN, 0));
	cycle_window();
	report("ipis_for_huge_pages", counter("/proc/interrupts", "TLB") - ipis);

	must(!ioctl(vcpu, KVM_RUN, 0));
	/* The emulator faults for the read of an INC, which leaves our own PTEs clean. */
	for (size_t offset = 0; offset < size; offset += PAGE)
		memory[offset]++;
	kvm = kvm_flushes();
	ipis = counter("/proc/interrupts", "TLB");
	cycle_window();
	report("kvm_flushes", kvm_flushes() - kvm);
	report("ipis_for_small_pages", counter("/proc/interrupts", "TLB") - ipis);

	for (size_t offset = 0; offset < size; offset += PAGE)
		sum += memory[offset];
	report("sum", sum);
}
