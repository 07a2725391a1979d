// SPDX-License-Identifier: GPL-2.0-only
/*
 * Bringing memory back from records.
 *
 * A fault on a marker decodes that one page. A guest that sweeps through its
 * memory map would take 512 such faults for each extent, so a fault that goes
 * on with a sweep decodes the whole extent into a huge page instead. A sweep is
 * first noticed when an extent is promoted, and is then followed from each
 * extent to the next, in either direction.
 *
 * Decoding holds no lock, so what it made is checked against the page table, or
 * against the fold, before it is mapped.
 */
#include <linux/memcontrol.h>
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/rmap.h>
#include <linux/slab.h>
#include <linux/swap.h>
#include <linux/swapops.h>

#include <asm/pgalloc.h>

#include <trace/events/zbit.h>

#include "../internal.h"
#include "zbit.h"

static bool follow_sweeps __read_mostly = true;
module_param(follow_sweeps, bool, 0644);

/* A charged page for @addr, by its kernel address, or NULL. It is not cleared. */
u64 *zbit_new_page(struct vm_area_struct *vma, unsigned long addr)
{
	struct folio *folio = vma_alloc_folio(GFP_HIGHUSER_MOVABLE, 0, vma, addr, false);

	if (!folio)
		return NULL;
	if (mem_cgroup_charge(folio, vma->vm_mm, GFP_KERNEL)) {
		folio_put(folio);
		return NULL;
	}
	return folio_address(folio);
}

/* Free an array of such pages, and those of them that are not NULL. */
void zbit_free_pages(u64 **pages, unsigned int nr)
{
	while (nr--) {
		if (pages[nr])
			folio_put(virt_to_folio(pages[nr]));
	}
	kfree(pages);
}

/* Map such a page, once it has been filled. */
void zbit_map_page(struct vm_area_struct *vma, unsigned long addr, pte_t *ptep, u64 *page)
{
	struct folio *folio = virt_to_folio(page);
	pte_t pte = pte_mksoft_dirty(pte_mkdirty(mk_pte(&folio->page, vma->vm_page_prot)));

	/* Its barrier makes the contents visible before the PTE. */
	__folio_mark_uptodate(folio);
	folio_add_new_anon_rmap(folio, vma, addr, RMAP_EXCLUSIVE);
	folio_add_lru_vma(folio, vma);
	set_pte_at(vma->vm_mm, addr, ptep, maybe_mkwrite(pte, vma));
}

/* Map those of @nr decoded pages that still have a marker, and take them off @pages. */
static unsigned int zbit_map_pages(struct vm_area_struct *vma, pmd_t *pmd, unsigned long addr,
				   u64 **pages, unsigned int nr)
{
	struct mm_struct *mm = vma->vm_mm;
	unsigned int i, nr_mapped = 0;
	spinlock_t *ptl;
	pte_t *ptes;

	ptes = pte_offset_map_lock(mm, pmd, addr, &ptl);
	if (!ptes)
		return 0;

	for (i = 0; i < nr; i++) {
		if (!pages[i] || !pte_is_recorded(ptep_get(ptes + i)))
			continue;

		zbit_map_page(vma, addr + i * PAGE_SIZE, ptes + i, pages[i]);
		pages[i] = NULL;
		nr_mapped++;
	}
	/* Any other marker here would have had its bit set, and so its page. */
	zbit_forget_pages(mm, addr, nr);
	add_mm_counter(mm, MM_ANONPAGES, nr_mapped);
	pte_unmap_unlock(ptes, ptl);

	count_vm_events(ZBIT_RESTORED_PAGES, nr_mapped);
	trace_zbit_restore(mm, addr, nr_mapped);
	return nr_mapped;
}

/**
 * zbit_restore_pages() - replace the markers in part of a table by their pages
 * @vma: the VMA, with its lock or the mmap lock held
 * @pmd: an entry that has been seen to hold a table under that lock
 * @addr: the first page
 * @nr: how many, all in that table and that VMA
 *
 * Return: how many pages it mapped, or an error with none of them mapped.
 */
int zbit_restore_pages(struct vm_area_struct *vma, pmd_t *pmd, unsigned long addr,
		       unsigned int nr)
{
	DECLARE_BITMAP(recorded, PTRS_PER_PTE);
	struct zbit_record *record;
	unsigned int i;
	int ret = -ENOMEM;
	u64 **pages;

	record = zbit_get_record(vma->vm_mm->zbit, addr, recorded);
	if (!record)
		return 0;

	pages = kcalloc(nr, sizeof(*pages), GFP_KERNEL);
	if (!pages)
		goto put_record;

	for (i = 0; i < nr; i++) {
		if (!test_bit(pte_index(addr) + i, recorded))
			continue;

		pages[i] = zbit_new_page(vma, addr + i * PAGE_SIZE);
		if (!pages[i])
			goto free_pages;
	}

	ret = zbit_decode(record->bytes, record->len, pages, pte_index(addr), nr) ?:
	      zbit_map_pages(vma, pmd, addr, pages, nr);
free_pages:
	zbit_free_pages(pages, nr);
put_record:
	zbit_put_record(record);
	return ret;
}

/* A fault has found a marker, and has unmapped the PTE. */
vm_fault_t zbit_marker_fault(struct vm_fault *vmf)
{
	int ret = zbit_restore_pages(vmf->vma, vmf->pmd, vmf->address & PAGE_MASK, 1);

	if (ret < 0)
		return vmf_error(ret);

	zbit_note_fill(vmf->vma->vm_mm, vmf->address);
	return VM_FAULT_MAJOR;
}

/**
 * __zbit_release() - leave nothing of a range in a fold or a record
 * @vma: the range's VMA, with the mmap lock held for writing
 * @start: the first address
 * @end: the address after the last
 *
 * Return: 0, or an error with some of the range as it was.
 */
int __zbit_release(struct vm_area_struct *vma, unsigned long start, unsigned long end)
{
	unsigned long index, last = (end - 1) >> PMD_SHIFT;
	struct mm_struct *mm = vma->vm_mm;
	struct zbit_record *record;

	/* That keeps the sieve from making more. */
	mmap_assert_write_locked(mm);

	if (__zbit_unfold(vma, start, end, ZBIT_ANY_SWAP))
		return -ENOMEM;

	xa_for_each_range(&mm->zbit->records, index, record, start >> PMD_SHIFT, last) {
		unsigned long from = max(start, index << PMD_SHIFT);
		unsigned int nr = (pmd_addr_end(from, end) - from) >> PAGE_SHIFT;
		int ret;

		if (fatal_signal_pending(current))
			return -EINTR;

		ret = zbit_restore_pages(vma, mm_find_pmd(mm, from), from, nr);
		if (ret < 0)
			return ret;
		zbit_note_fault(mm, from, ret);
		cond_resched();
	}
	return 0;
}

/* The sweeps are only hints, so they have no lock. */
void zbit_start_sweep(struct zbit *zbit, unsigned long addr)
{
	unsigned int next = (READ_ONCE(zbit->last_sweep) + 1) % ZBIT_SWEEPS;

	WRITE_ONCE(zbit->sweeps[next], addr >> PMD_SHIFT);
	WRITE_ONCE(zbit->last_sweep, next);
}

/* Whether a sweep has last been at @addr or beside it. If so, it is now there. */
static bool zbit_follow_sweep(struct zbit *zbit, unsigned long addr)
{
	unsigned long index = addr >> PMD_SHIFT;
	unsigned int i;

	for (i = 0; i < ZBIT_SWEEPS; i++) {
		if (abs_diff(READ_ONCE(zbit->sweeps[i]), index) <= 1) {
			WRITE_ONCE(zbit->sweeps[i], index);
			return true;
		}
	}
	return false;
}

/* A huge page with the pages of @record that are @recorded, and zeros, or NULL. */
static struct folio *zbit_decode_huge(struct vm_area_struct *vma, unsigned long addr,
				      struct zbit_record *record, const unsigned long *recorded)
{
	u64 **pages __free(kfree) = kcalloc(PTRS_PER_PTE, sizeof(*pages), ZBIT_GFP);
	gfp_t gfp = vma_thp_gfp_mask(vma);
	struct folio *folio;
	unsigned int i;

	if (!pages)
		return NULL;

	folio = __zbit_take_spare(vma);
	if (!folio) {
		DECLARE_BITMAP(holes, PTRS_PER_PTE);

		folio = vma_alloc_folio(gfp, HPAGE_PMD_ORDER, vma, addr, true);
		if (!folio)
			return NULL;
		bitmap_complement(holes, recorded, PTRS_PER_PTE);
		zbit_clear_pages(folio, holes);
	}

	for_each_set_bit(i, recorded, PTRS_PER_PTE)
		pages[i] = folio_address(folio) + i * PAGE_SIZE;
	if (mem_cgroup_charge(folio, vma->vm_mm, gfp) ||
	    zbit_decode(record->bytes, record->len, pages, 0, PTRS_PER_PTE)) {
		folio_put(folio);
		return NULL;
	}

	/* Its barrier makes the contents visible before the PMD entry. */
	__folio_mark_uptodate(folio);
	return folio;
}

static void zbit_map_huge(struct vm_area_struct *vma, unsigned long addr,
			  struct folio *folio, pgtable_t table)
{
	pmd_t entry = pmd_mksoft_dirty(pmd_mkdirty(mk_huge_pmd(&folio->page, vma->vm_page_prot)));
	struct mm_struct *mm = vma->vm_mm;
	pmd_t *pmd = mm_find_pmd(mm, addr);
	spinlock_t *ptl = pmd_lock(mm, pmd);

	VM_WARN_ON_ONCE(!pmd_none(pmdp_get(pmd)));

	folio_add_new_anon_rmap(folio, vma, addr, RMAP_EXCLUSIVE);
	folio_add_lru_vma(folio, vma);
	pgtable_trans_huge_deposit(mm, pmd, table);
	set_pmd_at(mm, addr, pmd, maybe_pmd_mkwrite(entry, vma));
	add_mm_counter(mm, MM_ANONPAGES, HPAGE_PMD_NR);
	mm_inc_nr_ptes(mm);
	spin_unlock(ptl);
}

/* Replace a fold that has no swap entries, and its record, by a huge page. */
static bool zbit_restore_huge(struct vm_area_struct *vma, unsigned long addr)
{
	DECLARE_BITMAP(recorded, PTRS_PER_PTE);
	struct mm_struct *mm = vma->vm_mm;
	struct xarray *folds = &mm->zbit->folds;
	struct zbit_record *record;
	struct folio *folio = NULL;
	pgtable_t table = NULL;
	bool restored = false;

	record = zbit_get_record(mm->zbit, addr, recorded);
	if (record)
		folio = zbit_decode_huge(vma, addr, record, recorded);
	if (folio)
		table = pte_alloc_one(mm);
	if (!table)
		goto out;

	/* Our read lock keeps a fold that has gone from coming back. */
	xa_lock(folds);
	if (xa_load(folds, addr >> PMD_SHIFT) == ZBIT_BARE_FOLD &&
	    bitmap_equal(record->pages, recorded, PTRS_PER_PTE)) {
		/* Once the huge page is mapped, it can become a record again. */
		zbit_forget_pages(mm, addr, PTRS_PER_PTE);
		zbit_map_huge(vma, addr, folio, table);
		/* Whoever finds the fold gone must find the huge page. */
		smp_wmb();
		__xa_erase(folds, addr >> PMD_SHIFT);
		restored = true;
	}
	xa_unlock(folds);
out:
	zbit_put_record(record);
	if (restored) {
		unsigned int nr = bitmap_weight(recorded, PTRS_PER_PTE);

		count_vm_event(ZBIT_RESTORED_EXTENTS);
		count_vm_events(ZBIT_RESTORED_PAGES, nr);
		trace_zbit_restore(mm, addr, nr);
		zbit_note_fault(mm, addr, HPAGE_PMD_NR);
		return true;
	}
	if (table)
		pte_free(mm, table);
	if (folio)
		folio_put(folio);
	return false;
}

/**
 * __zbit_fault() - deal with a fold before a fault looks at the page tables
 * @vma: zbit memory, with its lock or the mmap lock held
 * @addr: the faulting address
 *
 * Return: 0 if the fault is to go on, or else its result.
 */
vm_fault_t __zbit_fault(struct vm_area_struct *vma, unsigned long addr)
{
	struct zbit *zbit = vma->vm_mm->zbit;
	int err = zbit_import_extent(vma, addr);

	if (err)
		return vmf_error(err);

	if (xa_load(&zbit->folds, addr >> PMD_SHIFT) == ZBIT_BARE_FOLD &&
	    READ_ONCE(follow_sweeps) && zbit_follow_sweep(zbit, addr) &&
	    thp_vma_allowable_order(vma, vma->vm_flags, TVA_IN_PF | TVA_ENFORCE_SYSFS, PMD_ORDER) &&
	    zbit_restore_huge(vma, addr & PMD_MASK))
		return VM_FAULT_MAJOR;

	return __zbit_unfold(vma, addr, addr + 1, ZBIT_ANY_SWAP) ? VM_FAULT_OOM : 0;
}
