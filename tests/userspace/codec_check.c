// SPDX-License-Identifier: GPL-2.0-only
/*
 * Calls into the codec that assert its contract.  They pass it misaligned heap
 * buffers that end exactly where they claim to, for the sanitizers to guard.
 */

#include "codec_check.h"

/* liblz4 is not instrumented, so its output is followed by a canary instead. */
#define CANARY		0x5ac3a53c5ac3a53c

static u8 *misaligned_copy(const void *data, size_t len)
{
	u8 *buf = malloc(len + 1);

	return memcpy(buf + 1, data, len);
}

int checked_decompress(const u8 *src, unsigned int len, void *page)
{
	u8 *in = misaligned_copy(src, len);
	u8 *out = misaligned_copy(page, STRIDE_PAGE_SIZE);
	int err = stride_decompress(in, len, out);

	assert(!err || err == -EINVAL);
	memcpy(page, out, STRIDE_PAGE_SIZE);
	free(in - 1);
	free(out - 1);
	return err;
}

/* Whatever this returns in @dst decompresses to @page. */
int checked_compress(const void *page, u8 *dst, unsigned int capacity)
{
	static struct stride_workspace ws;
	u8 *in = misaligned_copy(page, STRIDE_PAGE_SIZE);
	u8 *out = malloc(capacity + 8);
	u8 back[STRIDE_PAGE_SIZE];
	int len;

	put_unaligned_le64(CANARY, out + capacity);
	len = stride_compress(in, out, capacity, &ws);
	assert(get_unaligned_le64(out + capacity) == CANARY);
	assert(!memcmp(in, page, STRIDE_PAGE_SIZE));

	if (len != -ENOSPC) {
		assert(len > 0 && len <= capacity && len < STRIDE_PAGE_SIZE);
		memset(back, 0xee, sizeof(back));
		assert(!checked_decompress(out, len, back));
		assert(!memcmp(back, page, STRIDE_PAGE_SIZE));
		memcpy(dst, out, len);
	}
	free(in - 1);
	free(out);
	return len;
}
