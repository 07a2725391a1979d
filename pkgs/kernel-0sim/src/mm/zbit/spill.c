// SPDX-License-Identifier: GPL-2.0-only
/*
 * Freeing pages as soon as they are written to swap.
 *
 * Reclaim and zswap's writeback only start the write, and leave the page for
 * vmscan's next pass. Where zbit does the evicting, there is none until RAM is
 * full of such pages. So the end of each write notes its swap entry, and a
 * worker frees the page if it is still in the swap cache, clean and unused.
 *
 * The page no longer tells whose it was, so this holds for all that is written
 * once any process has opted in. It is only a hint: what the queue has no room
 * for, or the worker finds busy, is left to vmscan.
 */
#include <linux/kfifo.h>
#include <linux/moduleparam.h>
#include <linux/pagemap.h>
#include <linux/swap.h>
#include <linux/swapops.h>
#include <linux/workqueue.h>

#include "../internal.h"
#include "../swap.h"
#include "zbit.h"

static bool free_written __read_mostly = true;
module_param(free_written, bool, 0644);

/* Together these keep up with 640 MiB of small pages a second. */
#define ZBIT_WRITTEN_MAX	8192
#define ZBIT_WRITTEN_DELAY	(HZ / 20)

/* The lock is for writers. The one reader, the worker, needs none. */
static DECLARE_KFIFO(zbit_written, swp_entry_t, ZBIT_WRITTEN_MAX);
static DEFINE_SPINLOCK(zbit_written_lock);

/* @folio is isolated. Returns whether that reference is the only one left. */
static bool zbit_uncache(struct folio *folio, swp_entry_t entry)
{
	bool done;

	if (folio_test_unevictable(folio) || !folio_trylock(folio))
		return false;

	/* remove_mapping() refuses a folio that is dirty, mapped or held. */
	done = folio_test_swapcache(folio) && folio->swap.val == entry.val &&
	       !folio_test_writeback(folio) && !folio_contain_hwpoisoned_page(folio) &&
	       remove_mapping(swap_address_space(entry), folio);
	folio_unlock(folio);
	return done;
}

static void zbit_free_written_folio(swp_entry_t entry)
{
	struct folio *folio;
	bool wanted, isolated;

	folio = filemap_get_folio(swap_address_space(entry), swap_cache_index(entry));
	if (IS_ERR(folio))
		return;

	/*
	 * Reclaim keeps a folio off the LRU until it has flushed the TLBs, so
	 * no stale entry leads to one that can be isolated.
	 */
	wanted = !folio_mapped(folio) && !folio_contain_hwpoisoned_page(folio);
	isolated = wanted && folio_isolate_lru(folio);
	folio_put(folio);
	if (!isolated) {
		/* For the next pass, when reclaim has put it back. */
		if (wanted)
			__zbit_note_written(entry);
		return;
	}

	if (zbit_uncache(folio, entry)) {
		folio_clear_active(folio);
		folio_put(folio);
	} else {
		folio_putback_lru(folio);
	}
}

static void zbit_free_written(struct work_struct *work)
{
	unsigned int nr = kfifo_len(&zbit_written);
	swp_entry_t entry;

	/* The end of a write leaves its folio in a batch, with a reference. */
	lru_add_drain_all();

	while (nr-- && kfifo_get(&zbit_written, &entry)) {
		/* Keeps swapoff from freeing the swap cache. */
		struct swap_info_struct *si = get_swap_device(entry);

		if (si) {
			zbit_free_written_folio(entry);
			put_swap_device(si);
		}
		cond_resched();
	}
}

static DECLARE_DELAYED_WORK(zbit_written_work, zbit_free_written);

/* Context: Any, as this is the end of a bio. */
void __zbit_note_written(swp_entry_t entry)
{
	if (READ_ONCE(free_written) &&
	    kfifo_in_spinlocked(&zbit_written, &entry, 1, &zbit_written_lock))
		queue_delayed_work(system_unbound_wq, &zbit_written_work, ZBIT_WRITTEN_DELAY);
}

static int __init zbit_spill_init(void)
{
	INIT_KFIFO(zbit_written);
	return 0;
}
subsys_initcall(zbit_spill_init);
