/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _MM_ZBIT_H
#define _MM_ZBIT_H

#include <linux/list.h>
#include <linux/xarray.h>
#include <linux/zbit.h>

#define ZBIT_GFP	(GFP_KERNEL_ACCOUNT | __GFP_NORETRY | __GFP_NOWARN)

/**
 * struct zbit - what zbit keeps for an address space
 * @window: how many pages may be resident
 * @resident: the sum of nr_pages over the queued extents
 * @nr_extents: the length of @fifo
 * @fifo: the queued extents, oldest first
 * @extents: the same extents, by address >> PMD_SHIFT
 * @nr_evicted: the length of @evicted
 * @evicted: extents that have left @fifo and still have a page table
 * @folds: the folded page tables, by address >> PMD_SHIFT. See fold.c.
 * @to_promote: the last address of an extent, or 0. See promote.c.
 * @spares_lock: protects @nr_spares and @spares
 * @nr_spares: the length of @spares
 * @spares: huge pages of zeros. See spare.c.
 *
 * The xa_lock of @extents protects a queued extent, and all here above @folds.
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
	unsigned long to_promote;
	spinlock_t spares_lock;
	unsigned int nr_spares;
	struct list_head spares;
};

/**
 * struct zbit_extent - one huge page's worth of addresses with resident pages
 * @node: its place in the FIFO, or among the evicted
 * @index: its address >> PMD_SHIFT
 * @nr_pages: pages faulted in since it was queued, page tables included. An
 *	estimate: vmscan and munmap() take pages away without telling us, and a
 *	folio that is smaller than the extent counts as one page.
 * @nr_fills: how many of those faults filled a hole with a small page
 */
struct zbit_extent {
	struct list_head node;
	unsigned long index;
	unsigned int nr_pages;
	unsigned int nr_fills;
};

/* drop.c */
bool zbit_page_is_zero(struct page *page);
bool zbit_freeze(struct folio *folio);
void zbit_clear_pmd(struct mm_struct *mm, pmd_t *pmd);
void zbit_count_dropped(struct mm_struct *mm, unsigned long addr, long nr_pages);

/* evict.c */
extern bool zbit_batch_flush;
void zbit_free_extents(struct list_head *extents);
unsigned int zbit_count_fill(struct zbit *zbit, unsigned long index);

/* fold.c */
void zbit_fold_extents(struct mm_struct *mm, struct list_head *extents);

/* sieve.c */
void zbit_sieve_folio(struct vm_area_struct *vma, pmd_t *pmd, unsigned long addr,
		      struct folio *folio, struct list_head *list);

/* spare.c */
void zbit_put_spare(struct mm_struct *mm, struct folio *folio,
		    const unsigned long *data);
void zbit_free_spares(struct zbit *zbit);

#endif /* _MM_ZBIT_H */
