// SPDX-License-Identifier: GPL-2.0-only
/* Round trips of extents that the input draws, stroke by stroke. */

#include "record_check.h"
#include "strokes.h"

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct input in = { data, size };
	unsigned int first = take(&in, 2) % RECORD_PAGES;
	unsigned int nr = take(&in, 1) % (RECORD_PAGES - first) + 1;

	memset(extent, 0, sizeof(extent));
	while (in.size)
		draw_stroke(&in, extent, EXTENT_WORDS);
	checked_encode(first, nr);
	return 0;
}
