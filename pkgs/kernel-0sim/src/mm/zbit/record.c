// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeping a whole extent as one record.
 *
 * A page in zswap costs a slot, an entry, a place in a tree and one in a page
 * table, and a trip through reclaim each way. For a guest's memory map that is
 * several times what the page itself compresses to. So a huge page that is
 * regular enough is encoded in one pass (record_codec.c), and needs none of it.
 *
 * A record's bytes never change. Its pages leave it one by one as they are
 * restored (restore.c) or zapped, and it goes with the last of them. The price
 * is that it cannot be written to swap, and is no smaller for those that left.
 *
 * A page that is in a record has a marker in its PTE, so nobody takes it for a
 * hole, and it leaves under the PTE lock. If the table is folded, the record
 * says which PTEs had markers, and a page leaves under the lock of the folds.
 * The xa_lock of zbit->records nests inside both.
 *
 * Only a huge page or an awaited extent becomes a record, and a table goes back
 * to being either only under the mmap and VMA write locks. So whoever has seen a
 * marker under either read lock can find no other record there than the marker's.
 *
 * A record is found by its address, and is unknown outside zbit memory. So
 * whatever moves a VMA or changes its attributes restores the range first.
 */
#include <linux/moduleparam.h>
#include <linux/slab.h>
#include <linux/zswap.h>

#include "record_codec.h"
#include "zbit.h"

static bool make_records __read_mostly = true;
module_param_named(records, make_records, bool, 0644);

static_assert(RECORD_PAGE_SIZE == PAGE_SIZE && RECORD_PAGES == PTRS_PER_PTE);

static size_t zbit_record_size(unsigned int len)
{
	return kmalloc_size_roundup(struct_size_t(struct zbit_record, bytes, len));
}

/* A record of @pages from bytes that are well-formed, or NULL if there is no room. */
struct zbit_record *zbit_alloc_record(const u8 *bytes, unsigned int len,
				      const unsigned long *pages)
{
	size_t size = zbit_record_size(len);
	struct zbit_record *record;

	if (!zswap_take_room(size))
		return NULL;

	record = kmalloc(size, ZBIT_GFP);
	if (!record) {
		zswap_return_room(size);
		return NULL;
	}
	refcount_set(&record->ref, 1);
	record->len = len;
	bitmap_copy(record->pages, pages, PTRS_PER_PTE);
	memcpy(record->bytes, bytes, len);
	return record;
}

/* Encode a huge page with these pages of @data. NULL if it is irregular, or there is no room. */
struct zbit_record *zbit_make_record(struct zbit *zbit, struct folio *folio,
				     const unsigned long *data)
{
	struct zbit_record *record;
	struct record_workspace *ws;
	unsigned int len;
	bool avx2;

	if (!READ_ONCE(make_records) || !zswap_has_room())
		return NULL;

	ws = xchg(&zbit->workspace, NULL) ?: kvmalloc(sizeof(*ws), ZBIT_GFP);
	if (!ws)
		return NULL;

	avx2 = zbit_avx2_begin();
	len = record_encode(folio_address(folio), data, ws, avx2);
	zbit_avx2_end(avx2);

	record = len ? zbit_alloc_record(ws->record, len, data) : NULL;
	kvfree(xchg(&zbit->workspace, ws));
	return record;
}

/* @record has been put in zbit->records. */
void zbit_count_record(struct zbit *zbit, const struct zbit_record *record)
{
	atomic_long_add(zbit_record_size(record->len), &zbit->record_bytes);
}

/**
 * zbit_add_record() - encode a huge page, and file the record under its address
 * @zbit: the state of its address space, whose mmap lock is held
 * @addr: its address
 * @folio: the huge page, frozen
 * @data: which of its pages are not zero
 *
 * The caller must then either put markers in place, or forget the pages again.
 *
 * Return: false if the huge page is irregular, or if there is no room.
 */
bool zbit_add_record(struct zbit *zbit, unsigned long addr, struct folio *folio,
		     const unsigned long *data)
{
	struct zbit_record *record = zbit_make_record(zbit, folio, data);
	int err;

	if (!record)
		return false;

	xa_lock(&zbit->records);
	err = __xa_insert(&zbit->records, addr >> PMD_SHIFT, record, ZBIT_GFP);
	if (err)
		zbit_put_record(record);
	else
		zbit_count_record(zbit, record);
	xa_unlock(&zbit->records);
	return !err;
}

/* What killing @mm would free, beyond its pages and page tables. */
unsigned long zbit_record_pages(struct mm_struct *mm)
{
	if (!mm_is_zbit(mm))
		return 0;
	return atomic_long_read(&mm->zbit->record_bytes) >> PAGE_SHIFT;
}

/**
 * zbit_get_record() - take a reference to the record of an extent, if it has one
 * @zbit: the state of the address space
 * @addr: any address in the extent
 * @pages: gets the pages that are still in the record, or none
 *
 * Return: the record, or NULL.
 */
struct zbit_record *zbit_get_record(struct zbit *zbit, unsigned long addr,
				    unsigned long *pages)
{
	struct zbit_record *record;

	xa_lock(&zbit->records);
	record = xa_load(&zbit->records, addr >> PMD_SHIFT);
	if (record) {
		refcount_inc(&record->ref);
		bitmap_copy(pages, record->pages, PTRS_PER_PTE);
	} else {
		bitmap_zero(pages, PTRS_PER_PTE);
	}
	xa_unlock(&zbit->records);
	return record;
}

void zbit_put_record(struct zbit_record *record)
{
	if (record && refcount_dec_and_test(&record->ref)) {
		zswap_return_room(zbit_record_size(record->len));
		kfree(record);
	}
}

/**
 * zbit_forget_pages() - take pages out of the record of their extent, if it has one
 * @mm: the address space
 * @addr: the first page
 * @nr: how many, all in one extent
 *
 * Return: whether a record is left.
 */
bool zbit_forget_pages(struct mm_struct *mm, unsigned long addr, unsigned int nr)
{
	struct xarray *records = &mm->zbit->records;
	struct zbit_record *record;

	xa_lock(records);
	record = xa_load(records, addr >> PMD_SHIFT);
	if (record) {
		bitmap_clear(record->pages, pte_index(addr), nr);
		if (bitmap_empty(record->pages, PTRS_PER_PTE)) {
			atomic_long_sub(zbit_record_size(record->len), &mm->zbit->record_bytes);
			zbit_put_record(__xa_erase(records, addr >> PMD_SHIFT));
			record = NULL;
		}
	}
	xa_unlock(records);
	return record;
}

/**
 * zbit_decode() - decode some pages of a record
 * @bytes: the record's bytes
 * @len: their length
 * @pages: where to put each of @nr pages, or NULL for one that is not wanted
 * @first: the number of the first of them in the extent
 * @nr: how many
 *
 * Return: 0, -ENOMEM, or -EINVAL if the bytes are malformed.
 */
int zbit_decode(const u8 *bytes, unsigned int len, u64 *const *pages,
		unsigned int first, unsigned int nr)
{
	u8 *scratch = kmalloc(RECORD_BLOCK_SIZE, GFP_KERNEL);
	bool avx2;
	int err;

	if (!scratch)
		return -ENOMEM;

	avx2 = nr > 1 && zbit_avx2_begin();
	err = record_decode(bytes, len, pages, first, nr, scratch, avx2);
	zbit_avx2_end(avx2);
	kfree(scratch);
	return err;
}
