// SPDX-License-Identifier: GPL-2.0-only
/*
 * Dropping zero folios during reclaim.
 *
 * A scan proves nothing while anybody can still write to the folio. So it is
 * first frozen the way migration freezes it: its mappings become migration
 * entries, which invalidates secondary MMUs and flushes the TLBs, and any other
 * reference rules it out. If it then scans as zero the entries are cleared, and
 * if not they are restored. No spinlock is held during the scan, and a fault in
 * the meantime sleeps on the folio lock.
 *
 * A huge page that holds some data is split, because zswap takes only small
 * folios. The split freezes it again, and drops its zero pages when it remaps.
 */
#include <linux/rmap.h>
#include <linux/swap.h>
#include <linux/swapops.h>
#include <linux/vmstat.h>

#include <asm/pgalloc.h>

#include <trace/events/zbit.h>

#include "zbit.h"

static bool zbit_folio_is_zero(struct folio *folio)
{
	long i;

	for (i = 0; i < folio_nr_pages(folio); i++) {
		if (!zbit_page_is_zero(folio_page(folio, i)))
			return false;
	}
	return true;
}

static bool zbit_check_vma(struct folio *folio, struct vm_area_struct *vma,
			   unsigned long addr, void *arg)
{
	bool *is_zbit = arg;

	/* Neighbouring VMAs and forked children share the anon_vma. */
	*is_zbit = vma_is_zbit(vma);
	return !*is_zbit;
}

static bool folio_is_zbit(struct folio *folio)
{
	bool is_zbit = false;
	struct rmap_walk_control rwc = {
		.rmap_one = zbit_check_vma,
		.anon_lock = folio_lock_anon_vma_read,
		.arg = &is_zbit,
	};

	rmap_walk(folio, &rwc);
	return is_zbit;
}

/* Clear the migration entry of a huge page. */
void zbit_clear_pmd(struct mm_struct *mm, pmd_t *pmd)
{
	lockdep_assert_held(pmd_lockptr(mm, pmd));

	pmd_clear(pmd);
	pte_free(mm, pgtable_trans_huge_withdraw(mm, pmd));
	mm_dec_nr_ptes(mm);
}

void zbit_count_dropped(struct mm_struct *mm, unsigned long addr, long nr_pages)
{
	update_hiwater_rss(mm);
	add_mm_counter(mm, MM_ANONPAGES, -nr_pages);
	count_vm_events(ZBIT_ZERO_PAGES, nr_pages);
	trace_zbit_drop(mm, addr, nr_pages);
}

/* The entry is not present, so neither a TLB nor a secondary MMU knows it. */
static void zbit_clear_entry(struct page_vma_mapped_walk *pvmw)
{
	struct mm_struct *mm = pvmw->vma->vm_mm;

	lockdep_assert_held(pvmw->ptl);

	if (pvmw->pte)
		pte_clear(mm, pvmw->address, pvmw->pte);
	else
		zbit_clear_pmd(mm, pvmw->pmd);
	zbit_count_dropped(mm, pvmw->address, pvmw->pte ? 1 : HPAGE_PMD_NR);
}

static bool zbit_clear_vma(struct folio *folio, struct vm_area_struct *vma,
			   unsigned long addr, void *arg)
{
	DEFINE_FOLIO_VMA_WALK(pvmw, folio, vma, addr,
			      PVMW_SYNC | PVMW_MIGRATION);
	bool *cleared_all = arg;

	while (page_vma_mapped_walk(&pvmw)) {
		if (vma_is_zbit(vma))
			zbit_clear_entry(&pvmw);
		else
			*cleared_all = false;
	}
	return true;
}

/* Clear the migration entries of @folio. Those outside zbit memory remain. */
static bool zbit_clear_entries(struct folio *folio)
{
	bool cleared_all = true;
	struct rmap_walk_control rwc = {
		.rmap_one = zbit_clear_vma,
		.arg = &cleared_all,
	};

	rmap_walk(folio, &rwc);
	return cleared_all;
}

/**
 * zbit_freeze() - turn the mappings of a folio into migration entries
 * @folio: a folio that is isolated and locked, and whose anon_vma stays alive
 *
 * Whatever the result, the caller must clear or restore the entries.
 *
 * Return: whether nobody can write to @folio any more.
 */
bool zbit_freeze(struct folio *folio)
{
	VM_WARN_ON_ONCE_FOLIO(!folio_test_locked(folio) || folio_test_lru(folio), folio);

	/* No TTU_BATCH_FLUSH: stale TLB entries must be gone before the scan. */
	try_to_migrate(folio, TTU_SYNC);

	/* The full count: folio_maybe_dma_pinned() does not see FOLL_GET. */
	if (folio_mapped(folio) || folio_ref_count(folio) != 1)
		return false;

	/* Pairs with folio_put() by whoever wrote through a reference last. */
	smp_rmb();
	return true;
}

static void zbit_unmap_if_zero(struct folio *folio)
{
	/* Once the folio is unmapped, nothing else keeps this alive. */
	struct anon_vma *anon_vma = folio_get_anon_vma(folio);

	if (!anon_vma)
		return;

	if (!zbit_freeze(folio) || !zbit_folio_is_zero(folio) ||
	    !zbit_clear_entries(folio))
		remove_migration_ptes(folio, folio, 0);

	put_anon_vma(anon_vma);
}

/**
 * zbit_drop_split_page() - drop a page of a just-split folio if it is zero
 * @pvmw: a walk that has locked the page's migration entry in zbit memory
 * @page: the page, locked and still frozen by the split
 *
 * Return: true if the entry was cleared, false if it has to be restored.
 */
bool zbit_drop_split_page(struct page_vma_mapped_walk *pvmw, struct page *page)
{
	VM_WARN_ON_ONCE_PAGE(!PageLocked(page), page);

	if (!zbit_page_is_zero(page))
		return false;

	zbit_clear_entry(pvmw);
	return true;
}

/**
 * __zbit_reclaim_folio() - reclaim a folio without swap, as far as possible
 * @folio: a folio that is isolated and locked, and not under writeback
 * @list: the rest of the folios being reclaimed
 *
 * Return: what the caller has to do with @folio.
 */
enum zbit_verdict __zbit_reclaim_folio(struct folio *folio,
				       struct list_head *list)
{
	bool large = folio_test_large(folio);

	VM_WARN_ON_ONCE_FOLIO(!folio_test_locked(folio) || folio_test_lru(folio), folio);

	if (!folio_test_anon(folio) || !folio_test_swapbacked(folio) ||
	    folio_test_ksm(folio))
		return ZBIT_SWAP;

	if (folio_mapped(folio)) {
		/* Racy, so only a hint: it spares most data the rmap walks. */
		bool maybe_zero = data_race(zbit_page_is_zero(&folio->page));

		if ((!large && !maybe_zero) || !folio_is_zbit(folio))
			return ZBIT_SWAP;
		if (folio_test_swapcache(folio) && !folio_free_swap(folio))
			return ZBIT_SWAP;
		if (maybe_zero)
			zbit_unmap_if_zero(folio);
	} else if (folio_test_swapcache(folio)) {
		return ZBIT_SWAP;
	}

	/*
	 * Neither a page table nor a swap entry leads here any more. This is
	 * also where the pages end up that a split has dropped.
	 */
	if (!folio_mapped(folio))
		return folio_ref_freeze(folio, 1) ? ZBIT_DROPPED : ZBIT_BUSY;

	if (!large)
		return ZBIT_SWAP;
	if (split_folio_to_list(folio, list))
		return ZBIT_BUSY;

	count_vm_event(ZBIT_SPLIT_FOLIOS);
	return ZBIT_SPLIT;
}
