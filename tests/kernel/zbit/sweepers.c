// SPDX-License-Identifier: GPL-2.0-only
/*
 * The part of the stress that races for records. Two threads sweep through the
 * same regular extents, so that both restore the same page, or the same extent,
 * while one of them zaps or rewrites a part of it.
 *
 * Each has its own pages, and both count their visits in the first word of an
 * extent. A page that is restored twice loses a visit, and one that is restored
 * after a zap is not zero.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "zbit.h"

#define EXTENTS	20
#define PAGES	(EXTENT / PAGE)

static char *memory;
static long visits[EXTENTS];
static pthread_barrier_t together;
static bool going;

void prepare_sweepers(void)
{
	memory = map_marked(EXTENTS * EXTENT);
	fill_regular(memory, 0, EXTENTS * EXTENT);
	for (int index = 0; index < EXTENTS; index++)
		*(long *)(memory + index * EXTENT) = 0;
	must(!pthread_barrier_init(&together, NULL, 2));
}

/* A barrier lets one thread go long before the other. This has both run at once. */
static void meet(void)
{
	static long arrivals;
	long mine = __atomic_fetch_add(&arrivals, 1, __ATOMIC_RELAXED);

	while (__atomic_load_n(&arrivals, __ATOMIC_RELAXED) <= (mine | 1))
		;
}

static void visit(int index, size_t mine, unsigned int *seed)
{
	size_t start = index * EXTENT, page = start + (2 + rand_r(seed) % 255 * 2 + mine) * PAGE;
	bool zaps = rand_r(seed) % 4 == 0;

	meet();
	if (zaps)
		must(!madvise(memory + page, PAGE, MADV_DONTNEED));
	__atomic_add_fetch((long *)(memory + start), 1, __ATOMIC_RELAXED);
	__atomic_add_fetch(&visits[index], 1, __ATOMIC_RELAXED);
	if (zaps) {
		count_check(!count_nonzero(memory + page, PAGE));
		fill_regular(memory, page, page + PAGE);
	}

	/* Often enough for a promotion, which puts the pages in swap back in a record. */
	for (size_t i = rand_r(seed) % 2 ? 2 + mine : PAGES; i < PAGES; i += 6)
		count_check(!count_irregular(memory, start + i * PAGE, start + i * PAGE + 64));
	count_check(!count_irregular(memory, page, page + PAGE));
}

void *sweeper(void *arg)
{
	size_t mine = (uintptr_t)arg;
	unsigned int seed = mine;

	for (int step = 0;; step++) {
		int index = step % EXTENTS;

		if (!mine)
			going = running();
		pthread_barrier_wait(&together);
		if (!going)
			return NULL;

		visit(index, mine, &seed);
		pthread_barrier_wait(&together);
		if (!mine)
			count_check(*(long *)(memory + index * EXTENT) == visits[index]);
	}
}
