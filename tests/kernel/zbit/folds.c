// SPDX-License-Identifier: GPL-2.0-only
/*
 * Each way to reach memory that is in a fold or a record, one at a time. A way
 * that took either for a hole would find zeros.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/swap.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "zbit.h"

#define SIZE	(4 * EXTENT)
#define MARK	0x5a5a5a5a00000000L

#ifndef UFFDIO_MOVE
struct uffdio_move {
	__u64 dst, src, len, mode;
	__s64 move;
};

#define UFFDIO_MOVE				_IOWR(UFFDIO, 0x05, struct uffdio_move)
#define UFFDIO_MOVE_MODE_ALLOW_SRC_HOLES	2
#endif

/* Data lies at both ends of each extent, and on both sides of a bitmap word. */
static long expected(size_t offset)
{
	size_t page = offset % EXTENT / PAGE;

	return page < 3 || page == 63 || page == 64 || page == 511 ? MARK + offset : 0;
}

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE	25
#endif

/* Where the data is to be: in swap or in records, and with page tables or without. */
enum place { FOLDED_SWAP, FOLDED_RECORDS, MARKERS };

static char *map_evicted(enum place place)
{
	char *memory = map_marked(SIZE);

	for (size_t offset = 0; offset < SIZE; offset += PAGE)
		*(long *)(memory + offset) = expected(offset);
	if (place == FOLDED_SWAP)
		must(!madvise(memory, SIZE, MADV_PAGEOUT));
	cycle_window();

	/* A hole, in each extent. */
	for (size_t offset = 100 * PAGE; place == MARKERS && offset < SIZE; offset += EXTENT)
		__atomic_store_n(memory + offset, 0, __ATOMIC_RELAXED);
	return memory;
}

/* The pages in [from, to) have been discarded. */
static long wrong_but_for(const char *memory, size_t from, size_t to)
{
	long count = 0;

	for (size_t offset = 0; offset < SIZE; offset += PAGE) {
		bool discarded = offset >= from && offset < to;

		count += *(long *)(memory + offset) != (discarded ? 0 : expected(offset));
	}
	return count;
}

static long wrong(char *memory)
{
	return wrong_but_for(memory, 0, 0);
}

static long by_gup(char *memory)
{
	int fd = open("/proc/self/mem", O_RDONLY);
	char *copy = map_plain(SIZE);

	must(pread(fd, copy, SIZE, (uintptr_t)memory) == SIZE);
	return wrong(copy);
}

static long by_dontneed(char *memory)
{
	size_t from = PAGE, to = 2 * EXTENT + 64 * PAGE;

	must(!madvise(memory + from, to - from, MADV_DONTNEED));
	return wrong_but_for(memory, from, to);
}

/* The newcomer's fault fills in the PMD entry, and knows nothing of folds. */
static long by_munmap(char *memory)
{
	must(mmap(memory + PAGE, PAGE, PROT_READ | PROT_WRITE,
		  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0) == memory + PAGE);
	return wrong_but_for(memory, PAGE, 2 * PAGE);
}

static long by_mprotect(char *memory)
{
	must(!mprotect(memory, EXTENT, PROT_READ));
	cycle_window();
	/* Moves a boundary into an extent, with no split. */
	must(!mprotect(memory + EXTENT, PAGE, PROT_READ));
	return wrong(memory);
}

static long by_mremap(char *memory)
{
	char *to = map_plain(SIZE + EXTENT) + PAGE;

	must(mremap(memory, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
	return wrong(to);
}

static long by_mlock(char *memory)
{
	must(!mlock(memory, SIZE));
	return wrong(memory);
}

static long by_fork(char *memory)
{
	int status;

	must(!madvise(memory, SIZE, MADV_DOFORK));
	if (!fork())
		_exit(!!wrong(memory));
	must(wait(&status) > 0);
	return status + wrong(memory);
}

static long by_swapoff(char *memory)
{
	must(!swapoff(SWAP) && !swapon(SWAP, 0));
	return wrong(memory);
}

/* It may refuse. */
static long by_collapse(char *memory)
{
	madvise(memory, SIZE, MADV_COLLAPSE);
	return wrong(memory);
}

/* A fault on a missing page then raises SIGBUS. */
static int watch(char *memory)
{
	struct uffdio_api api = { .api = UFFD_API, .features = UFFD_FEATURE_SIGBUS };
	struct uffdio_register range = {
		.range = { (uintptr_t)memory, SIZE },
		.mode = UFFDIO_REGISTER_MODE_MISSING,
	};
	int fd = syscall(SYS_userfaultfd, 0);

	must(fd >= 0 && !ioctl(fd, UFFDIO_API, &api) && !ioctl(fd, UFFDIO_REGISTER, &range));
	return fd;
}

static long by_userfaultfd(char *memory)
{
	int fd = watch(memory);
	long count = *(long *)(memory + PAGE) != expected(PAGE);

	close(fd);
	return count + wrong(memory);
}

static long by_uffdio_move(char *memory)
{
	char *to = map_plain(SIZE);
	struct uffdio_move move = {
		.dst = (uintptr_t)to,
		.src = (uintptr_t)memory,
		.len = SIZE,
		.mode = UFFDIO_MOVE_MODE_ALLOW_SRC_HOLES,
	};
	int fd = watch(to);

	/* It may refuse, or stop anywhere. What it has moved is copied back. */
	ioctl(fd, UFFDIO_MOVE, &move);
	close(fd);
	if (move.move > 0)
		memcpy(memory, to, move.move);
	return wrong(memory);
}

static void try_each_way(enum place place)
{
	static const struct {
		const char *name;
		long (*count_wrong)(char *memory);
	} ways[] = {
		{ "fault", wrong },
		{ "gup", by_gup },
		{ "dontneed", by_dontneed },
		{ "munmap", by_munmap },
		{ "mprotect", by_mprotect },
		{ "mremap", by_mremap },
		{ "mlock", by_mlock },
		{ "fork", by_fork },
		{ "swapoff", by_swapoff },
		{ "collapse", by_collapse },
		{ "userfaultfd", by_userfaultfd },
		{ "uffdio_move", by_uffdio_move },
	};
	long ways_folded = 0, ways_recorded = 0;

	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++) {
		char *memory = map_evicted(place);
		long unfolded = events("zbit_unfolded_tables");
		long restored = events("zbit_restored_pages");

		report(ways[i].name, ways[i].count_wrong(memory));
		ways_folded += events("zbit_unfolded_tables") > unfolded;
		ways_recorded += events("zbit_restored_pages") > restored;
		must(!munmap(memory, SIZE));
	}
	report("ways_that_met_a_fold", ways_folded);
	report("ways_that_met_a_record", ways_recorded);
}

void folds(void)
{
	try_each_way(FOLDED_SWAP);
}

void recorded_folds(void)
{
	try_each_way(FOLDED_RECORDS);
}

void markers(void)
{
	try_each_way(MARKERS);
}

/* Counts the pages of data in the dump of a process with memory in each place. */
void dump(void)
{
	struct rlimit unlimited = { RLIM_INFINITY, RLIM_INFINITY };
	long page[PAGE / sizeof(long)], found = 0;
	int fd;

	if (access("/proc/sys/kernel/core_pattern", F_OK))
		return;
	if (!fork()) {
		must(!opted_in() || !opt_in());
		must(!setrlimit(RLIMIT_CORE, &unlimited));
		map_evicted(FOLDED_SWAP);
		map_evicted(FOLDED_RECORDS);
		map_evicted(MARKERS);
		abort();
	}
	must(wait(NULL) > 0);
	fd = open("core", O_RDONLY);
	must(fd >= 0 && !unlink("core"));
	while (read(fd, page, PAGE) == PAGE)
		found += page[0] >= MARK && page[0] < MARK + (long)SIZE;
	report("pages_found", found);
}
