/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The stride-delta page codec.  stride_codec.c describes the format.
 */
#ifndef _CRYPTO_STRIDE_CODEC_H
#define _CRYPTO_STRIDE_CODEC_H

#include <linux/lz4.h>
#include <linux/types.h>

/* The only size of uncompressed data. */
#define STRIDE_PAGE_SIZE	4096

/**
 * struct stride_workspace - scratch memory for one stride_compress() at a time
 * @lz4: LZ4's hash table
 * @trial: the encoding being tried
 *
 * It needs no initialisation, and carries nothing from one call to the next.
 */
struct stride_workspace {
	u64 lz4[LZ4_MEM_COMPRESS / sizeof(u64)];
	u8 trial[STRIDE_PAGE_SIZE];
};

int stride_compress(const u8 *page, u8 *dst, unsigned int capacity,
		    struct stride_workspace *ws);
int stride_decompress(const u8 *src, unsigned int len, u8 *page);

#endif /* _CRYPTO_STRIDE_CODEC_H */
