// SPDX-License-Identifier: GPL-2.0-only
/*
 * Folding the page tables of evicted extents.
 *
 * A PTE table costs a 512th of what it maps, even if it is empty. So the table
 * of an extent with nothing resident is freed, and its swap entries, if any,
 * move to a fold: a bitmap of the pages that have one, and the entries, packed.
 * Its markers need no place there, since their record knows which they were.
 *
 * That breaks the rule that an empty PMD entry means an empty extent, and code
 * that relied on it would hand out zeros in place of data. Two invariants keep
 * the code that has to know small:
 *
 * - A fold lies wholly inside one VMA of zbit memory. Whatever splits a VMA,
 *   changes its attributes or moves it, unfolds the range first. The few things
 *   that only other memory goes through, such as fork(), never meet a fold.
 * - The PMD entry of a fold is empty. Whatever fills such an entry in or looks
 *   for swap entries unfolds it first, or refuses zbit memory. Only a zap takes
 *   entries straight out of a fold.
 *
 * Folds are made only under the mmap and VMA write locks, so to a holder of
 * either read lock an extent that has no fold stays so. A fold changes or goes
 * under the xa_lock of zbit->folds, inside which the PMD lock nests.
 */
#include <linux/ksm.h>
#include <linux/mmu_notifier.h>
#include <linux/moduleparam.h>
#include <linux/rmap.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/swap.h>
#include <linux/swapops.h>

#include <asm/pgalloc.h>
#include <asm/tlb.h>

#include <trace/events/zbit.h>

#include "../internal.h"
#include "zbit.h"

static bool fold_tables __read_mostly = true;
module_param(fold_tables, bool, 0644);

/**
 * struct zbit_fold - a PTE table that holds only swap entries
 * @swapped: which of its PTEs hold one
 * @ptes: those PTEs, in order
 */
struct zbit_fold {
	DECLARE_BITMAP(swapped, PTRS_PER_PTE);
	pte_t ptes[];
};

/* kmalloc() would round a larger fold up to the size of the table. */
#define ZBIT_FOLD_MAX	((PAGE_SIZE / 2 - sizeof(struct zbit_fold)) / sizeof(pte_t))

/* What zbit->folds holds, as a fold that can be read. */
static const struct zbit_fold *zbit_read_fold(void *entry)
{
	static const struct zbit_fold empty;

	return xa_is_value(entry) ? &empty : entry;
}

static void zbit_free_fold(void *entry)
{
	if (!xa_is_value(entry))
		kfree(entry);
}

/*
 * Count the swap entries of a table. Fails if it holds anything else but markers
 * and the shared zero page. Otherwise no rmap walk has a reason to change the
 * table, so that it stays as it is for as long as the caller keeps its write locks.
 */
static int zbit_count_swapped(struct mm_struct *mm, pmd_t *pmd,
			      unsigned long addr)
{
	int i, nr_swapped = 0;
	spinlock_t *ptl;
	pte_t *table;

	mmap_assert_write_locked(mm);

	table = pte_offset_map_lock(mm, pmd, addr, &ptl);
	if (!table)
		return -ENOENT;

	for (i = 0; i < PTRS_PER_PTE; i++) {
		pte_t pte = ptep_get(table + i);

		if (pte_none(pte) || pte_is_recorded(pte))
			continue;

		if (pte_is_swapped(pte)) {
			nr_swapped++;
		} else if (!pte_present(pte) || !is_zero_pfn(pte_pfn(pte))) {
			nr_swapped = -EBUSY;
			break;
		}
	}
	pte_unmap_unlock(table, ptl);
	return nr_swapped;
}

static struct zbit_fold *zbit_add_fold(struct zbit *zbit, unsigned long addr,
				       unsigned int nr_swapped)
{
	struct zbit_fold *fold = ZBIT_BARE_FOLD;
	unsigned int flags;

	/* memory.high must not throttle a task that has stopped all faults. */
	flags = memalloc_noreclaim_save();
	if (nr_swapped)
		fold = kzalloc(struct_size(fold, ptes, nr_swapped), ZBIT_GFP);
	if (fold && xa_insert(&zbit->folds, addr >> PMD_SHIFT, fold, ZBIT_GFP)) {
		zbit_free_fold(fold);
		fold = NULL;
	}
	memalloc_noreclaim_restore(flags);
	return fold;
}

/* Move a table's swap entries to @fold, which is not looked at if it has none. */
static void zbit_empty_table(struct mm_struct *mm, pmd_t *pmd,
			     unsigned long addr, struct zbit_fold *fold)
{
	unsigned int i, n = 0;
	spinlock_t *ptl;
	pte_t *table;

	table = pte_offset_map_lock(mm, pmd, addr, &ptl);

	/* A later zap finds no table here, and would not wait for reclaim. */
	flush_tlb_batched_pending(mm);

	for (i = 0; i < PTRS_PER_PTE; i++, addr += PAGE_SIZE) {
		pte_t pte = ptep_get(table + i);

		if (pte_present(pte)) {
			ptep_get_and_clear(mm, addr, table + i);
			ksm_might_unmap_zero_page(mm, pte);
		} else if (pte_is_swapped(pte)) {
			__set_bit(i, fold->swapped);
			fold->ptes[n++] = pte;
		}
	}
	pte_unmap_unlock(table, ptl);
}

/* Excludes the same walkers as free_pgtables(), and frees in the same way. */
static void zbit_free_table(struct mmu_gather *tlb, struct vm_area_struct *vma,
			    pmd_t *pmd, unsigned long addr)
{
	struct mm_struct *mm = vma->vm_mm;
	pgtable_t table;
	spinlock_t *ptl;

	vma_assert_write_locked(vma);

	if (vma->anon_vma)
		anon_vma_lock_write(vma->anon_vma);
	ptl = pmd_lock(mm, pmd);
	table = pmd_pgtable(pmdp_get(pmd));
	pmd_clear(pmd);
	spin_unlock(ptl);
	if (vma->anon_vma)
		anon_vma_unlock_write(vma->anon_vma);

	/* For the zero pages. */
	tlb_flush_pte_range(tlb, addr, PMD_SIZE);
	pte_free_tlb(tlb, table, addr);
	mm_dec_nr_ptes(mm);
	count_vm_event(ZBIT_FREED_TABLES);
}

static void zbit_fold_extent(struct mmu_gather *tlb, unsigned long addr)
{
	struct mm_struct *mm = tlb->mm;
	struct vm_area_struct *vma = vma_lookup(mm, addr);
	struct mmu_notifier_range range;
	struct zbit_fold *fold = NULL;
	bool needs_fold;
	int nr_swapped;
	pmd_t *pmd;

	if (!vma || !vma_is_zbit(vma) || vma->vm_end - addr < PMD_SIZE)
		return;

	vma_start_write(vma);
	pmd = mm_find_pmd(mm, addr);
	nr_swapped = pmd ? zbit_count_swapped(mm, pmd, addr) : -ENOENT;
	if (nr_swapped < 0)
		return;

	needs_fold = nr_swapped || xa_load(&mm->zbit->records, addr >> PMD_SHIFT);
	if (needs_fold && nr_swapped <= ZBIT_FOLD_MAX && READ_ONCE(fold_tables))
		fold = zbit_add_fold(mm->zbit, addr, nr_swapped);

	/* Even if our table stays, this lets a secondary MMU free its own. */
	mmu_notifier_range_init(&range, MMU_NOTIFY_CLEAR, 0, mm, addr,
				addr + PMD_SIZE);
	mmu_notifier_invalidate_range_start(&range);
	if (fold || !needs_fold) {
		zbit_empty_table(mm, pmd, addr, fold);
		zbit_free_table(tlb, vma, pmd, addr);
		trace_zbit_fold(mm, addr, nr_swapped);
	}
	mmu_notifier_invalidate_range_end(&range);
}

/**
 * zbit_fold_extents() - free the page tables of extents with nothing resident
 * @mm: the address space
 * @extents: the candidates
 *
 * Context: Takes the mmap lock for writing.
 */
void zbit_fold_extents(struct mm_struct *mm, struct list_head *extents)
{
	struct zbit_extent *extent;
	struct mmu_gather tlb;

	if (mmap_write_lock_killable(mm))
		return;

	tlb_gather_mmu(&tlb, mm);
	list_for_each_entry(extent, extents, node)
		zbit_fold_extent(&tlb, extent->index << PMD_SHIFT);
	/* Before the unlock, so that no fault can meet a stale TLB entry. */
	tlb_finish_mmu(&tlb);

	mmap_write_unlock(mm);
}

static int zbit_unfold_extent(struct mm_struct *mm, unsigned long index)
{
	struct xarray *folds = &mm->zbit->folds;
	pgtable_t table = pte_alloc_one(mm);
	unsigned int i, n = 0;
	void *entry;

	if (!table)
		return -ENOMEM;

	xa_lock(folds);
	entry = xa_load(folds, index);
	if (entry) {
		const struct zbit_fold *fold = zbit_read_fold(entry);
		DECLARE_BITMAP(recorded, PTRS_PER_PTE);
		pte_t *ptes = page_address(table);

		zbit_put_record(zbit_get_record(mm->zbit, index << PMD_SHIFT, recorded));
		zbit_set_markers(ptes, recorded);
		for_each_set_bit(i, fold->swapped, PTRS_PER_PTE)
			set_pte(ptes + i, fold->ptes[n++]);
		pmd_install(mm, mm_find_pmd(mm, index << PMD_SHIFT), &table);
		WARN_ONCE(table, "zbit: a folded extent was populated, and its data is lost\n");

		/* Whoever finds the fold gone must find the table. */
		smp_wmb();
		__xa_erase(folds, index);
		count_vm_event(ZBIT_UNFOLDED_TABLES);
		trace_zbit_unfold(mm, index << PMD_SHIFT, n);
	}
	xa_unlock(folds);

	if (table)
		pte_free(mm, table);
	else	/* Only what goes through the window is folded again. */
		zbit_note_fault(mm, index << PMD_SHIFT, 0);
	zbit_free_fold(entry);
	return 0;
}

static bool zbit_fold_uses(struct xarray *folds, unsigned long index,
			   int type)
{
	const struct zbit_fold *fold;
	unsigned int n;
	bool uses = false;

	xa_lock(folds);
	fold = zbit_read_fold(xa_load(folds, index));
	n = fold ? bitmap_weight(fold->swapped, PTRS_PER_PTE) : 0;
	while (n-- && !uses)
		uses = swp_type(pte_to_swp_entry(fold->ptes[n])) == type;
	xa_unlock(folds);
	return uses;
}

/**
 * __zbit_unfold() - bring back the page tables that map any part of a range
 * @vma: the range's VMA, with its lock or the mmap lock held
 * @start: the first address
 * @end: the address after the last
 * @type: only tables with an entry of this swap type, or ZBIT_ANY_SWAP
 *
 * Return: 0, or -ENOMEM with some of the range still folded.
 */
int __zbit_unfold(struct vm_area_struct *vma, unsigned long start,
		  unsigned long end, int type)
{
	unsigned long index, last = (end - 1) >> PMD_SHIFT;
	struct mm_struct *mm = vma->vm_mm;
	struct xarray *folds = &mm->zbit->folds;
	struct zbit_fold *fold;

	/* Either lock keeps the range from being folded again. */
	if (IS_ENABLED(CONFIG_DEBUG_VM) && !rwsem_is_locked(&mm->mmap_lock))
		vma_assert_locked(vma);

	xa_for_each_range(folds, index, fold, start >> PMD_SHIFT, last) {
		if ((type == ZBIT_ANY_SWAP || zbit_fold_uses(folds, index, type)) &&
		    (zbit_import_extent(vma, index << PMD_SHIFT) || zbit_unfold_extent(mm, index)))
			return -ENOMEM;
		cond_resched();
	}

	/* Pairs with smp_wmb() in zbit_unfold_extent(). */
	smp_rmb();
	return 0;
}

/* Free the swap entries of @nr pages of a fold, from @first on. Returns whether any are left. */
static bool zbit_zap_swap(struct mm_struct *mm, struct zbit_fold *fold,
			  unsigned int first, unsigned int nr)
{
	unsigned int i, n = 0, kept = 0;

	for_each_set_bit(i, fold->swapped, PTRS_PER_PTE) {
		pte_t pte = fold->ptes[n++];

		if (i < first || i >= first + nr) {
			fold->ptes[kept++] = pte;
		} else {
			__clear_bit(i, fold->swapped);
			free_swap_and_cache(pte_to_swp_entry(pte));
		}
	}
	add_mm_counter(mm, MM_SWAPENTS, -(long)(n - kept));
	return kept;
}

/* Discard @nr pages from @addr on, all of one extent, if that is folded. */
static void zbit_zap_extent(struct mm_struct *mm, unsigned long addr, unsigned int nr)
{
	struct xarray *folds = &mm->zbit->folds;
	struct zbit_fold *fold;
	bool has_swap;

	lockdep_assert_held(&folds->xa_lock);

	fold = xa_load(folds, addr >> PMD_SHIFT);
	if (!fold)
		return;

	/* See zbit_prepare_zap(). */
	VM_WARN_ON_ONCE(fold == ZBIT_AWAITED_FOLD && nr != PTRS_PER_PTE);

	has_swap = !xa_is_value(fold) && zbit_zap_swap(mm, fold, pte_index(addr), nr);
	if (!zbit_forget_pages(mm, addr, nr) && !has_swap)
		zbit_free_fold(__xa_erase(folds, addr >> PMD_SHIFT));
}

/* Only a whole extent can be zapped while it is awaited, so get those at a range's ends. */
int __zbit_prepare_zap(struct vm_area_struct *vma, unsigned long start, unsigned long end)
{
	int err = IS_ALIGNED(start, PMD_SIZE) ? 0 : zbit_import_extent(vma, start);

	return err || IS_ALIGNED(end, PMD_SIZE) ? err : zbit_import_extent(vma, end);
}

/**
 * __zbit_zap() - discard the folded pages of a range
 * @mm: the address space, with its mmap lock held
 * @start: the first address
 * @end: the address after the last
 *
 * Call it before zapping the page tables, to which a fault may move a fold's
 * entries at any time. It does not allocate, for the sake of the OOM reaper.
 */
void __zbit_zap(struct mm_struct *mm, unsigned long start, unsigned long end)
{
	unsigned long index, last = (end - 1) >> PMD_SHIFT;
	struct xarray *folds = &mm->zbit->folds;
	struct zbit_fold *fold;

	mmap_assert_locked(mm);

	xa_for_each_range(folds, index, fold, start >> PMD_SHIFT, last) {
		unsigned long from = max(start, index << PMD_SHIFT);

		xa_lock(folds);
		zbit_zap_extent(mm, from, (pmd_addr_end(from, end) - from) >> PAGE_SHIFT);
		xa_unlock(folds);
		cond_resched();
	}

	/* Pairs with smp_wmb() in zbit_unfold_extent(). */
	smp_rmb();
}
