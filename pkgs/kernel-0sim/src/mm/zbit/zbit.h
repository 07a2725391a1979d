/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _MM_ZBIT_H
#define _MM_ZBIT_H

#include <linux/list.h>
#include <linux/xarray.h>
#include <linux/zbit.h>

#define ZBIT_GFP	(GFP_KERNEL_ACCOUNT | __GFP_NORETRY | __GFP_NOWARN)

/**
 * struct zbit - the resident window and the folds of an address space
 * @window: how many pages may be resident
 * @resident: the sum of nr_pages over the queued extents
 * @nr_extents: the length of @fifo
 * @fifo: the queued extents, oldest first
 * @extents: the same extents, by address >> PMD_SHIFT
 * @nr_evicted: the length of @evicted
 * @evicted: extents that have left @fifo and still have a page table
 * @folds: the folded page tables, by address >> PMD_SHIFT. See fold.c.
 *
 * The xa_lock of @extents protects a queued extent, and all here but @folds.
 * @window, @resident and @nr_extents are also read without it, as hints.
 */
struct zbit {
	unsigned long window;
	unsigned long resident;
	unsigned long nr_extents;
	struct list_head fifo;
	struct xarray extents;
	unsigned int nr_evicted;
	struct list_head evicted;
	struct xarray folds;
};

/**
 * struct zbit_extent - one huge page's worth of addresses with resident pages
 * @node: its place in the FIFO, or among the evicted
 * @index: its address >> PMD_SHIFT
 * @nr_pages: pages faulted in since it was queued, page tables included. An
 *	estimate: vmscan and munmap() take pages away without telling us, and a
 *	folio that is smaller than the extent counts as one page.
 */
struct zbit_extent {
	struct list_head node;
	unsigned long index;
	unsigned int nr_pages;
};

void zbit_free_extents(struct list_head *extents);
void zbit_fold_extents(struct mm_struct *mm, struct list_head *extents);

#endif /* _MM_ZBIT_H */
