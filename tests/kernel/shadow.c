// SPDX-License-Identifier: GPL-2.0-only
/*
 * What shadow paging costs for a memslot of 1 TiB, for test_shadow.py.
 *
 * The guest writes to one small page in each 2 MiB of a range.  That range is
 * then thrown away and the next one is used, as under zbit's window.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXTENT	(2UL << 20)
#define RANGE	(32 * EXTENT)
#define RANGES	48

#define must(call) ({						\
	long __ret = (long)(call);				\
								\
	if (__ret == -1)					\
		err(1, "%s", #call);				\
	__ret;							\
})

/* Adds 1 to the first byte of each extent from %eax to %ebx. */
extern const char guest_start[], guest_end[];
asm(".pushsection .rodata\n"
	".code32\n"
	"guest_start: incb (%eax)\n"
	"add $0x200000, %eax\n"
	"cmp %ebx, %eax\n"
	"jb guest_start\n"
	"hlt\n"
	"guest_end:\n"
	".code64\n"
	".popsection");

static long meminfo_kb(const char *name)
{
	char text[4096] = "";
	int file = must(open("/proc/meminfo", O_RDONLY));

	must(read(file, text, sizeof(text) - 1));
	close(file);
	return atol(strstr(text, name) + strlen(name) + 1);
}

static int create_vcpu(int vm)
{
	struct kvm_segment flat = { .limit = ~0U, .present = 1, .db = 1, .s = 1, .g = 1 };
	int vcpu = must(ioctl(vm, KVM_CREATE_VCPU, 0));
	struct kvm_sregs sregs;

	must(ioctl(vcpu, KVM_GET_SREGS, &sregs));
	sregs.ds = sregs.ss = sregs.cs = flat;
	sregs.ds.type = sregs.ss.type = 3;
	sregs.cs.type = 11;
	sregs.cr0 |= 1;
	must(ioctl(vcpu, KVM_SET_SREGS, &sregs));
	return vcpu;
}

static long write_ranges(int vcpu, char *memory)
{
	long sum = 0;

	for (size_t start = RANGE; start <= RANGES * RANGE; start += RANGE) {
		struct kvm_regs regs = { .rax = start, .rbx = start + RANGE, .rflags = 2 };

		/* A stale entry would take the second write to a page that is gone. */
		for (int pass = 0; pass < 2; pass++) {
			must(ioctl(vcpu, KVM_SET_REGS, &regs));
			must(ioctl(vcpu, KVM_RUN, 0));
			for (size_t offset = 0; offset < RANGE; offset += EXTENT)
				sum += memory[start + offset];
			must(madvise(memory + start, RANGE, MADV_DONTNEED));
		}
	}
	return sum;
}

int main(void)
{
	struct kvm_userspace_memory_region slot = { .memory_size = 1UL << 40 };
	int vm = must(ioctl(must(open("/dev/kvm", O_RDWR)), KVM_CREATE_VM, 0));
	char *memory = (char *)must(mmap(NULL, slot.memory_size, PROT_READ | PROT_WRITE,
					 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
	long before = meminfo_kb("VmallocUsed");
	int vcpu;

	memcpy(memory, guest_start, guest_end - guest_start);
	slot.userspace_addr = (unsigned long)memory;
	if (ioctl(vm, KVM_SET_USER_MEMORY_REGION, &slot))
		return errno;
	fprintf(stderr, "= slot_kb %ld\n", meminfo_kb("VmallocUsed") - before);

	must(ioctl(vm, KVM_SET_NR_MMU_PAGES, 128));
	vcpu = create_vcpu(vm);
	before = meminfo_kb("SUnreclaim");
	fprintf(stderr, "= sum %ld\n", write_ranges(vcpu, memory));
	/* Extents are freed after a grace period, in batches. */
	sleep(15);
	fprintf(stderr, "= slab_kb %ld\n", meminfo_kb("SUnreclaim") - before);
	return 0;
}
