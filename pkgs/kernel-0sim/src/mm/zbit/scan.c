// SPDX-License-Identifier: GPL-2.0-only
/*
 * Passes over pages: to find which are zero, and to make them so.
 *
 * A pass over a huge page uses AVX2 where there is some. That saves a vCPU's
 * registers once, which is little beside 2 MiB, but too much for a single page.
 */
#include <linux/highmem.h>
#include <linux/moduleparam.h>

#include <asm/fpu/api.h>

#include "avx2.h"
#include "zbit.h"

static bool use_avx2 __read_mostly = true;
module_param_named(avx2, use_avx2, bool, 0644);

/* Words read for each branch taken, where memchr_inv() takes one per word. */
#define ZBIT_SCAN_BATCH	64

/**
 * zbit_avx2_begin() - take the FPU for one pass over a huge page, if it has AVX2
 *
 * Return: whether it did. If so, preemption is off until zbit_avx2_end().
 */
bool zbit_avx2_begin(void)
{
	if (!READ_ONCE(use_avx2) || !cpu_feature_enabled(X86_FEATURE_AVX2))
		return false;

	/* Nothing that we run looks at MXCSR or at the x87. */
	kernel_fpu_begin_mask(0);
	return true;
}

void zbit_avx2_end(bool began)
{
	if (began)
		kernel_fpu_end();
}

bool zbit_page_is_zero(struct page *page)
{
	const unsigned long *p = page_address(page);
	const unsigned long *end = p + PAGE_SIZE / sizeof(*p);

	for (; p < end; p += ZBIT_SCAN_BATCH) {
		unsigned long bits = 0;
		unsigned int i;

#pragma GCC unroll 64
		for (i = 0; i < ZBIT_SCAN_BATCH; i++)
			bits |= p[i];
		if (bits)
			return false;
	}
	return true;
}

/* Set the bit in @data of each page of a huge page that is not zero. */
void zbit_find_data(struct folio *folio, unsigned long *data)
{
	const unsigned long *p = folio_address(folio);
	bool avx2 = zbit_avx2_begin();
	unsigned int i;

	for (i = 0; i < HPAGE_PMD_NR; i++, p += PAGE_SIZE / sizeof(*p)) {
		if (*p || !(avx2 ? zbit_avx2_page_is_zero(p) :
				   zbit_page_is_zero(folio_page(folio, i))))
			__set_bit(i, data);
	}
	zbit_avx2_end(avx2);
}

/* Clear the pages of a huge page that have their bit set in @which. */
void zbit_clear_pages(struct folio *folio, const unsigned long *which)
{
	void *base = folio_address(folio);
	bool avx2 = zbit_avx2_begin();
	unsigned int i;

	for_each_set_bit(i, which, PTRS_PER_PTE) {
		if (avx2)
			zbit_avx2_clear_page(base + i * PAGE_SIZE);
		else
			clear_page(base + i * PAGE_SIZE);
	}
	zbit_avx2_end(avx2);
}
