// SPDX-License-Identifier: GPL-2.0-only
/* Exporting a process's memory, and supplying it again as it is needed. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/zbit.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "zbit.h"

#define EXTENTS	16
#define SIZE	(EXTENTS * EXTENT)
#define MUTANTS	400

static struct {
	struct zbit_piece *piece;
	size_t len;
} saved[EXTENTS];

static char *copy;
static int file;

/* The supplier is a process of its own, as its faults must not need the lock of this one. */
static struct {
	long supplied, refused;
	bool mutating;
} *shared;

/* Each fourth extent is zero, regular, sparse, or noisy in one page. */
static void draw(char *memory, size_t extent)
{
	size_t start = extent * EXTENT;
	unsigned int seed = extent;

	if (extent % 4 == 1)
		fill_regular(memory, start, start + EXTENT);
	if (extent % 4 >= 2)
		memory[start + extent * 9999] = 1;
	for (size_t i = 0; extent % 4 == 3 && i < PAGE; i++)
		memory[start + 300 * PAGE + i] = rand_r(&seed);
}

static long export_all(char *memory)
{
	struct zbit_transfer t = { .addr = (uintptr_t)memory, .end = (uintptr_t)memory + SIZE };
	char *buffer = map_plain(ZBIT_MAX_PIECE);
	long bytes = 0;

	for (t.buf = (uintptr_t)buffer; t.addr < t.end; t.addr += EXTENT) {
		size_t extent;

		t.len = ZBIT_MAX_PIECE;
		must(!ioctl(file, ZBIT_EXPORT, &t));
		if (!t.len)
			break;
		extent = (t.addr - (uintptr_t)memory) / EXTENT;
		saved[extent].piece = memcpy(malloc(t.len), buffer, t.len);
		saved[extent].len = t.len;
		bytes += t.len;
	}
	return bytes;
}

/* Offers a piece with a few bits changed, or cut short. Returns whether it was taken. */
static bool offer_mutant(struct zbit_transfer t, unsigned int *seed)
{
	char *bytes = memcpy(malloc(t.len), (void *)(uintptr_t)t.buf, t.len);
	bool taken;

	for (int flips = 1 + rand_r(seed) % 3; flips; flips--)
		bytes[t.len - 1 - rand_r(seed) % (rand_r(seed) % 4 ? 16 : t.len)] ^= 1 << rand_r(seed) % 8;
	t.len -= rand_r(seed) % 16 == 0;
	t.buf = (uintptr_t)bytes;
	taken = !ioctl(file, ZBIT_SUPPLY, &t);
	must(taken || errno == EINVAL);
	shared->refused += !taken;
	free(bytes);
	return taken;
}

static void supply(void)
{
	struct zbit_transfer t = {};
	unsigned int seed = 1;

	while (!ioctl(file, ZBIT_AWAIT, &t)) {
		size_t extent = (t.addr - (uintptr_t)copy) / EXTENT;

		t.buf = (uintptr_t)saved[extent].piece;
		t.len = saved[extent].len;
		shared->supplied++;
		if (!shared->mutating || !offer_mutant(t, &seed))
			must(!ioctl(file, ZBIT_SUPPLY, &t));
	}
	exit(0);
}

static int attach(size_t extent)
{
	uintptr_t addr = (uintptr_t)copy + extent * EXTENT;

	return ioctl(file, ZBIT_ATTACH, &(struct zbit_transfer){ addr, addr + EXTENT });
}

static void attach_afresh(size_t from, size_t to)
{
	char *start = copy + from * EXTENT;
	size_t size = (to - from) * EXTENT;

	must(mmap(start, size, PROT_READ | PROT_WRITE,
		  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start);
	must(!madvise(start, size, MADV_HUGEPAGE) && !madvise(start, size, MADV_DONTFORK));
	for (size_t extent = from; extent < to; extent++)
		must(!saved[extent].len || !attach(extent));
}

void transfer(void)
{
	char *memory = map_marked(SIZE), *expected = map_plain(SIZE);

	file = prctl(PR_OPEN_ZBIT, syscall(SYS_pidfd_open, getpid(), 0), 0, 0, 0);
	report("opened", file >= 0);
	if (file < 0)
		return;

	/* Some extents are then folded, some have tables, and some are still huge pages. */
	for (size_t extent = 0; extent < EXTENTS; extent++) {
		draw(memory, extent);
		draw(expected, extent);
		if (extent == 7)
			cycle_window();
	}
	memory[EXTENT]++;
	expected[EXTENT]++;
	report("exported_bytes", export_all(memory));
	report("wrong_after_export", !!memcmp(memory, expected, SIZE));

	copy = map_plain(SIZE);
	shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	must(shared != MAP_FAILED && !madvise(memory, SIZE, MADV_DONTFORK));
	if (!fork())
		supply();
	attach_afresh(0, EXTENTS);
	report("wrong_first_byte", copy[EXTENT] != expected[EXTENT]);
	report("supplied_for_one_byte", shared->supplied);
	report("attached_twice", !attach(1) || !attach(2));
	report("wrong_by_fault", !!memcmp(copy, expected, SIZE));

	attach_afresh(0, EXTENTS);
	must(!mprotect(copy, SIZE, PROT_READ));
	report("wrong_by_mprotect", !!memcmp(copy, expected, SIZE));

	attach_afresh(0, EXTENTS);
	must(!madvise(copy + EXTENT + PAGE, 4 * EXTENT, MADV_DONTNEED));
	memset(expected + EXTENT + PAGE, 0, 4 * EXTENT);
	report("wrong_by_dontneed", !!memcmp(copy, expected, SIZE));

	shared->mutating = true;
	for (int i = 0; i < MUTANTS; i++) {
		size_t extent = i % 2 ? 5 : 6;

		attach_afresh(extent, extent + 1);
		count_nonzero(copy + extent * EXTENT + i % 512 * PAGE, PAGE);
	}
	report("mutants_refused", shared->refused);
	report("mutants_taken", MUTANTS - shared->refused);
}
