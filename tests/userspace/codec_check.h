/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef CODEC_CHECK_H
#define CODEC_CHECK_H

#include "stride_codec.h"

#define PAGE_WORDS	(STRIDE_PAGE_SIZE / 8)

int checked_compress(const void *page, u8 *dst, unsigned int capacity);
int checked_decompress(const u8 *src, unsigned int len, void *page);

#endif /* CODEC_CHECK_H */
