// SPDX-License-Identifier: GPL-2.0-only
/* What is left of the page tables of evicted memory, ours and KVM's. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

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

	for (size_t offset = 0; offset < SIZE; offset += 2 * EXTENT)
		memory[offset] = 0;
	evict(memory);
	report("tables_half_cleared", status_pages("VmPTE") - before);

	must(!munmap(memory, SIZE));
	report("swapped_after_munmap", status_pages("VmSwap") - swapped);
}

/* Adds 1 to the first byte of each extent below %ebx. */
extern const char guest_start[], guest_end[];
asm(".pushsection .rodata\n"
	".code32\n"
	"guest_start: xor %eax, %eax\n"
	"1: incb (%eax)\n"
	"add $0x200000, %eax\n"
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
static int create_guest(char *memory)
{
	struct kvm_segment flat = { .limit = ~0U, .present = 1, .db = 1, .s = 1, .g = 1 };
	struct kvm_regs regs = { .rip = SIZE, .rbx = SIZE, .rflags = 2 };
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
	int vcpu = create_guest(memory);
	long before = counter("/proc/meminfo", "SecPageTables");

	for (int pass = 0; pass < 2; pass++) {
		evict(memory);
		must(!ioctl(vcpu, KVM_RUN, 0));
	}
	evict(memory);
	report("kvm_tables", (counter("/proc/meminfo", "SecPageTables") - before) / 4);
	report("sum", sum(memory));
}
