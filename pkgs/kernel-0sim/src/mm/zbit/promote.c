// SPDX-License-Identifier: GPL-2.0-only
/*
 * Promoting a refaulted extent to a huge page.
 *
 * An evicted extent that holds any data comes back a page at a time. That suits
 * a guest that follows a pointer into it, but one that writes all over it would
 * take 512 faults. The second shows itself by filling holes and markers, and
 * once it has spent about as much on that as a huge page costs, the extent is
 * collapsed.
 *
 * Like eviction, this waits until the task is on its way out of the kernel,
 * since it needs the mmap lock for writing.
 */
#include <linux/mm.h>
#include <linux/moduleparam.h>
#include <linux/resume_user_mode.h>
#include <linux/swap.h>
#include <linux/swapops.h>

#include "../internal.h"
#include "zbit.h"

static bool promote __read_mostly = true;
module_param(promote, bool, 0644);

/* Fills between one attempt on an extent and the next. */
#define ZBIT_PROMOTE_FILLS	64
/* A collapse swaps all pages in, and each costs as much as a fault. */
#define ZBIT_PROMOTE_MAX_SWAP	64

/* A fault is filling a hole or a marker at @addr with a small page. */
void zbit_note_fill(struct mm_struct *mm, unsigned long addr)
{
	struct zbit *zbit = mm->zbit;

	if (!READ_ONCE(promote) || mm != current->mm ||
	    zbit_count_fill(zbit, addr >> PMD_SHIFT) % ZBIT_PROMOTE_FILLS)
		return;

	/* If this displaces another task's request, that one will ask again. */
	WRITE_ONCE(zbit->to_promote, addr | ~PMD_MASK);
	set_notify_resume(current);
}

static bool zbit_worth_promoting(struct mm_struct *mm, unsigned long addr)
{
	pmd_t *pmd = mm_find_pmd(mm, addr);
	unsigned int i, nr_swapped = 0;
	spinlock_t *ptl;
	pte_t *table;

	table = pmd ? pte_offset_map_lock(mm, pmd, addr, &ptl) : NULL;
	if (!table)
		return false;

	for (i = 0; i < PTRS_PER_PTE; i++)
		nr_swapped += pte_is_swapped(ptep_get(table + i));
	pte_unmap_unlock(table, ptl);
	return nr_swapped <= ZBIT_PROMOTE_MAX_SWAP;
}

/* Drops and takes the mmap lock, so @vma is stale afterwards. */
static void zbit_collapse(struct vm_area_struct *vma, unsigned long addr)
{
	struct mm_struct *mm = vma->vm_mm;
	struct vm_area_struct *prev;
	int nr_restored;

	/* The collapse would read the record once for each marker. */
	nr_restored = zbit_restore_pages(vma, mm_find_pmd(mm, addr), addr, PTRS_PER_PTE);
	if (nr_restored < 0)
		return;

	if (madvise_collapse(vma, &prev, addr, addr + PMD_SIZE)) {
		/* Even a failure may have swapped pages in. */
		zbit_note_fault(mm, addr, nr_restored);
		return;
	}

	zbit_note_fault(mm, addr, HPAGE_PMD_NR);
	zbit_start_sweep(mm->zbit, addr);
	count_vm_event(ZBIT_PROMOTED_EXTENTS);
}

/* Collapse the extent that a fault in @mm, the caller's own, has asked for. */
void zbit_promote(struct mm_struct *mm)
{
	struct zbit *zbit = READ_ONCE(mm->zbit);
	struct vm_area_struct *vma;
	unsigned long addr;

	if (!READ_ONCE(zbit->to_promote))
		return;

	addr = xchg(&zbit->to_promote, 0);
	if (!addr || mmap_read_lock_killable(mm))
		return;

	addr &= PMD_MASK;
	vma = vma_lookup(mm, addr);
	if (vma && vma_is_zbit(vma) && vma->vm_end - addr >= PMD_SIZE &&
	    thp_vma_allowable_order(vma, vma->vm_flags, TVA_ENFORCE_SYSFS, PMD_ORDER) &&
	    zbit_worth_promoting(mm, addr))
		zbit_collapse(vma, addr);
	mmap_read_unlock(mm);
}
