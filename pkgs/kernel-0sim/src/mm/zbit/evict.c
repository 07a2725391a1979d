// SPDX-License-Identifier: GPL-2.0-only
/*
 * Eviction by the task that faults.
 *
 * vmscan is a poor fit for a guest that streams through its memory: KVM's
 * faults make every folio look referenced, and ageing each of them costs a trip
 * into the secondary MMU. So faults queue their extent in a FIFO, and a task
 * that finds the window full reclaims the oldest extents on its way back to
 * user or guest mode. That throttles the source of the pressure, scales with
 * the number of vCPUs, and happens while a vCPU's virtual clock stands still.
 *
 * The FIFO only guides reclaim. A page that it loses track of, or fails to
 * reclaim, is still on the LRU, where vmscan finds it.
 */
#include <linux/hugetlb.h>
#include <linux/mmu_notifier.h>
#include <linux/moduleparam.h>
#include <linux/pagewalk.h>
#include <linux/resume_user_mode.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/swap.h>

#include <asm/tlbflush.h>

#include <trace/events/zbit.h>

#include "../internal.h"
#include "zbit.h"

static bool free_tables __read_mostly = true;
module_param(free_tables, bool, 0644);

bool zbit_batch_flush __read_mostly = true;
module_param_named(batch_flush, zbit_batch_flush, bool, 0644);

/*
 * An extent of small pages has a PTE table here and one in a secondary MMU,
 * neither of which vmscan can reclaim. Counting each extent as at least this many
 * pages keeps them to a 16th of the window.
 */
#define ZBIT_MIN_CHARGE		32
/* Folding stops all other faults, so it waits for this many extents. */
#define ZBIT_FOLD_BATCH		16

void zbit_free_extents(struct list_head *extents)
{
	struct zbit_extent *extent, *next;

	list_for_each_entry_safe(extent, next, extents, node) {
		kfree(extent);
		cond_resched();
	}
}

static bool zbit_over_window(struct zbit *zbit)
{
	return READ_ONCE(zbit->resident) > READ_ONCE(zbit->window);
}

/* How much of the window an extent takes. */
static unsigned int zbit_charge(const struct zbit_extent *extent)
{
	return umax(extent->nr_pages, ZBIT_MIN_CHARGE);
}

/* Find or queue an extent. May drop the xa_lock to allocate. */
static struct zbit_extent *zbit_get_extent(struct zbit *zbit,
					   unsigned long index)
{
	struct zbit_extent *extent, *old;

	lockdep_assert_held(&zbit->extents.xa_lock);

	extent = xa_load(&zbit->extents, index);
	if (extent)
		return extent;

	xa_unlock(&zbit->extents);
	extent = kzalloc(sizeof(*extent), ZBIT_GFP);
	xa_lock(&zbit->extents);
	if (!extent)
		return NULL;

	old = __xa_cmpxchg(&zbit->extents, index, NULL, extent, ZBIT_GFP);
	if (old) {
		kfree(extent);
		return xa_is_err(old) ? NULL : old;
	}

	extent->index = index;
	list_add_tail(&extent->node, &zbit->fifo);
	WRITE_ONCE(zbit->nr_extents, zbit->nr_extents + 1);
	WRITE_ONCE(zbit->resident, zbit->resident + zbit_charge(extent));
	return extent;
}

static void zbit_queue(struct zbit *zbit, unsigned long index,
		       unsigned int nr_pages)
{
	struct zbit_extent *extent;

	xa_lock(&zbit->extents);
	extent = zbit_get_extent(zbit, index);
	if (extent) {
		unsigned long others = zbit->resident - zbit_charge(extent);

		extent->nr_pages = umin(extent->nr_pages + nr_pages, HPAGE_PMD_NR);
		WRITE_ONCE(zbit->resident, others + zbit_charge(extent));
	}
	xa_unlock(&zbit->extents);
}

/* Count a hole that is being filled. Returns the extent's total, at least 1. */
unsigned int zbit_count_fill(struct zbit *zbit, unsigned long index)
{
	struct zbit_extent *extent;
	unsigned int nr_fills = 1;

	xa_lock(&zbit->extents);
	extent = xa_load(&zbit->extents, index);
	if (extent)
		nr_fills = ++extent->nr_fills;
	xa_unlock(&zbit->extents);
	return nr_fills;
}

/* Hand the oldest extent to the caller, if the window is over-full. */
static struct zbit_extent *zbit_dequeue(struct zbit *zbit)
{
	struct zbit_extent *extent = NULL;

	xa_lock(&zbit->extents);
	if (zbit_over_window(zbit)) {
		extent = list_first_entry(&zbit->fifo, struct zbit_extent, node);
		list_del(&extent->node);
		__xa_erase(&zbit->extents, extent->index);
		WRITE_ONCE(zbit->nr_extents, zbit->nr_extents - 1);
		WRITE_ONCE(zbit->resident, zbit->resident - zbit_charge(extent));
	}
	xa_unlock(&zbit->extents);
	return extent;
}

/**
 * zbit_note_fault() - record a fault in zbit memory
 * @mm: the address space
 * @addr: the faulting address
 * @nr_pages: how many pages the fault mapped
 *
 * Context: May sleep. The mmap or VMA lock may be held, but need not be.
 */
void zbit_note_fault(struct mm_struct *mm, unsigned long addr,
		     unsigned int nr_pages)
{
	struct zbit *zbit = READ_ONCE(mm->zbit);

	might_sleep();

	trace_zbit_fault(mm, addr, nr_pages);
	zbit_queue(zbit, addr >> PMD_SHIFT, nr_pages);

	if (mm == current->mm && zbit_over_window(zbit))
		set_notify_resume(current);
}

static bool zbit_isolate_folio(struct folio *folio)
{
	/* What another process maps too is not ours to evict. */
	if (folio_likely_mapped_shared(folio) || !folio_isolate_lru(folio))
		return false;

	if (folio_test_unevictable(folio)) {
		folio_putback_lru(folio);
		return false;
	}
	return true;
}

/*
 * Reclaim flushes the TLBs for each dirty PTE that it clears, and tells secondary
 * MMUs of each page by itself. Either way, every vCPU has to leave its guest, up
 * to 512 times for an extent. So do both here, once: move the dirty bits to the
 * folios, and have the secondary MMUs drop the whole range. Reclaim then finds
 * nothing to flush for, unless a page has been used again in the meantime.
 */
static void zbit_flush_ptes(struct vm_area_struct *vma, pmd_t *pmd,
			    unsigned long start, unsigned long end)
{
	struct mmu_notifier_range range;
	pte_t *start_pte, *pte;
	unsigned long addr;
	bool flush = false;
	spinlock_t *ptl;

	mmu_notifier_range_init(&range, MMU_NOTIFY_CLEAR, 0, vma->vm_mm, start, end);
	mmu_notifier_invalidate_range_start(&range);

	start_pte = pte_offset_map_lock(vma->vm_mm, pmd, start, &ptl);
	if (!start_pte)
		goto out;

	for (pte = start_pte, addr = start; addr < end; pte++, addr += PAGE_SIZE) {
		pte_t entry = ptep_get(pte);
		struct folio *folio;

		if (!pte_present(entry) || !pte_dirty(entry))
			continue;

		folio = vm_normal_folio(vma, addr, entry);
		if (!folio)
			continue;

		folio_mark_dirty(folio);
		clear_young_dirty_ptes(vma, addr, pte, 1, CYDP_CLEAR_DIRTY);
		flush = true;
	}

	/* Whoever takes the lock next relies on a clean PTE being clean in all TLBs. */
	if (flush)
		flush_tlb_range(vma, start, end);
	pte_unmap_unlock(start_pte, ptl);
out:
	mmu_notifier_invalidate_range_end(&range);
}

static int zbit_isolate_pmd(pmd_t *pmd, unsigned long addr, unsigned long end,
			    struct mm_walk *walk)
{
	struct list_head *list = walk->private;
	unsigned long start = addr;
	pte_t *start_pte, *pte;
	spinlock_t *ptl;

	ptl = pmd_trans_huge_lock(pmd, walk->vma);
	if (ptl) {
		pmd_t entry = pmdp_get(pmd);
		bool isolated = pmd_present(entry) && !is_huge_zero_pmd(entry) &&
				zbit_isolate_folio(pmd_folio(entry));

		spin_unlock(ptl);
		if (isolated)
			zbit_sieve_folio(walk->vma, pmd, addr, pmd_folio(entry), list);
		return 0;
	}

	start_pte = pte_offset_map_lock(walk->mm, pmd, addr, &ptl);
	if (!start_pte)
		return 0;

	for (pte = start_pte; addr < end; pte++, addr += PAGE_SIZE) {
		pte_t entry = ptep_get(pte);
		struct folio *folio;

		if (!pte_present(entry))
			continue;

		folio = vm_normal_folio(walk->vma, addr, entry);
		if (folio && zbit_isolate_folio(folio))
			list_add(&folio->lru, list);
	}
	pte_unmap_unlock(start_pte, ptl);

	if (!list_empty(list) && READ_ONCE(zbit_batch_flush))
		zbit_flush_ptes(walk->vma, pmd, start, end);
	return 0;
}

static int zbit_skip_vma(unsigned long start, unsigned long end,
			 struct mm_walk *walk)
{
	return !vma_is_zbit(walk->vma);
}

static const struct mm_walk_ops zbit_isolate_ops = {
	.test_walk = zbit_skip_vma,
	.pmd_entry = zbit_isolate_pmd,
	.walk_lock = PGWALK_RDLOCK,
};

/* A hint. Only the mmap lock keeps the upper tables from being freed. */
static bool zbit_has_table(struct mm_struct *mm, unsigned long addr)
{
	bool has_table = false;
	pmd_t *pmd;

	if (mmap_read_lock_killable(mm))
		return false;
	pmd = vma_lookup(mm, addr) ? mm_find_pmd(mm, addr) : NULL;
	if (pmd)
		has_table = !pmd_none(pmdp_get_lockless(pmd));
	mmap_read_unlock(mm);
	return has_table;
}

/* Take over an evicted extent, and fold it along with the rest of its batch. */
static void zbit_fold_later(struct mm_struct *mm, struct zbit_extent *extent)
{
	struct zbit *zbit = READ_ONCE(mm->zbit);
	LIST_HEAD(batch);

	xa_lock(&zbit->extents);
	list_add_tail(&extent->node, &zbit->evicted);
	if (++zbit->nr_evicted == ZBIT_FOLD_BATCH) {
		list_splice_init(&zbit->evicted, &batch);
		zbit->nr_evicted = 0;
	}
	xa_unlock(&zbit->extents);

	if (!list_empty(&batch)) {
		zbit_fold_extents(mm, &batch);
		zbit_free_extents(&batch);
	}
}

/* Consumes @extent. */
static void zbit_reclaim_extent(struct mm_struct *mm, struct zbit_extent *extent)
{
	unsigned long addr = extent->index << PMD_SHIFT;
	unsigned long nr_reclaimed;
	LIST_HEAD(list);

	if (!mmap_read_lock_killable(mm)) {
		walk_page_range(mm, addr, addr + PMD_SIZE, &zbit_isolate_ops, &list);
		mmap_read_unlock(mm);
	}

	nr_reclaimed = reclaim_pages(&list);
	trace_zbit_evict(mm, addr, nr_reclaimed);
	count_vm_event(ZBIT_EVICTED_EXTENTS);

	if (READ_ONCE(free_tables) && zbit_has_table(mm, addr))
		zbit_fold_later(mm, extent);
	else
		kfree(extent);
}

/*
 * A full extent is nearly always a huge page that was written once, and is
 * young for no other reason. What a guest keeps using comes back a page at a
 * time after its first eviction, so only partial extents are worth ageing.
 */
static bool zbit_extent_in_use(struct mm_struct *mm, struct zbit_extent *extent)
{
	unsigned long addr = extent->index << PMD_SHIFT;

	return extent->nr_pages < HPAGE_PMD_NR &&
	       mmu_notifier_clear_young(mm, addr, addr + PMD_SIZE);
}

/* Bring @mm, of which the caller is a user, back inside its window. */
void zbit_evict(struct mm_struct *mm)
{
	struct zbit *zbit = READ_ONCE(mm->zbit);
	struct zbit_extent *extent;
	unsigned long budget, chances;

	/* Folding takes it for writing. */
	lockdep_assert_not_held(&mm->mmap_lock);

	if (!zbit_over_window(zbit))
		return;

	/*
	 * Go through the FIFO at most once, so that this task gets on however
	 * fast others fault, and stop short of the extent that it has just got.
	 */
	budget = READ_ONCE(zbit->nr_extents);
	chances = budget / 2;

	lru_add_drain();
	while (budget-- > 1 && !fatal_signal_pending(current)) {
		extent = zbit_dequeue(zbit);
		if (!extent)
			break;

		if (chances && zbit_extent_in_use(mm, extent)) {
			chances--;
			zbit_queue(zbit, extent->index, extent->nr_pages);
			kfree(extent);
		} else {
			zbit_reclaim_extent(mm, extent);
		}
		cond_resched();
	}
}
