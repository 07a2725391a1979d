// SPDX-License-Identifier: GPL-2.0-only
/*
 * Evicting a huge page without splitting it.
 *
 * A split walks the rmap of all 512 pages, sends each through reclaim, and
 * leaves the allocator to piece the huge page together again, even if only a
 * few of them hold data. So the evicting task, which unlike vmscan may allocate
 * and knows the VMA, takes the data out and puts a page table in its place. That
 * has markers if the data went into a record, and otherwise maps copies of it.
 *
 * The folio is frozen for that in the way that drop.c describes. Whatever goes
 * wrong, it is mapped again as it was, and ordinary reclaim takes over.
 */
#include <linux/highmem.h>
#include <linux/memcontrol.h>
#include <linux/moduleparam.h>
#include <linux/pagemap.h>
#include <linux/rmap.h>
#include <linux/sched/mm.h>
#include <linux/swap.h>
#include <linux/swapops.h>

#include <asm/pgalloc.h>

#include <trace/events/zbit.h>

#include "zbit.h"

static bool sieve __read_mostly = true;
module_param(sieve, bool, 0644);

#define ZBIT_COPY_GFP	(GFP_HIGHUSER_MOVABLE | __GFP_NORETRY | __GFP_NOWARN)
/* memory.high would throttle the very eviction that brings relief. */
#define ZBIT_CHARGE_GFP	(ZBIT_COPY_GFP & ~__GFP_DIRECT_RECLAIM)

/**
 * struct zbit_sieve - a huge page that is being replaced
 * @vma: where it is mapped. The mmap lock is held throughout.
 * @pmd: its entry
 * @addr: its address
 * @folio: the huge page, isolated and locked
 * @data: which of its pages are not zero
 * @recorded: whether a record has those
 * @copies: otherwise a folio for each of them, in order
 */
struct zbit_sieve {
	struct vm_area_struct *vma;
	pmd_t *pmd;
	unsigned long addr;
	struct folio *folio;
	DECLARE_BITMAP(data, PTRS_PER_PTE);
	bool recorded;
	struct list_head copies;
};

static bool zbit_copy_data(struct zbit_sieve *s)
{
	unsigned int i;

	for_each_set_bit(i, s->data, PTRS_PER_PTE) {
		unsigned long addr = s->addr + i * PAGE_SIZE;
		struct page *page = folio_page(s->folio, i);
		struct folio *copy;

		copy = vma_alloc_folio(ZBIT_COPY_GFP, 0, s->vma, addr, false);
		if (!copy)
			return false;
		list_add_tail(&copy->lru, &s->copies);
		if (mem_cgroup_charge(copy, s->vma->vm_mm, ZBIT_CHARGE_GFP) ||
		    copy_mc_user_highpage(&copy->page, page, addr, s->vma))
			return false;

		__folio_mark_uptodate(copy);
	}
	return true;
}

static bool zbit_take_data(struct zbit_sieve *s)
{
	unsigned int flags;

	zbit_find_data(s->folio, s->data);
	if (bitmap_empty(s->data, PTRS_PER_PTE))
		return true;

	/* This is reclaim, so it must neither recurse nor be throttled by memory.high. */
	flags = memalloc_noreclaim_save();
	s->recorded = zbit_add_record(s->vma->vm_mm->zbit, s->addr, s->folio, s->data);
	memalloc_noreclaim_restore(flags);
	return s->recorded || zbit_copy_data(s);
}

/*
 * Whether the PMD entry still stands for the folio, and is all that does. It
 * may have been split or zapped since we looked, or be shared with a child from
 * before MADV_DONTFORK.
 */
static bool zbit_entry_is_ours(struct zbit_sieve *s)
{
	pmd_t pmd = pmdp_get(s->pmd);
	swp_entry_t entry;

	lockdep_assert_held(pmd_lockptr(s->vma->vm_mm, s->pmd));

	if (!is_pmd_migration_entry(pmd))
		return false;

	entry = pmd_to_swp_entry(pmd);
	return swp_offset_pfn(entry) == folio_pfn(s->folio) &&
	       !is_readable_migration_entry(entry);
}

static void zbit_map_copies(struct zbit_sieve *s, pte_t *ptes)
{
	struct vm_area_struct *vma = s->vma;
	unsigned int i = 0;
	struct folio *copy;

	list_for_each_entry(copy, &s->copies, lru) {
		pte_t pte = pte_mksoft_dirty(mk_pte(&copy->page, vma->vm_page_prot));
		unsigned long addr;

		/* Reclaim would flush the TLBs for each dirty PTE. */
		folio_set_dirty(copy);
		if (!READ_ONCE(zbit_batch_flush))
			pte = pte_mkdirty(pte);

		i = find_next_bit(s->data, PTRS_PER_PTE, i);
		addr = s->addr + i * PAGE_SIZE;

		/* One reference for the PTE, and one as if it were isolated. */
		folio_get(copy);
		folio_add_new_anon_rmap(copy, vma, addr, RMAP_EXCLUSIVE);
		set_pte_at(vma->vm_mm, addr, ptes + i++, maybe_mkwrite(pte, vma));
	}
}

static void zbit_install_table(struct zbit_sieve *s)
{
	struct mm_struct *mm = s->vma->vm_mm;
	pgtable_t table = pgtable_trans_huge_withdraw(mm, s->pmd);

	if (s->recorded)
		zbit_set_markers(page_address(table), s->data);
	else
		zbit_map_copies(s, page_address(table));

	/* Whoever finds the table must find its entries. See pmd_install(). */
	smp_wmb();
	pmd_populate(mm, s->pmd, table);
}

/* The entry is not present, so neither a TLB nor a secondary MMU knows it. */
static bool zbit_replace_entry(struct zbit_sieve *s)
{
	struct mm_struct *mm = s->vma->vm_mm;
	long nr_data = bitmap_weight(s->data, PTRS_PER_PTE);
	spinlock_t *ptl = pmd_lock(mm, s->pmd);
	bool is_ours = zbit_entry_is_ours(s);

	if (is_ours) {
		if (nr_data)
			zbit_install_table(s);
		else
			zbit_clear_pmd(mm, s->pmd);
		zbit_count_dropped(mm, s->addr, HPAGE_PMD_NR - nr_data);
		if (s->recorded) {
			add_mm_counter(mm, MM_ANONPAGES, -nr_data);
			count_vm_event(ZBIT_RECORDED_EXTENTS);
			count_vm_events(ZBIT_RECORDED_PAGES, nr_data);
			trace_zbit_record(mm, s->addr, nr_data);
		}
	}
	spin_unlock(ptl);

	if (!is_ours && s->recorded)
		zbit_forget_pages(mm, s->addr, PTRS_PER_PTE);
	return is_ours;
}

static bool zbit_replace_folio(struct zbit_sieve *s)
{
	if (folio_contain_hwpoisoned_page(s->folio))
		return false;

	/* The VMA keeps the anon_vma alive while the folio is unmapped. */
	if (zbit_freeze(s->folio) && zbit_take_data(s) && zbit_replace_entry(s))
		return true;

	remove_migration_ptes(s->folio, s->folio, 0);
	return false;
}

/**
 * zbit_sieve_folio() - replace a huge page by a record, or by copies of its data
 * @vma: zbit memory of the caller, which holds the mmap lock
 * @pmd: the entry that mapped @folio when it was isolated
 * @addr: the address of that entry
 * @folio: the huge page. This takes over the reference of its isolation.
 * @list: gets what is left to reclaim, which is any copies, or else @folio
 */
void zbit_sieve_folio(struct vm_area_struct *vma, pmd_t *pmd, unsigned long addr,
		      struct folio *folio, struct list_head *list)
{
	struct zbit_sieve s = {
		.vma	= vma,
		.pmd	= pmd,
		.addr	= addr,
		.folio	= folio,
		.copies	= LIST_HEAD_INIT(s.copies),
	};
	struct folio *copy, *next;
	bool replaced = false;

	mmap_assert_locked(vma->vm_mm);

	if (READ_ONCE(sieve) && folio_trylock(folio)) {
		replaced = zbit_replace_folio(&s);
		folio_unlock(folio);
	}

	if (replaced) {
		trace_zbit_sieve(vma->vm_mm, addr, bitmap_weight(s.data, PTRS_PER_PTE));
		list_splice_tail(&s.copies, list);
		zbit_put_spare(vma->vm_mm, folio, s.data);
		count_vm_event(ZBIT_SIEVED_FOLIOS);
		return;
	}

	list_for_each_entry_safe(copy, next, &s.copies, lru) {
		list_del(&copy->lru);
		folio_put(copy);
	}
	list_add(&folio->lru, list);
}
