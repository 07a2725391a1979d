// SPDX-License-Identifier: GPL-2.0-only
/*
 * Properties of the stride codec.  checked_compress() adds the round trip and
 * the bounds of every buffer to what each case asserts.
 */

#include "codec_check.h"
#include "harness.h"
#include "pages.h"

u64 rng_state;

static u64 page[PAGE_WORDS], back[PAGE_WORDS];
static u8 packed[2 * STRIDE_PAGE_SIZE];

static int compress_page(void)
{
	return checked_compress(page, packed, sizeof(packed));
}

static void check_pages(unsigned int per_family,
			void (*check)(const struct page_family *family, int len))
{
	unsigned int f, i;

	for (f = 0; f < nr_page_families; f++) {
		fprintf(stderr, "%s\n", page_families[f].name);
		for (i = 0; i < per_family; i++) {
			memset(page, 0, sizeof(page));
			page_families[f].fill(page);
			check(&page_families[f], compress_page());
		}
	}
}

static void check_ceiling(const struct page_family *family, int len)
{
	if (family->ceiling && (len < 0 || len > family->ceiling)) {
		fprintf(stderr, "%d bytes, with a ceiling of %d\n", len, family->ceiling);
		abort();
	}
}

static void test_sizes(void)
{
	check_pages(500, check_ceiling);
}

static void check_disturbed(const struct page_family *family, int len)
{
	unsigned int i;

	for (i = 0; i < 8; i++) {
		((u8 *)page)[rng_below(sizeof(page))] ^= BIT(rng_below(8));
		assert(compress_page() > 0 || !family->ceiling);
	}
}

/* One wrong bit must end a run wherever it falls. */
static void test_disturbed(void)
{
	check_pages(100, check_disturbed);
}

static void test_run_lengths(void)
{
	unsigned int run, i;

	for (run = 0; run < PAGE_WORDS; run++) {
		for (i = 0; i < PAGE_WORDS; i++)
			page[i] = i < run ? 1000 + 3 * i : 7;
		assert(compress_page() <= 20);

		memset(page, 0, run * sizeof(*page));
		assert(compress_page() <= 20);
	}
}

static void check_capacities(const struct page_family *family, int len)
{
	bool table = len > 0 && packed[0];
	int capacity;

	for (capacity = 0; capacity <= STRIDE_PAGE_SIZE; capacity++) {
		int got = checked_compress(page, packed, capacity);

		/* LZ4 may fit where a small table does not, and wants room to spare. */
		if (capacity < len)
			assert(got == -ENOSPC || (table && !packed[0]));
		else if (table || capacity >= len + 32)
			assert(got == len);
	}
}

static void test_capacities(void)
{
	check_pages(1, check_capacities);
}

static void test_incompressible(void)
{
	rng_fill((u8 *)page, sizeof(page));
	assert(checked_compress(page, packed, STRIDE_PAGE_SIZE) == -ENOSPC);
	assert(compress_page() == -ENOSPC);
}

static void check_lengths(const struct page_family *family, int len)
{
	int i;

	for (i = 0; len > 0 && i < len + 4; i++)
		assert(checked_decompress(packed, i, back) == (i == len ? 0 : -EINVAL));
}

static void test_wrong_length(void)
{
	check_pages(4, check_lengths);
}

static unsigned int nr_refused;

static void check_corrupted(const struct page_family *family, int len)
{
	unsigned int i;

	for (i = 0; len > 0 && i < 200; i++) {
		u8 *byte = &packed[rng_below(len)], was = *byte;

		*byte = rng();
		nr_refused += !!checked_decompress(packed, len, back);
		*byte = was;
	}
}

/* With no checksum, some damage gives another valid page.  None may be unsafe. */
static void test_corrupted(void)
{
	check_pages(10, check_corrupted);
	assert(nr_refused > 5000);
}

#define decode(...) ({							\
	static const u8 bytes[] = { __VA_ARGS__ };			\
	checked_decompress(bytes, sizeof(bytes), back);			\
})

static void test_malformed(void)
{
	assert(decode(2, 0x00) == -EINVAL);			/* no such stride */
	assert(decode(1, 0x02) == -EINVAL);			/* no such column */
	assert(decode(8, 0x01, 0x60) == -EINVAL);		/* no such run */
	assert(decode(8, 0x01, 0x40) == -EINVAL);		/* nothing to the left */
	assert(decode(8, 0x01, 0x1f, 34) == -EINVAL);		/* 65 rows */
	assert(decode(8, 0x01, 0x1f, 32) == -EINVAL);		/* 63 rows */
	assert(decode(8, 0x01, 0x1f, 33) == 0);
	assert(decode(0, 0x10, 'x') == -EINVAL);		/* LZ4, of one byte */
}

/* The example in docs/compression.md. */
static void test_format(void)
{
	static const u8 expected[] = {
		0x08, 0x47,
		0xbb, 0xc0, 0xff, 0xff, 0x17,
		0x85, 0x08, 0x00, 0x00, 0x04, 0x00, 0xea, 0xe0, 0x40,
		0x40,
		0xa4, 0xff, 0xff, 0xff, 0xff, 0x00,
	};
	unsigned int row;

	for (row = 0; row < PAGE_WORDS / 8; row++) {
		page[8 * row] = 0x0017ffffc0000000;
		page[8 * row + 1] = 0xffffea0004000008 + 64 * row;
		page[8 * row + 2] = page[8 * row + 1];
		page[8 * row + 6] = 0xffffffff;
	}
	assert(compress_page() == sizeof(expected));
	assert(!memcmp(packed, expected, sizeof(expected)));
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "sizes",		test_sizes },
		{ "disturbed",		test_disturbed },
		{ "run_lengths",	test_run_lengths },
		{ "capacities",		test_capacities },
		{ "incompressible",	test_incompressible },
		{ "wrong_length",	test_wrong_length },
		{ "corrupted",		test_corrupted },
		{ "malformed",		test_malformed },
		{ "format",		test_format },
	};

	return run_case(argc, argv, cases, ARRAY_SIZE(cases));
}
