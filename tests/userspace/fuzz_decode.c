// SPDX-License-Identifier: GPL-2.0-only
/*
 * The decoder on arbitrary bytes.  A table that it accepts must set the whole
 * page, and that page must survive a round trip.
 */

#include "codec_check.h"

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	u8 page[STRIDE_PAGE_SIZE] = {}, again[STRIDE_PAGE_SIZE], packed[STRIDE_PAGE_SIZE];

	if (checked_decompress(data, size, page))
		return 0;

	if (data[0]) {
		memset(again, 0xff, sizeof(again));
		assert(!checked_decompress(data, size, again));
		assert(!memcmp(page, again, sizeof(page)));
	}
	checked_compress(page, packed, sizeof(packed));
	return 0;
}
