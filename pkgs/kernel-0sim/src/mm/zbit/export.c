// SPDX-License-Identifier: GPL-2.0-only
/*
 * Handing zbit memory to another process, an extent at a time.
 *
 * The cost follows what the memory holds and not its size: empty extents are
 * passed over, and a record goes out as it is. Other pages are read like any
 * remote memory, which brings them in from swap.
 *
 * The owner is meant to stand still meanwhile. Its pages may still change their
 * form, so each extent is first surveyed under one lock, for which pages are in
 * its record and which are elsewhere. The latter are then found wherever they are.
 */
#include <linux/oom.h>
#include <linux/pagewalk.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "../internal.h"
#include "zbit.h"

/**
 * struct zbit_survey - where the pages of an extent are
 * @record: has the pages in @recorded, if there are any
 * @recorded: as in &struct zbit_piece
 * @plain: likewise
 */
struct zbit_survey {
	struct zbit_record *record;
	DECLARE_BITMAP(recorded, PTRS_PER_PTE);
	DECLARE_BITMAP(plain, PTRS_PER_PTE);
};

static int zbit_stop_at_pmd(pmd_t *pmd, unsigned long addr, unsigned long end,
			    struct mm_walk *walk)
{
	if (pmd_none(pmdp_get_lockless(pmd)))
		return 0;

	*(unsigned long *)walk->private = addr;
	return 1;
}

/* The first extent in [addr, end) that has a fold or a PMD entry, or else @end. */
static unsigned long zbit_next_extent(struct mm_struct *mm, unsigned long addr, unsigned long end)
{
	static const struct mm_walk_ops ops = {
		.pmd_entry = zbit_stop_at_pmd,
		.walk_lock = PGWALK_RDLOCK,
	};
	unsigned long index = addr >> PMD_SHIFT;

	if (xa_find(&mm->zbit->folds, &index, (end - 1) >> PMD_SHIFT, XA_PRESENT))
		end = index << PMD_SHIFT;

	/* The folds first, since one may become a table. Pairs with those who erase one. */
	smp_rmb();
	if (addr < end)
		walk_page_range(mm, addr, end, &ops, &end);
	return end;
}

static bool zbit_survey_bare_fold(struct zbit *zbit, unsigned long addr, struct zbit_survey *s)
{
	xa_lock(&zbit->folds);
	if (xa_load(&zbit->folds, addr >> PMD_SHIFT) == ZBIT_BARE_FOLD)
		s->record = zbit_get_record(zbit, addr, s->recorded);
	xa_unlock(&zbit->folds);
	return s->record;
}

static bool zbit_survey_huge(struct vm_area_struct *vma, pmd_t *pmd, struct zbit_survey *s)
{
	spinlock_t *ptl = pmd_trans_huge_lock(pmd, vma);
	struct folio *folio = NULL;

	if (!ptl)
		return false;
	if (pmd_present(pmdp_get(pmd))) {
		folio = pmd_folio(pmdp_get(pmd));
		folio_get(folio);
	}
	spin_unlock(ptl);
	if (!folio)
		return false;

	zbit_find_data(folio, s->plain);
	if (!bitmap_empty(s->plain, PTRS_PER_PTE))
		s->record = zbit_make_record(vma->vm_mm->zbit, folio, s->plain);
	if (s->record) {
		bitmap_copy(s->recorded, s->plain, PTRS_PER_PTE);
		bitmap_zero(s->plain, PTRS_PER_PTE);
	}
	folio_put(folio);
	return true;
}

static bool zbit_survey_table(struct mm_struct *mm, pmd_t *pmd, unsigned long addr,
			      struct zbit_survey *s)
{
	unsigned int i;
	spinlock_t *ptl;
	pte_t *table;

	table = pte_offset_map_lock(mm, pmd, addr, &ptl);
	if (!table)
		return false;

	s->record = zbit_get_record(mm->zbit, addr, s->recorded);
	for (i = 0; i < PTRS_PER_PTE; i++) {
		pte_t pte = ptep_get(table + i);

		__assign_bit(i, s->recorded, pte_is_recorded(pte));
		__assign_bit(i, s->plain, !pte_none(pte) && !pte_is_recorded(pte));
	}
	pte_unmap_unlock(table, ptl);
	return true;
}

static int zbit_survey(struct vm_area_struct *vma, unsigned long addr, struct zbit_survey *s)
{
	struct mm_struct *mm = vma->vm_mm;
	pmd_t *pmd = mm_find_pmd(mm, addr);
	int err = zbit_import_extent(vma, addr);

	if (err || zbit_survey_bare_fold(mm->zbit, addr, s))
		return err;

	err = __zbit_unfold(vma, addr, addr + 1, ZBIT_ANY_SWAP);
	/* An entry that is neither is being replaced, and any of its pages may hold data. */
	if (!err && !zbit_survey_huge(vma, pmd, s) && !zbit_survey_table(mm, pmd, addr, s))
		bitmap_fill(s->plain, PTRS_PER_PTE);
	return err;
}

/* Returns the length of the piece, or an error. */
static long zbit_put_piece(struct mm_struct *mm, unsigned long addr, struct zbit_survey *s,
			   struct zbit_piece __user *buf)
{
	void *page __free(kfree) = kmalloc(PAGE_SIZE, GFP_KERNEL);
	struct zbit_piece piece = {};
	u8 __user *out = buf->data;
	unsigned int i;

	if (!page)
		return -ENOMEM;

	bitmap_to_arr64(piece.recorded, s->recorded, PTRS_PER_PTE);
	bitmap_to_arr64(piece.plain, s->plain, PTRS_PER_PTE);
	if (!bitmap_empty(s->recorded, PTRS_PER_PTE)) {
		piece.record_len = s->record->len;
		if (copy_to_user(out, s->record->bytes, piece.record_len))
			return -EFAULT;
		out += piece.record_len;
	}
	if (copy_to_user(buf, &piece, sizeof(piece)))
		return -EFAULT;

	for_each_set_bit(i, s->plain, PTRS_PER_PTE) {
		if (access_remote_vm(mm, addr + i * PAGE_SIZE, page, PAGE_SIZE, 0) != PAGE_SIZE)
			return -EIO;
		if (copy_to_user(out, page, PAGE_SIZE))
			return -EFAULT;
		out += PAGE_SIZE;
	}
	return out - (u8 __user *)buf;
}

int zbit_export(struct mm_struct *mm, struct zbit_transfer *t)
{
	struct zbit_survey s = {};
	struct vm_area_struct *vma;
	long ret = -EINVAL;

	if (t->len < ZBIT_MAX_PIECE)
		return -EINVAL;
	if (mmap_read_lock_killable(mm))
		return -EINTR;

	vma = zbit_vma_of_range(mm, t->addr, t->end);
	if (vma) {
		t->addr = zbit_next_extent(mm, t->addr, t->end);
		ret = t->addr < t->end ? zbit_survey(vma, t->addr, &s) : 0;
	}
	mmap_read_unlock(mm);

	if (!ret && t->addr < t->end)
		ret = zbit_put_piece(mm, t->addr, &s, u64_to_user_ptr(t->buf));
	zbit_put_record(s.record);
	if (ret < 0)
		return ret;
	t->len = ret;

	/* What the OOM reaper has taken looks like holes. */
	if (check_stable_address_space(mm))
		return -ESRCH;

	/* The owner would, but it is not running. */
	zbit_evict(mm);
	return 0;
}
