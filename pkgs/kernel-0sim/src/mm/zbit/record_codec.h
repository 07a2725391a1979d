/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _MM_ZBIT_RECORD_CODEC_H
#define _MM_ZBIT_RECORD_CODEC_H

#include <linux/lz4.h>
#include <linux/types.h>

#define RECORD_PAGE_SIZE	4096
#define RECORD_PAGES		512
/* With its owner's header, the largest record is an allocation of order 3. */
#define RECORD_MAX_SIZE		(8 * RECORD_PAGE_SIZE - 128)
/* The most that a block holds before LZ4, and so the scratch memory of a decoder. */
#define RECORD_BLOCK_SIZE	4096

/**
 * struct record_workspace - the memory of an encoder
 * @lz4: LZ4's hash table
 * @block: the steps of the block that is being written
 * @record: the result
 */
struct record_workspace {
	u64 lz4[LZ4_MEM_COMPRESS / sizeof(u64)];
	u8 block[RECORD_BLOCK_SIZE];
	u8 record[RECORD_MAX_SIZE];
};

unsigned int record_encode(const u64 *extent, const unsigned long *data,
			   struct record_workspace *ws, bool avx2);
int record_decode(const u8 *record, unsigned int len, u64 *const *pages,
		  unsigned int first, unsigned int nr, u8 *scratch, bool avx2);

#endif /* _MM_ZBIT_RECORD_CODEC_H */
