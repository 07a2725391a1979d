// SPDX-License-Identifier: GPL-2.0-only
/* Tiny objects in ztier, most of which are freed again. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "zbit.h"

#define WORDS	10

static long word(size_t page, int index)
{
	uint64_t x = (page * WORDS + index + 1) * 0x9e3779b97f4a7c15;

	return (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
}

/* Leaves every tenth page in zswap. */
void thin_out(char *memory, size_t pages)
{
	for (size_t page = 0; page < pages; page++) {
		for (int i = 0; i < WORDS; i++)
			((long *)(memory + page * PAGE))[i] = word(page, i);
	}
	must(!madvise(memory, pages * PAGE, MADV_PAGEOUT));
	for (size_t page = 0; page < pages; page += 10)
		must(!madvise(memory + (page + 1) * PAGE, 9 * PAGE, MADV_DONTNEED));
}

long count_wrong_after_thinning(const char *memory, size_t pages)
{
	long wrong = 0;

	for (size_t page = 0; page < pages; page += 10) {
		for (int i = 0; i < WORDS; i++)
			wrong += ((long *)(memory + page * PAGE))[i] != word(page, i);
	}
	return wrong;
}

/* As a shortage of memory would. */
void run_shrinkers(void)
{
	/* The first write is logged, and the second keeps later ones quiet. */
	set("/proc/sys/vm/drop_caches", "2");
	set("/proc/sys/vm/drop_caches", "4");
}

/* The control runs no shrinker. */
void compaction(void)
{
	const size_t pages = 10000;
	char *memory = map_plain(pages * PAGE);
	long pool = pool_bytes();

	thin_out(memory, pages);
	if (opted_in()) {
		run_shrinkers();
		/* They leave the pass to a worker. */
		sleep(2);
	}
	report("bytes_a_page", (pool_bytes() - pool) / (pages / 10));
	report("wrong_words", count_wrong_after_thinning(memory, pages));
}
