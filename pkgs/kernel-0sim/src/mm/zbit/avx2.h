/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _MM_ZBIT_AVX2_H
#define _MM_ZBIT_AVX2_H

/* A row is 8 words, and these take rows in batches. See avx2.S. */
#define ZBIT_AVX2_ROWS	8

#ifndef __ASSEMBLY__

#include <linux/types.h>

bool zbit_avx2_page_is_zero(const void *page);
void zbit_avx2_clear_page(void *page);
unsigned long zbit_avx2_match(const u64 *rows, unsigned long batches,
			      const u64 *first, const u64 *step);
void zbit_avx2_fill(u64 *rows, unsigned long batches, const u64 *first, const u64 *step);

#endif /* __ASSEMBLY__ */

#endif /* _MM_ZBIT_AVX2_H */
