// SPDX-License-Identifier: GPL-2.0-only
/* One thread at a time: what eviction drops, keeps and leaves alone. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/zbit.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "zbit.h"

static void touch(char *memory, size_t size)
{
	for (size_t offset = 0; offset < size; offset += PAGE)
		__atomic_store_n(memory + offset, 0, __ATOMIC_RELAXED);
}

/* There is room for all of it, so only the FIFO has a reason to evict. */
void stream(void)
{
	long dropped = events("zbit_zero_pages"), tables = status_pages("VmPTE");
	char *memory = map_marked(96 * MIB);

	touch(memory, 96 * MIB);
	report("resident_pages", status_pages("RssAnon"));
	report("swapped_pages", status_pages("VmSwap"));
	report("table_pages", status_pages("VmPTE") - tables);
	report("dropped_pages", events("zbit_zero_pages") - dropped);
}

/* One byte in each of 32 extents, at the first and last of them too. */
void mixed(void)
{
	size_t size = 32 * EXTENT, step = (size - 1) / 31;
	char *memory = map_marked(size);
	long swapped = status_pages("VmSwap"), found = 0;

	for (int i = 0; i < 32; i++)
		memory[i == 31 ? size - 1 : i * step] = i + 1;
	must(!madvise(memory, size, MADV_PAGEOUT));
	report("swapped_pages", status_pages("VmSwap") - swapped);

	for (int i = 0; i < 32; i++)
		found += memory[i == 31 ? size - 1 : i * step] == i + 1;
	report("bytes_found", found);
	report("nonzero_words", count_nonzero(memory, size));

	/* Each has been in swap. Zero again, it must give its slot back. */
	for (int i = 0; i < 32; i++)
		memory[i == 31 ? size - 1 : i * step] = 0;
	must(!madvise(memory, size, MADV_PAGEOUT));
	report("swapped_after_clearing", status_pages("VmSwap") - swapped);
	report("nonzero_after_clearing", count_nonzero(memory, size));
}

/* With a window larger than RAM, it is up to vmscan. */
void backstop(void)
{
	size_t size = 2 * counter("/proc/meminfo", "MemTotal") / 2048 * EXTENT;
	long dropped = events("zbit_zero_pages");
	long evicted = events("zbit_evicted_extents");
	char *memory = map_marked(size);

	must(!opted_in() || !prctl(PR_SET_ZBIT, 1UL << 40, 0, 0, 0));
	touch(memory, size);
	report("pages", size / PAGE);
	report("dropped_pages", events("zbit_zero_pages") - dropped);
	report("evicted_extents", events("zbit_evicted_extents") - evicted);
	report("swapped_pages", status_pages("VmSwap"));
}

/* A pipe holds a plain reference to a zero page, and must see a later write. */
void pinned(void)
{
	char *memory = map_marked(EXTENT), seen = 0;
	struct iovec page = { memory, PAGE };
	int fds[2];

	touch(memory, EXTENT);
	must(!pipe(fds) && vmsplice(fds[1], &page, 1, 0) == PAGE);
	must(!madvise(memory, EXTENT, MADV_PAGEOUT));
	memory[0] = 42;
	must(read(fds[0], &seen, 1) == 1);
	report("seen", seen);
}

/* Memory that lacks a mark, or maps a file, is not zbit's to drop. */
void unmarked(void)
{
	long dropped = events("zbit_zero_pages");
	char *forkable = map_marked(EXTENT), *file = map_marked(EXTENT);
	int fd = open("/init", O_RDONLY);

	must(!madvise(forkable, EXTENT, MADV_DOFORK));
	touch(forkable, EXTENT);
	must(!madvise(forkable, EXTENT, MADV_PAGEOUT));

	must(mmap(file, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, fd, 0) == file);
	must(!madvise(file, PAGE, MADV_HUGEPAGE) && !madvise(file, PAGE, MADV_DONTFORK));
	memset(file, 0, PAGE);
	must(!madvise(file, PAGE, MADV_PAGEOUT));

	report("dropped_pages", events("zbit_zero_pages") - dropped);
	report("nonzero_words", count_nonzero(file, PAGE));
}
