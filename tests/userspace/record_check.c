// SPDX-License-Identifier: GPL-2.0-only
/* What must hold of every call of the record codec. */

#include <sanitizer/asan_interface.h>

#include "record_check.h"

_Alignas(RECORD_PAGE_SIZE) u64 extent[EXTENT_WORDS];

static struct record_workspace plain, vector;
static _Alignas(RECORD_PAGE_SIZE) u64 decoded[2][EXTENT_WORDS];

const u8 *const last_record = plain.record;

static bool has_avx2(void)
{
	return __builtin_cpu_supports("avx2");
}

static int decode_one_way(const u8 *record, unsigned int len, unsigned int first,
			  unsigned int nr, bool second)
{
	u64 *out = decoded[second], **pages = malloc(nr * sizeof(*pages));
	u8 *scratch = malloc(RECORD_BLOCK_SIZE), *copy = memcpy(malloc(len), record, len);
	size_t size = nr * RECORD_PAGE_SIZE, fence = nr < RECORD_PAGES ? RECORD_PAGE_SIZE : 0;
	int err;

	/* A word that is not written then differs between the two ways. */
	memset(out, second ? 0x5a : 0xa5, size);
	for (unsigned int i = 0; i < nr; i++)
		pages[i] = out + i * PAGE_WORDS;

	ASAN_POISON_MEMORY_REGION((u8 *)out + size, fence);
	err = record_decode(copy, len, pages, first, nr, scratch, second && has_avx2());
	ASAN_UNPOISON_MEMORY_REGION((u8 *)out + size, fence);

	free(copy);
	free(scratch);
	free(pages);
	return err;
}

int checked_decode(const u8 *record, unsigned int len, unsigned int first, unsigned int nr)
{
	int err = decode_one_way(record, len, first, nr, false);

	assert(!err || err == -EINVAL);
	assert(decode_one_way(record, len, first, nr, true) == err);
	assert(err || !memcmp(decoded[0], decoded[1], nr * RECORD_PAGE_SIZE));
	return err;
}

static void expect_pages(unsigned int len, unsigned int first, unsigned int nr)
{
	assert(!checked_decode(plain.record, len, first, nr));
	assert(!memcmp(decoded[0], extent + first * PAGE_WORDS, nr * RECORD_PAGE_SIZE));
}

unsigned int checked_encode(unsigned int first, unsigned int nr)
{
	static const u64 zeros[PAGE_WORDS];
	unsigned long data[RECORD_PAGES / 64] = {};
	unsigned int len;

	for (unsigned int page = 0; page < RECORD_PAGES; page++) {
		if (memcmp(extent + page * PAGE_WORDS, zeros, sizeof(zeros)))
			data[page / 64] |= BIT(page % 64);
	}

	len = record_encode(extent, data, &plain, false);
	assert(len <= RECORD_MAX_SIZE);
	assert(record_encode(extent, data, &vector, has_avx2()) == len);
	assert(!memcmp(plain.record, vector.record, len));
	if (len) {
		expect_pages(len, 0, RECORD_PAGES);
		expect_pages(len, first, nr);
	}
	return len;
}
