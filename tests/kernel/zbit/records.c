// SPDX-License-Identifier: GPL-2.0-only
/* Regular extents: what they cost as records, and how they come back. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>

#include "zbit.h"

#define EXTENTS	24
#define SIZE	(EXTENTS * EXTENT)
#define POOL	"/sys/module/zswap/parameters/max_pool_percent"

static long regular_word(size_t offset)
{
	switch (offset % 64 / sizeof(long)) {
	case 0:
		return offset % (64 << 10) ? 0x17ffffc0000000 : 0x17ffffc0000040;
	case 1:
	case 2:
		return 0xffffea0000000008 + offset / 64 * 64;
	case 6:
		return 0xffffffff;
	default:
		return 0;
	}
}

void fill_regular(char *memory, size_t from, size_t to)
{
	for (size_t offset = from; offset < to; offset += sizeof(long))
		*(long *)(memory + offset) = regular_word(offset);
}

long count_irregular(const char *memory, size_t from, size_t to)
{
	long count = 0;

	for (size_t offset = from; offset < to; offset += sizeof(long))
		count += *(long *)(memory + offset) != regular_word(offset);
	return count;
}

static char *map_evicted(void)
{
	char *memory = map_marked(SIZE);

	fill_regular(memory, 0, SIZE);
	cycle_window();
	return memory;
}

void record(void)
{
	long pool = pool_bytes(), swapped = status_pages("VmSwap"), tables = status_pages("VmPTE");
	char *memory = map_evicted();
	long restored = events("zbit_restored_pages");

	report("extents", EXTENTS);
	report("pool_bytes", pool_bytes() - pool);
	report("swapped_pages", status_pages("VmSwap") - swapped);
	report("table_pages", status_pages("VmPTE") - tables);

	report("wrong_in_one_page", count_irregular(memory, EXTENT + 7 * PAGE, EXTENT + 8 * PAGE));
	report("restored_for_one_page", events("zbit_restored_pages") - restored);

	/* That page goes to swap, and its extent is then in two places. */
	cycle_window();
	report("wrong_words", count_irregular(memory, 0, SIZE));

	cycle_window();
	must(!munmap(memory, SIZE));
	report("pool_bytes_after_munmap", pool_bytes() - pool);
}

/* Reads a word of every fourth page, up through the extents and then down. */
void sweep(void)
{
	char *memory = map_evicted();
	long before = faults(), whole = events("zbit_restored_extents"), wrong = 0;

	for (size_t offset = 0; offset < SIZE; offset += 4 * PAGE)
		wrong += count_irregular(memory, offset, offset + 16);
	cycle_window();
	for (size_t offset = SIZE; offset; offset -= 4 * PAGE)
		wrong += count_irregular(memory, offset - 64, offset);

	report("extents", 2 * EXTENTS);
	report("faults", faults() - before);
	report("restored_extents", events("zbit_restored_extents") - whole);
	report("wrong_words", wrong + count_irregular(memory, 0, SIZE));
}

/* One page of noise spoils an extent, and a full pool takes no record. */
void fallback(void)
{
	char *noisy = map_marked(EXTENT), *regular = map_marked(EXTENT);
	long swapped = status_pages("VmSwap"), wrong = 0;
	unsigned int seed = 1;

	fill_regular(noisy, PAGE, EXTENT);
	for (size_t i = 0; i < PAGE; i++)
		noisy[i] = rand_r(&seed);
	cycle_window();
	report("swapped_for_noise", status_pages("VmSwap") - swapped);

	swapped = events("pswpout");
	set(POOL, "0");
	fill_regular(regular, 0, EXTENT);
	cycle_window();
	set(POOL, "20");
	report("spilled_when_full", events("pswpout") - swapped);

	seed = 1;
	for (size_t i = 0; i < PAGE; i++)
		wrong += noisy[i] != (char)rand_r(&seed);
	report("wrong", wrong + count_irregular(noisy, PAGE, EXTENT) +
			count_irregular(regular, 0, EXTENT));
}
