// SPDX-License-Identifier: GPL-2.0-only
/*
 * Compress each non-zero page of a memory dump, read from standard input,
 * check its round trip, and print the totals beside those of LZ4 alone.
 */

#include <stdio.h>

#include "stride_codec.h"

enum { MEMMAP, OTHER_TABLE, OTHER_LZ4, REFUSED, NR_KINDS };

static const char *const kind_names[] = { "memory map", "other table", "other LZ4", "refused" };

/* On Debian's x86-64 kernel, an unset last_cpupid is 21 ones in page->flags. */
static bool is_memmap(const u8 *page)
{
	unsigned int offset, matches = 0;

	for (offset = 0; offset < STRIDE_PAGE_SIZE; offset += 64) {
		u64 flags = get_unaligned_le64(page + offset);

		matches += FIELD_GET(GENMASK(50, 30), flags) == GENMASK(20, 0) && !(flags >> 63);
	}
	return matches > 60;
}

int main(void)
{
	static u8 zeros[STRIDE_PAGE_SIZE], page[STRIDE_PAGE_SIZE];
	static u8 packed[STRIDE_PAGE_SIZE], back[STRIDE_PAGE_SIZE];
	static u64 pages[NR_KINDS], stride[NR_KINDS], lz4[NR_KINDS];
	static struct stride_workspace ws;
	int kind, len;

	while (fread(page, sizeof(page), 1, stdin)) {
		if (!memcmp(page, zeros, sizeof(page)))
			continue;

		len = stride_compress(page, packed, sizeof(packed), &ws);
		if (len < 0) {
			kind = REFUSED;
			len = sizeof(page);
		} else {
			assert(!stride_decompress(packed, len, back));
			assert(!memcmp(back, page, sizeof(page)));
			kind = is_memmap(page) ? MEMMAP : packed[0] ? OTHER_TABLE : OTHER_LZ4;
		}
		pages[kind]++;
		stride[kind] += len;

		len = LZ4_compress_default(page, packed, sizeof(page), sizeof(packed), ws.lz4);
		lz4[kind] += len ?: sizeof(page);
	}

	printf("%-12s %10s %12s %12s\n", "kind", "pages", "stride", "LZ4");
	for (kind = 0; kind < NR_KINDS; kind++)
		printf("%-12s %10lu %12lu %12lu\n", kind_names[kind],
		       pages[kind], stride[kind], lz4[kind]);
	return 0;
}
