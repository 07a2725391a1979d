// SPDX-License-Identifier: GPL-2.0-only
/*
 * Filling zbit memory from another process, as each extent is first needed.
 *
 * An extent that has yet to come has a special fold, so everything that minds
 * folds finds it. Whoever needs it asks the supplier (file.c), and then makes a
 * record, a page table or both from the answer. The supplier takes no lock of
 * the address space for that, since the task that waits for it holds one.
 *
 * A piece is not trusted. It is checked as a whole when it is supplied, so that
 * reading its record cannot fail later.
 */
#include <linux/memcontrol.h>
#include <linux/rmap.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include <asm/pgalloc.h>

#include "../internal.h"
#include "record_codec.h"
#include "zbit.h"

static int zbit_attach_extent(struct mm_struct *mm, unsigned long addr)
{
	p4d_t *p4d = p4d_alloc(mm, pgd_offset(mm, addr), addr);
	pud_t *pud = p4d ? pud_alloc(mm, p4d, addr) : NULL;
	pmd_t *pmd = pud ? pmd_alloc(mm, pud, addr) : NULL;

	if (!pmd)
		return -ENOMEM;
	if (!pmd_none(pmdp_get(pmd)))
		return -EBUSY;
	return xa_insert(&mm->zbit->folds, addr >> PMD_SHIFT, ZBIT_AWAITED_FOLD, GFP_KERNEL_ACCOUNT);
}

/* Fails with -EBUSY at an extent that is not empty, and leaves the earlier ones attached. */
int zbit_attach(struct mm_struct *mm, unsigned long addr, unsigned long end)
{
	struct vm_area_struct *vma;
	int err = -EINVAL;

	if (mmap_write_lock_killable(mm))
		return -EINTR;

	vma = zbit_vma_of_range(mm, addr, end);
	if (vma) {
		vma_start_write(vma);
		err = anon_vma_prepare(vma);
	}
	for (; !err && addr < end; addr += PMD_SIZE) {
		err = fatal_signal_pending(current) ? -EINTR : zbit_attach_extent(mm, addr);
		cond_resched();
	}
	mmap_write_unlock(mm);
	return err;
}

static const unsigned long *zbit_bitmap(const __u64 *words)
{
	return (const unsigned long *)words;
}

/* Returns 0 if the @len bytes at @piece are a well-formed piece. */
int zbit_check_piece(const struct zbit_piece *piece, size_t len)
{
	const unsigned long *recorded = zbit_bitmap(piece->recorded);
	const unsigned long *plain = zbit_bitmap(piece->plain);
	u64 **nowhere;
	int err;

	if (len < sizeof(*piece) || piece->pad || piece->record_len > RECORD_MAX_SIZE ||
	    !piece->record_len != bitmap_empty(recorded, PTRS_PER_PTE) ||
	    bitmap_intersects(recorded, plain, PTRS_PER_PTE) ||
	    len != sizeof(*piece) + piece->record_len + bitmap_weight(plain, PTRS_PER_PTE) * PAGE_SIZE)
		return -EINVAL;
	if (!piece->record_len)
		return 0;

	nowhere = kcalloc(PTRS_PER_PTE, sizeof(*nowhere), GFP_KERNEL);
	if (!nowhere)
		return -ENOMEM;
	err = zbit_decode(piece->data, piece->record_len, nowhere, 0, PTRS_PER_PTE);
	kfree(nowhere);
	return err;
}

/**
 * struct zbit_arrival - an extent that is ready to be put in place
 * @record: its record, or NULL
 * @table: a page table for it, or NULL if it has no @pages
 * @nr_pages: how many of @pages are not NULL
 * @pages: the pages that are not in @record, and not zero
 */
struct zbit_arrival {
	struct zbit_record *record;
	pgtable_t table;
	unsigned int nr_pages;
	u64 **pages;
};

static int zbit_add_pages(struct zbit_arrival *a, struct vm_area_struct *vma, unsigned long addr,
			  const unsigned long *which)
{
	unsigned int i;

	for_each_set_bit(i, which, PTRS_PER_PTE) {
		a->pages[i] = zbit_new_page(vma, addr + i * PAGE_SIZE);
		if (!a->pages[i])
			return -ENOMEM;
		a->nr_pages++;
	}
	return 0;
}

static int zbit_unpack(struct zbit_arrival *a, struct vm_area_struct *vma, unsigned long addr,
		       const struct zbit_piece *piece)
{
	const unsigned long *recorded = zbit_bitmap(piece->recorded);
	const u8 *in = piece->data + piece->record_len;
	unsigned int i;
	int err = 0;

	if (piece->record_len)
		a->record = zbit_alloc_record(piece->data, piece->record_len, recorded);

	/* With no room in the pool, its pages go the way of any others. */
	if (piece->record_len && !a->record)
		err = zbit_add_pages(a, vma, addr, recorded) ?:
		      zbit_decode(piece->data, piece->record_len, a->pages, 0, PTRS_PER_PTE);

	err = err ?: zbit_add_pages(a, vma, addr, zbit_bitmap(piece->plain));
	if (err || !a->nr_pages)
		return err;

	for_each_set_bit(i, zbit_bitmap(piece->plain), PTRS_PER_PTE) {
		memcpy(a->pages[i], in, PAGE_SIZE);
		in += PAGE_SIZE;
	}
	a->table = pte_alloc_one(vma->vm_mm);
	return a->table ? 0 : -ENOMEM;
}

static void zbit_install_arrival(struct zbit_arrival *a, struct vm_area_struct *vma,
				 unsigned long addr, const unsigned long *markers)
{
	pte_t *ptes = page_address(a->table);
	struct mm_struct *mm = vma->vm_mm;
	unsigned int i;

	if (markers)
		zbit_set_markers(ptes, markers);
	for (i = 0; i < PTRS_PER_PTE; i++) {
		if (a->pages[i])
			zbit_map_page(vma, addr + i * PAGE_SIZE, ptes + i, a->pages[i]);
		a->pages[i] = NULL;
	}
	add_mm_counter(mm, MM_ANONPAGES, a->nr_pages);
	pmd_install(mm, mm_find_pmd(mm, addr), &a->table);
}

/* Takes what it uses out of @a. That is nothing if the extent has been zapped meanwhile. */
static int zbit_replace_awaited(struct zbit_arrival *a, struct vm_area_struct *vma,
				unsigned long addr)
{
	struct zbit *zbit = vma->vm_mm->zbit;
	unsigned long index = addr >> PMD_SHIFT;
	struct zbit_record *record = a->record;
	int err = 0;

	/* So that filing the record needs no memory. */
	if (record && xa_reserve(&zbit->records, index, GFP_KERNEL_ACCOUNT))
		return -ENOMEM;

	xa_lock(&zbit->folds);
	if (xa_load(&zbit->folds, index) != ZBIT_AWAITED_FOLD)
		goto unlock;

	if (record) {
		err = xa_err(xa_store(&zbit->records, index, record, GFP_NOWAIT));
		if (err)
			goto unlock;
		zbit_count_record(zbit, record);
		a->record = NULL;
	}
	if (record && !a->table) {
		__xa_store(&zbit->folds, index, ZBIT_BARE_FOLD, GFP_NOWAIT);
		goto unlock;
	}

	if (a->table)
		zbit_install_arrival(a, vma, addr, record ? record->pages : NULL);
	/* Whoever finds the fold gone must find the table. */
	smp_wmb();
	__xa_erase(&zbit->folds, index);
unlock:
	xa_unlock(&zbit->folds);
	if (a->record)
		xa_release(&zbit->records, index);
	return err;
}

static int zbit_import_piece(struct vm_area_struct *vma, unsigned long addr,
			     const struct zbit_piece *piece)
{
	struct zbit_arrival a = { .pages = kcalloc(PTRS_PER_PTE, sizeof(*a.pages), GFP_KERNEL) };
	int err;

	if (!a.pages)
		return -ENOMEM;

	err = zbit_unpack(&a, vma, addr, piece) ?: zbit_replace_awaited(&a, vma, addr);
	if (!err && a.nr_pages)
		zbit_note_fault(vma->vm_mm, addr, a.nr_pages);

	if (a.table)
		pte_free(vma->vm_mm, a.table);
	zbit_free_pages(a.pages, PTRS_PER_PTE);
	zbit_put_record(a.record);
	return err;
}

static bool zbit_is_awaited(struct zbit *zbit, unsigned long addr)
{
	return xa_load(&zbit->folds, addr >> PMD_SHIFT) == ZBIT_AWAITED_FOLD;
}

/**
 * zbit_import_extent() - get an extent from the supplier, if it has yet to come
 * @vma: zbit memory, with its lock or the mmap lock held
 * @addr: any address in the extent
 *
 * The extent may have a fold afterwards too, but an ordinary one.
 *
 * Return: 0, -ENOMEM, -EINTR for a fatal signal, or -EIO if the supplier has gone.
 */
int zbit_import_extent(struct vm_area_struct *vma, unsigned long addr)
{
	struct zbit *zbit = vma->vm_mm->zbit;
	struct zbit_piece *piece;
	int err = 0;

	if (!zbit_is_awaited(zbit, addr))
		return 0;
	if (mutex_lock_killable(&zbit->import_lock))
		return -EINTR;

	if (zbit_is_awaited(zbit, addr)) {
		piece = zbit_ask_supplier(zbit, addr & PMD_MASK);
		err = PTR_ERR_OR_ZERO(piece) ?: zbit_import_piece(vma, addr & PMD_MASK, piece);
		if (!IS_ERR(piece))
			kvfree(piece);
	}
	mutex_unlock(&zbit->import_lock);
	return err;
}
