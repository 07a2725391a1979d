// SPDX-License-Identifier: GPL-2.0-only
/* The record codec on the extents that it is meant for, and on those that it is not. */

#include "avx2.h"
#include "harness.h"
#include "record_check.h"

#define ROWS	(EXTENT_WORDS / 8)
#define VMEMMAP	0xffffea0004000000

u64 rng_state;

static unsigned int encode(void)
{
	unsigned int first = rng_below(RECORD_PAGES);

	return checked_encode(first, 1 + rng_below(RECORD_PAGES - first) % 3);
}

/* Free memory, in blocks of 1,024 pages whose heads are linked. */
static void draw_memory_map(void)
{
	for (u64 row = 0; row < ROWS; row++) {
		u64 *page = extent + row * 8, self = VMEMMAP + row * 64 + 8;
		bool head = row % 1024 == 0;

		memset(page, 0, 64);
		page[0] = 0x17ffffc0000000;
		page[1] = head ? self + 1024 * 64 : self;
		page[2] = head ? self - 1024 * 64 : self;
		page[5] = head ? 10 : 0;
		page[6] = head ? 0xf0000000 : 0xffffffff;
	}
}

static void draw_page_tables(void)
{
	for (u64 i = 0; i < EXTENT_WORDS; i++)
		extent[i] = 0x8000000100000067 + i * 4096;
}

static void draw_zeros(void)
{
	memset(extent, 0, sizeof(extent));
}

static void (*const drawings[])(void) = { draw_memory_map, draw_page_tables, draw_zeros };

static void scatter(unsigned int words)
{
	while (words--)
		extent[rng_below(EXTENT_WORDS)] = rng() >> rng_below(64) << rng_below(64);
}

static void test_sizes(void)
{
	unsigned int len;

	for (size_t i = 0; i < ARRAY_SIZE(drawings); i++) {
		drawings[i]();
		len = encode();
		assert(len && len < 128);
	}
	scatter(8);
	len = encode();
	assert(len && len < 160);
}

static void test_disturbed(void)
{
	unsigned int longest = 0;

	for (int i = 0; i < 90; i++) {
		unsigned int len;

		drawings[i % ARRAY_SIZE(drawings)]();
		scatter(rng_below(1 << rng_below(12)));
		for (int holes = rng_below(8); holes; holes--)
			memset(extent + rng_below(RECORD_PAGES) * PAGE_WORDS, 0, RECORD_PAGE_SIZE);
		len = encode();
		assert(len);
		longest = max(longest, len);
	}
	assert(longest > 2 * RECORD_BLOCK_SIZE);
}

static void test_each_page_alone(void)
{
	static _Alignas(32) u64 page[PAGE_WORDS];
	u8 scratch[RECORD_BLOCK_SIZE];
	unsigned int len;

	draw_memory_map();
	scatter(1500);
	len = encode();
	assert(len > 2 * RECORD_BLOCK_SIZE);

	for (unsigned int i = 0; i < RECORD_PAGES; i++) {
		u64 *wanted[RECORD_PAGES] = {};

		wanted[i] = page;
		assert(!record_decode(last_record, len, wanted + i, i, 1, scratch, false));
		assert(!memcmp(page, extent + i * PAGE_WORDS, sizeof(page)));
		memset(page, 0xa5, sizeof(page));
		assert(!record_decode(last_record, len, wanted, 0, RECORD_PAGES, scratch, false));
		assert(!memcmp(page, extent + i * PAGE_WORDS, sizeof(page)));
	}
}

static void test_edges(void)
{
	static const unsigned int words[] = {
		0, 7, 8, PAGE_WORDS - 1, PAGE_WORDS, EXTENT_WORDS - 17, EXTENT_WORDS - 9,
		EXTENT_WORDS - 1,
	};

	for (size_t i = 0; i < ARRAY_SIZE(drawings) * ARRAY_SIZE(words); i++) {
		drawings[i / ARRAY_SIZE(words)]();
		extent[words[i % ARRAY_SIZE(words)]] ^= BIT(63);
		assert(checked_encode(words[i % ARRAY_SIZE(words)] / PAGE_WORDS, 1));
	}
}

static void test_irregular(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(drawings); i++) {
		drawings[i]();
		rng_fill((u8 *)(extent + rng_below(RECORD_PAGES) * PAGE_WORDS), RECORD_PAGE_SIZE);
		assert(!encode());
	}

	/* Every page is within its budget, but together they are too much. */
	draw_zeros();
	for (size_t i = 0; i < EXTENT_WORDS; i += 41)
		extent[i] = rng();
	assert(!encode());
}

static void test_damaged(void)
{
	u8 record[RECORD_MAX_SIZE];
	unsigned int len, refused = 0;

	draw_memory_map();
	scatter(300);
	len = encode();
	for (unsigned int cut = 0; cut < len; cut++)
		assert(checked_decode(last_record, cut, RECORD_PAGES - 1, 1));

	for (int i = 0; i < 2000; i++) {
		memcpy(record, last_record, len);
		record[rng_below(len)] ^= BIT(rng_below(8));
		refused += !!checked_decode(record, len, RECORD_PAGES - 2, 2);
	}
	assert(refused);
}

static void test_zero_pages(void)
{
	for (unsigned int byte = 0; byte < RECORD_PAGE_SIZE; byte++) {
		((u8 *)extent)[byte] = BIT(byte % 8);
		assert(!zbit_avx2_page_is_zero(extent));
		extent[PAGE_WORDS] = 1;
		zbit_avx2_clear_page(extent);
		assert(!((u8 *)extent)[byte] && extent[PAGE_WORDS]);
		assert(zbit_avx2_page_is_zero(extent));
	}
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "sizes",		test_sizes },
		{ "disturbed",		test_disturbed },
		{ "each_page_alone",	test_each_page_alone },
		{ "edges",		test_edges },
		{ "irregular",		test_irregular },
		{ "damaged",		test_damaged },
		{ "zero_pages",		test_zero_pages },
	};

	return run_case(argc, argv, cases, ARRAY_SIZE(cases));
}
