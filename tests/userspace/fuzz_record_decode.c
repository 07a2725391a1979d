// SPDX-License-Identifier: GPL-2.0-only
/* Any bytes as a record. The first two say which pages are wanted. */

#include "record_check.h"

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	if (size > 2)
		checked_decode(data + 2, size - 2, data[0] * 2 - (data[0] > 0), 1 + data[1] % 3);
	return 0;
}
