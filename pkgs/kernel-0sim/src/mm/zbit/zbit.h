/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _MM_ZBIT_H
#define _MM_ZBIT_H

#include <linux/list.h>
#include <linux/mutex.h>
#include <linux/refcount.h>
#include <linux/swap.h>
#include <linux/swapops.h>
#include <linux/xarray.h>
#include <linux/zbit.h>

#define ZBIT_GFP	(GFP_KERNEL_ACCOUNT | __GFP_NORETRY | __GFP_NOWARN)

/* How many sweeps are followed at once. */
#define ZBIT_SWEEPS	8

/* Stands for a fold with no swap entries, whose table had only markers. */
#define ZBIT_BARE_FOLD	xa_mk_value(0)

/* Stands for an extent that has yet to come from the supplier. See import.c. */
#define ZBIT_AWAITED_FOLD	xa_mk_value(1)

struct record_workspace;
struct zbit_file;

/**
 * struct zbit - what zbit keeps for an address space
 * @window: how many pages may be resident
 * @resident: the sum of zbit_charge() over the queued extents
 * @nr_extents: the length of @fifo
 * @fifo: the queued extents, oldest first
 * @extents: the same extents, by address >> PMD_SHIFT
 * @nr_evicted: the length of @evicted
 * @evicted: extents that have left @fifo and still have a page table
 * @folds: the folded page tables, by address >> PMD_SHIFT. See fold.c.
 * @records: the records, by address >> PMD_SHIFT. See record.c.
 * @record_bytes: the memory that those take
 * @workspace: for the next task that encodes one, or NULL
 * @sweeps: where each sweep has last been, as address >> PMD_SHIFT. See restore.c.
 * @last_sweep: which of them is the newest
 * @supplier: set at most once, before any extent is awaited. See file.c.
 * @import_lock: held while one is asked for and put in place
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
	struct xarray records;
	atomic_long_t record_bytes;
	struct record_workspace *workspace;
	unsigned long sweeps[ZBIT_SWEEPS];
	unsigned int last_sweep;
	struct zbit_file *supplier;
	struct mutex import_lock;
	unsigned long to_promote;
	spinlock_t spares_lock;
	unsigned int nr_spares;
	struct list_head spares;
};

/**
 * struct zbit_extent - one huge page's worth of addresses with resident pages
 * @node: its place in the FIFO, or among the evicted
 * @index: its address >> PMD_SHIFT
 * @nr_pages: how many pages have been faulted in since it was queued. An
 *	estimate: vmscan and munmap() take pages away without telling us, and a
 *	folio that is smaller than the extent counts as one page.
 * @nr_fills: how many of those faults filled a hole or a marker with a small page
 */
struct zbit_extent {
	struct list_head node;
	unsigned long index;
	unsigned int nr_pages;
	unsigned int nr_fills;
};

/**
 * struct zbit_record - the contents of an extent, as they were when it was evicted
 * @ref: one for zbit->records, and one for each task that is decoding it
 * @len: the length of @bytes
 * @pages: the pages that are still to be had from here, and never none
 * @bytes: see record_codec.c
 */
struct zbit_record {
	refcount_t ref;
	unsigned int len;
	DECLARE_BITMAP(pages, PTRS_PER_PTE);
	u8 bytes[] __counted_by(len);
};

static inline bool pte_is_recorded(pte_t pte)
{
	return is_swap_pte(pte) && is_zbit_entry(pte_to_swp_entry(pte));
}

static inline bool pte_is_swapped(pte_t pte)
{
	return is_swap_pte(pte) && !non_swap_entry(pte_to_swp_entry(pte));
}

/* Put markers in a table that nobody else can see yet. */
static inline void zbit_set_markers(pte_t *table, const unsigned long *pages)
{
	pte_t marker = pte_swp_mksoft_dirty(make_pte_marker(PTE_MARKER_ZBIT));
	unsigned int from, to;

	for_each_set_bitrange(from, to, pages, PTRS_PER_PTE) {
		while (from < to)
			set_pte(table + from++, marker);
	}
}

/* drop.c */
bool zbit_freeze(struct folio *folio);
void zbit_clear_pmd(struct mm_struct *mm, pmd_t *pmd);
void zbit_count_dropped(struct mm_struct *mm, unsigned long addr, long nr_pages);

/* evict.c */
extern bool zbit_batch_flush;
void zbit_free_extents(struct list_head *extents);
unsigned int zbit_count_fill(struct zbit *zbit, unsigned long index);

/* export.c */
int zbit_export(struct mm_struct *mm, struct zbit_transfer *t);

/* file.c */
void zbit_hang_up(struct zbit_file *f);
struct zbit_piece *zbit_ask_supplier(struct zbit *zbit, unsigned long addr);
struct vm_area_struct *zbit_vma_of_range(struct mm_struct *mm, unsigned long addr,
					 unsigned long end);

/* fold.c */
void zbit_fold_extents(struct mm_struct *mm, struct list_head *extents);

/* import.c */
int zbit_attach(struct mm_struct *mm, unsigned long addr, unsigned long end);
int zbit_check_piece(const struct zbit_piece *piece, size_t len);
int zbit_import_extent(struct vm_area_struct *vma, unsigned long addr);

/* record.c */
struct zbit_record *zbit_alloc_record(const u8 *bytes, unsigned int len,
				      const unsigned long *pages);
struct zbit_record *zbit_make_record(struct zbit *zbit, struct folio *folio,
				     const unsigned long *data);
void zbit_count_record(struct zbit *zbit, const struct zbit_record *record);
bool zbit_add_record(struct zbit *zbit, unsigned long addr, struct folio *folio,
		     const unsigned long *data);
struct zbit_record *zbit_get_record(struct zbit *zbit, unsigned long addr,
				    unsigned long *pages);
void zbit_put_record(struct zbit_record *record);
int zbit_decode(const u8 *bytes, unsigned int len, u64 *const *pages,
		unsigned int first, unsigned int nr);

/* restore.c */
u64 *zbit_new_page(struct vm_area_struct *vma, unsigned long addr);
void zbit_map_page(struct vm_area_struct *vma, unsigned long addr, pte_t *ptep, u64 *page);
void zbit_free_pages(u64 **pages, unsigned int nr);
int zbit_restore_pages(struct vm_area_struct *vma, pmd_t *pmd, unsigned long addr,
		       unsigned int nr);
void zbit_start_sweep(struct zbit *zbit, unsigned long addr);

/* scan.c */
bool zbit_avx2_begin(void);
void zbit_avx2_end(bool began);
bool zbit_page_is_zero(struct page *page);
void zbit_find_data(struct folio *folio, unsigned long *data);
void zbit_clear_pages(struct folio *folio, const unsigned long *which);

/* sieve.c */
void zbit_sieve_folio(struct vm_area_struct *vma, pmd_t *pmd, unsigned long addr,
		      struct folio *folio, struct list_head *list);

/* spare.c */
void zbit_put_spare(struct mm_struct *mm, struct folio *folio,
		    const unsigned long *data);
void zbit_free_spares(struct zbit *zbit);

#endif /* _MM_ZBIT_H */
