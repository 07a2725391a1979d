// SPDX-License-Identifier: GPL-2.0-only
/* The parts that only make eviction cheaper, in time or in memory. */
#define _GNU_SOURCE
#include <sys/mman.h>

#include "zbit.h"

#define PAGES	(EXTENT / PAGE)

/* Extents with one page of data, a few, every other one, and all. */
void sieve(void)
{
	static const size_t gaps[] = { PAGES, 73, 2, 1 };
	char *memory = map_marked(4 * EXTENT), *zeros = map_marked(2 * WINDOW);
	long swapped = status_pages("VmSwap"), split = events("zbit_split_folios");
	long pages = 0, wrong = 0;

	for (size_t page = 0; page < 4 * PAGES; page++) {
		if (page % PAGES % gaps[page / PAGES] == 0)
			((long *)(memory + page * PAGE))[page % 512] = ++pages;
	}
	for (size_t offset = 0; offset < 2 * WINDOW; offset += EXTENT)
		__atomic_store_n(zeros + offset, 0, __ATOMIC_RELAXED);
	report("data_pages", pages);
	report("swapped_pages", status_pages("VmSwap") - swapped);
	report("split_folios", events("zbit_split_folios") - split);

	pages = 0;
	for (size_t page = 0; page < 4 * PAGES; page++) {
		if (page % PAGES % gaps[page / PAGES] == 0)
			wrong += ((long *)(memory + page * PAGE))[page % 512] != ++pages;
	}
	report("wrong_words", wrong);
	report("nonzero_words", count_nonzero(memory, 4 * EXTENT));
}

/* Each extent is read before it is dirtied, in another place than the last. */
void recycle(void)
{
	long recycled = events("zbit_recycled_folios"), nonzero = 0;
	char *memory = map_marked(48 * EXTENT);

	for (size_t i = 0; i < 48; i++) {
		char *extent = memory + i * EXTENT;

		nonzero += count_nonzero(extent, EXTENT);
		extent[0] = 1;
		extent[i * 40009] = 1;
		extent[EXTENT - 1] = 1;
	}
	report("nonzero_words", nonzero);
	report("recycled_folios", events("zbit_recycled_folios") - recycled);
}

/* Writes a zero to some pages of an extent. Returns whether it was promoted. */
static long write_zeros(char *extent, size_t first, size_t step)
{
	long promoted = events("zbit_promoted_extents");

	for (size_t page = first; page < PAGES; page += step)
		__atomic_store_n(extent + page * PAGE + 8, 0, __ATOMIC_RELAXED);
	return events("zbit_promoted_extents") - promoted;
}

void promote(void)
{
	char *rewritten = map_marked(3 * EXTENT), *peeked = rewritten + EXTENT;
	char *dense = peeked + EXTENT;
	long before;

	rewritten[EXTENT - PAGE] = 1;
	peeked[0] = 1;
	for (size_t page = PAGES / 2; page < PAGES; page++)
		dense[page * PAGE] = 1;
	cycle_window();

	before = faults();
	report("promoted_by_rewriting", write_zeros(rewritten, 0, 1));
	report("faults_to_rewrite", faults() - before);
	report("promoted_by_peeking", write_zeros(peeked, 0, 32));
	report("promoted_though_dense", write_zeros(dense, 0, 4));
	report("nonzero_words", count_nonzero(rewritten, 3 * EXTENT));
}

/* What zswap and the swap cache keep for a page, beside its contents. */
void metadata(void)
{
	size_t size = 64 * MIB;
	char *memory = map_marked(size);
	long zswap = pool_bytes();
	long shadows = events("workingset_nodes");

	/* zswap takes only small pages, and the control has nobody to split a huge one. */
	for (size_t offset = 0; offset < size; offset += EXTENT) {
		memory[offset] = 1;
		must(!madvise(memory + offset + PAGE, PAGE, MADV_DONTNEED));
		must(!madvise(memory + offset, PAGE, MADV_COLD));
		for (size_t page = 0; page < PAGES; page++)
			memory[offset + page * PAGE] = 1;
	}
	must(!madvise(memory, size, MADV_PAGEOUT));

	set("/proc/sys/vm/stat_refresh", "1");
	report("pages", size / PAGE);
	report("zswap_bytes", pool_bytes() - zswap);
	report("shadow_nodes", events("workingset_nodes") - shadows);
}
