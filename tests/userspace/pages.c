// SPDX-License-Identifier: GPL-2.0-only
/*
 * Pages to compress.  The memory maps have the layout and values of Debian's
 * Linux 6.12 on x86-64.
 */

#include "codec_check.h"
#include "harness.h"
#include "pages.h"

struct guest_page {
	u64 flags, next, prev, mapping, index, private, counts, memcg;
};

#define GUEST_PAGES	(STRIDE_PAGE_SIZE / sizeof(struct guest_page))
#define NORMAL_ZONE	0x0017ffffc0000000
#define UNMAPPED_FREE	0x00000000ffffffff
#define PTE_FLAGS	0x8000000000000867

static u64 memmap_address(void)
{
	return 0xffffea0000000000 + (rng() % BIT(24)) * STRIDE_PAGE_SIZE;
}

static u64 heap_address(void)
{
	return 0xffff888000000000 + (rng() % BIT(34)) * 64;
}

static void zeros(u64 *words)
{
}

static void memmap_idle(u64 *words)
{
	struct guest_page *page = (void *)words;
	u64 lru = memmap_address() + 8;
	unsigned int i;

	for (i = 0; i < GUEST_PAGES; i++, lru += sizeof(*page))
		page[i] = (struct guest_page){ NORMAL_ZONE, lru, lru, .counts = UNMAPPED_FREE };
}

static void memmap_buddy_head(u64 *words)
{
	struct guest_page *page = (void *)words;

	memmap_idle(words);
	page->next += 0x10000;
	page->prev -= 0x10000;
	page->private = 10;
	page->counts = 0xf0000000;
}

static void memmap_huge_tails(u64 *words)
{
	struct guest_page *page = (void *)words;
	u64 head = memmap_address();
	unsigned int i;

	memmap_idle(words);
	for (i = 0; i < GUEST_PAGES; i++) {
		page[i].next = head | 1;
		page[i].mapping = 0xdead000000000400;
	}
}

static void memmap_anon(u64 *words)
{
	struct guest_page *page = (void *)words;
	u64 anon_vma = heap_address(), memcg = heap_address(), index = rng() % BIT(35);
	unsigned int i;

	memmap_idle(words);
	for (i = 0; i < GUEST_PAGES; i++) {
		page[i].flags |= 0x20020828;
		page[i].next -= sizeof(*page);
		page[i].prev += sizeof(*page);
		page[i].mapping = anon_vma | 1;
		page[i].index = index + i;
		page[i].counts = BIT(32);
		page[i].memcg = memcg;
	}
}

static void memmap_anon_scattered(u64 *words)
{
	struct guest_page *page = (void *)words;
	unsigned int i;

	memmap_anon(words);
	for (i = 0; i < GUEST_PAGES; i++) {
		page[i].next = memmap_address() + 8;
		page[i].prev = memmap_address() + 8;
		page[i].index += rng_below(BIT(20));
	}
}

static void ptes_in_runs(u64 *words, unsigned int run)
{
	unsigned int i;
	u64 pfn = 0;

	for (i = 0; i < PAGE_WORDS; i++) {
		pfn = i % run ? pfn + 1 : rng() % BIT(26);
		words[i] = pfn << 12 | PTE_FLAGS;
	}
}

static void ptes_sequential(u64 *words)
{
	ptes_in_runs(words, PAGE_WORDS);
}

static void ptes_runs_of_32(u64 *words)
{
	ptes_in_runs(words, 32);
}

static void ptes_scattered(u64 *words)
{
	ptes_in_runs(words, 1);
}

static void header_80_bytes(u64 *words)
{
	rng_fill((u8 *)&words[rng_below(PAGE_WORDS - 9)], 80);
}

static void one_byte(u64 *words)
{
	((u8 *)words)[rng_below(STRIDE_PAGE_SIZE)] = 1 + rng_below(255);
}

static void text(u64 *words)
{
	static const char line[] = "a line whose length is no multiple of eight\n\n";
	unsigned int i, start = rng_below(sizeof(line));

	for (i = 0; i < STRIDE_PAGE_SIZE; i++)
		((char *)words)[i] = line[(start + i) % sizeof(line)];
}

static void random_prefix(u64 *words)
{
	rng_fill((u8 *)words, rng_below(STRIDE_PAGE_SIZE + 1));
}

static void barely_compressible(u64 *words)
{
	rng_fill((u8 *)words, STRIDE_PAGE_SIZE - rng_below(64));
}

/* A number of any width and shift, often at the edge of its width. */
static u64 awkward_number(void)
{
	u64 x = rng_below(2) ? BIT(rng_below(64)) + rng_below(3) - 1 : rng() >> rng_below(64);

	x <<= 8 * rng_below(5);
	return rng_below(2) ? x : -x;
}

static void progressions(u64 *words)
{
	unsigned int stride = BIT(rng_below(4)), longest = BIT(rng_below(10));
	unsigned int col, i, count;

	for (col = 0; col < stride; col++) {
		u64 value = 0, step = 0;

		for (i = col; i < PAGE_WORDS;) {
			unsigned int kind = rng_below(5);

			if (kind == 0)
				value += awkward_number();
			if (kind == 1)
				step = awkward_number();
			count = 1 + rng_below(longest);
			for (; count && i < PAGE_WORDS; count--, i += stride) {
				value = kind == 2 && i ? words[i - 1] : value + step;
				words[i] = kind == 3 ? 0 : value;
			}
		}
	}
}

const struct page_family page_families[] = {
	{ "zeros",			zeros,			2 },
	{ "memmap, idle",		memmap_idle,		24 },
	{ "memmap, buddy head",		memmap_buddy_head,	40 },
	{ "memmap, huge page tails",	memmap_huge_tails,	40 },
	{ "memmap, anonymous",		memmap_anon,		56 },
	{ "memmap, scattered",		memmap_anon_scattered,	1024 },
	{ "PTEs, sequential",		ptes_sequential,	16 },
	{ "PTEs, runs of 32",		ptes_runs_of_32,	144 },
	{ "PTEs, scattered",		ptes_scattered,		2600 },
	{ "80-byte header",		header_80_bytes,	104 },
	{ "one byte",			one_byte,		16 },
	{ "text",			text,			80 },
	{ "random prefix",		random_prefix },
	{ "barely compressible",	barely_compressible },
	{ "progressions",		progressions },
};

const size_t nr_page_families = ARRAY_SIZE(page_families);
