// SPDX-License-Identifier: GPL-2.0-only
/*
 * Round trips of pages that the input draws, stroke by stroke.  Used as the
 * page itself, nearly every input would go to LZ4.
 */

#include "codec_check.h"
#include "strokes.h"

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct input in = { data, size };
	unsigned int capacity = take(&in, 2) % STRIDE_PAGE_SIZE;
	u8 packed[STRIDE_PAGE_SIZE];
	u64 page[PAGE_WORDS] = {};
	int len;

	while (in.size)
		draw_stroke(&in, page, PAGE_WORDS);

	len = checked_compress(page, packed, sizeof(packed));

	/* Less room gives no better table.  It can give LZ4 a turn that it would not have had. */
	if (checked_compress(page, packed, capacity) > 0 && packed[0])
		assert(len > 0 && len <= capacity);
	return 0;
}
