// SPDX-License-Identifier: GPL-2.0-only
/*
 * zbit: anonymous memory whose zero pages cost nothing once they are evicted.
 *
 * A simulated machine with terabytes of RAM holds mostly zeros. Swap knows a
 * zero page when it sees one, but still spends a slot, a PTE and their
 * bookkeeping on it. zbit unmaps it instead, so that the next fault supplies a
 * fresh one (drop.c). It also has the faulting task evict the oldest memory, so
 * that reclaim keeps pace with any rate of faults (evict.c), and then frees its
 * page tables (fold.c). The price is one scan of each evicted page, and a
 * policy that knows little about recency. sieve.c, spare.c and promote.c only
 * make this faster. Most of what is not zero is the machine's memory map, which
 * is so regular that a whole huge page of it is kept as one record (record.c).
 *
 * This file is the opt-in. A process opts in with prctl(), and stays opted in
 * across execve(), so that a launcher can do it for a program that has never
 * heard of zbit. Its zbit memory is then whatever it marks both MADV_HUGEPAGE
 * and MADV_DONTFORK, which is how QEMU marks a guest's RAM.
 */
#include <linux/export.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "zbit.h"

#define CREATE_TRACE_POINTS
#include <trace/events/zbit.h>

/* Eviction spares the newest extent, so a window must have room for another. */
static_assert(ZBIT_MIN_WINDOW >= 2 * PMD_SIZE);

/* Whether any process has ever opted in. KVM looks too, and may be a module. */
DEFINE_STATIC_KEY_FALSE(zbit_used);
EXPORT_SYMBOL_GPL(zbit_used);

static struct lock_class_key zbit_records_class;

static struct zbit *zbit_alloc(unsigned long window)
{
	struct zbit *zbit = kzalloc(sizeof(*zbit), GFP_KERNEL_ACCOUNT);

	if (!zbit)
		return NULL;

	zbit->window = window;
	INIT_LIST_HEAD(&zbit->fifo);
	xa_init_flags(&zbit->extents, XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&zbit->evicted);
	xa_init_flags(&zbit->folds, XA_FLAGS_ACCOUNT);
	xa_init_flags(&zbit->records, XA_FLAGS_ACCOUNT);
	/* It nests inside that of the folds, whose class it would share. */
	lockdep_set_class(&zbit->records.xa_lock, &zbit_records_class);
	mutex_init(&zbit->import_lock);
	spin_lock_init(&zbit->spares_lock);
	INIT_LIST_HEAD(&zbit->spares);
	return zbit;
}

/* Opt the caller in, or change its window. */
int zbit_prctl(unsigned long window_bytes)
{
	unsigned long window = window_bytes >> PAGE_SHIFT;
	struct zbit *zbit, *old;

	if (window_bytes < ZBIT_MIN_WINDOW)
		return -EINVAL;

	zbit = zbit_alloc(window);
	if (!zbit)
		return -ENOMEM;

	static_branch_enable(&zbit_used);

	/* Publishes the initialised state to READ_ONCE(mm->zbit). */
	old = cmpxchg(&current->mm->zbit, NULL, zbit);
	if (old) {
		WRITE_ONCE(old->window, window);
		zbit_free_spares(old);
		kfree(zbit);
	}
	return 0;
}

/* @mm is about to replace the caller's, and nobody else can see it yet. */
int zbit_execve(struct mm_struct *mm)
{
	struct zbit *old = current->mm ? READ_ONCE(current->mm->zbit) : NULL;

	if (!old)
		return 0;

	mm->zbit = zbit_alloc(READ_ONCE(old->window));
	return mm->zbit ? 0 : -ENOMEM;
}

void zbit_mm_exit(struct mm_struct *mm)
{
	struct zbit *zbit = mm->zbit;
	unsigned long index = 0;

	if (!zbit)
		return;

	/* A failed insertion can leave empty nodes, so not xa_empty(). */
	WARN_ON_ONCE(xa_find(&zbit->folds, &index, ULONG_MAX, XA_PRESENT));
	WARN_ON_ONCE(xa_find(&zbit->records, &index, ULONG_MAX, XA_PRESENT));
	xa_destroy(&zbit->folds);
	xa_destroy(&zbit->records);
	kvfree(zbit->workspace);
	if (zbit->supplier)
		zbit_hang_up(zbit->supplier);
	zbit_free_extents(&zbit->evicted);
	zbit_free_extents(&zbit->fifo);
	xa_destroy(&zbit->extents);
	zbit_free_spares(zbit);
	kfree(zbit);
}
