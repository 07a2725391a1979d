// SPDX-License-Identifier: GPL-2.0-only
/*
 * Recycling huge pages.
 *
 * A task that streams through memory evicts one huge page for each that it
 * faults in, and clearing the new one would cost as much as scanning the old.
 * The scan has shown which few pages of the old one need clearing. So it is
 * kept as a spare, for the next fault in the same address space.
 *
 * A spare is like a folio that has just been allocated: it has one reference,
 * is on no LRU and is charged to nobody. Reclaim cannot reach it, so there are
 * only a few.
 */
#include <linux/cpuset.h>
#include <linux/memcontrol.h>
#include <linux/mempolicy.h>
#include <linux/moduleparam.h>

#include "../internal.h"
#include "zbit.h"

static bool recycle __read_mostly = true;
module_param(recycle, bool, 0644);

/* Spares may add this fraction to the window, or else one huge page. */
#define ZBIT_SPARE_DIVISOR	16

/* Racy, so that each evicting task may add one too many. */
static bool zbit_wants_spare(struct zbit *zbit)
{
	unsigned long room = READ_ONCE(zbit->window) / ZBIT_SPARE_DIVISOR;

	/* Poisoning overwrites a page when it is freed. */
	return READ_ONCE(recycle) && !page_poisoning_enabled_static() &&
	       READ_ONCE(zbit->nr_spares) < umax(room / HPAGE_PMD_NR, 1);
}

/*
 * Free a folio and allocate it again, as compaction does with its own free
 * lists, so that nothing of its past survives but its contents.
 */
static bool zbit_renew_folio(struct folio *folio)
{
	struct page *page = &folio->page;

	folio_unqueue_deferred_split(folio);
	mem_cgroup_uncharge(folio);
	if (!free_pages_prepare(page, HPAGE_PMD_ORDER))
		return false;

	post_alloc_hook(page, HPAGE_PMD_ORDER, __GFP_MOVABLE);
	prep_compound_page(page, HPAGE_PMD_ORDER);
	page_rmappable_folio(page);
	set_page_refcounted(page);
	return true;
}

/**
 * zbit_put_spare() - keep or free an evicted huge page
 * @mm: the address space that it came from
 * @folio: isolated, unmapped and unlocked. This takes the caller's reference.
 * @data: which of its pages are not zero
 */
void zbit_put_spare(struct mm_struct *mm, struct folio *folio,
		    const unsigned long *data)
{
	struct zbit *zbit = mm->zbit;

	VM_WARN_ON_ONCE_FOLIO(folio_mapped(folio) || folio_test_lru(folio), folio);

	folio_clear_active(folio);

	/* A PFN walker may have taken a reference since the scan. */
	if (!zbit_wants_spare(zbit) || !folio_ref_freeze(folio, 1)) {
		folio_put(folio);
		return;
	}
	if (!zbit_renew_folio(folio))
		return;

	if (!bitmap_empty(data, PTRS_PER_PTE))
		zbit_clear_pages(folio, data);

	spin_lock(&zbit->spares_lock);
	list_add(&folio->lru, &zbit->spares);
	WRITE_ONCE(zbit->nr_spares, zbit->nr_spares + 1);
	spin_unlock(&zbit->spares_lock);
}

/* memory_failure() cannot take a spare, and only marks the one page. */
static bool zbit_spare_is_poisoned(struct folio *folio)
{
	unsigned int i;

	for (i = 0; i < HPAGE_PMD_NR; i++) {
		if (PageHWPoison(folio_page(folio, i)))
			return true;
	}
	return false;
}

static struct folio *__zbit_pop_spare(struct zbit *zbit)
{
	struct folio *folio;

	spin_lock(&zbit->spares_lock);
	folio = list_first_entry_or_null(&zbit->spares, struct folio, lru);
	if (folio) {
		list_del(&folio->lru);
		WRITE_ONCE(zbit->nr_spares, zbit->nr_spares - 1);
	}
	spin_unlock(&zbit->spares_lock);
	return folio;
}

/* A poisoned spare is leaked, since the allocator would hand it out again. */
static struct folio *zbit_pop_spare(struct zbit *zbit)
{
	struct folio *folio;

	do {
		folio = __zbit_pop_spare(zbit);
	} while (folio && zbit_spare_is_poisoned(folio));
	return folio;
}

/* Whether the allocator would have chosen the node of @folio too. */
static bool zbit_spare_suits(struct folio *folio, struct vm_area_struct *vma)
{
#ifdef CONFIG_NUMA
	if (vma_policy(vma) || current->mempolicy)
		return false;
#endif
	return folio_nid(folio) == numa_mem_id() &&
	       node_isset(folio_nid(folio), cpuset_current_mems_allowed);
}

/* A huge page of zeros for a fault in @vma, which is zbit memory, or NULL. */
struct folio *__zbit_take_spare(struct vm_area_struct *vma)
{
	struct folio *folio = zbit_pop_spare(vma->vm_mm->zbit);

	if (!folio)
		return NULL;

	if (!zbit_spare_suits(folio, vma)) {
		folio_put(folio);
		return NULL;
	}

	count_vm_event(ZBIT_RECYCLED_FOLIOS);
	return folio;
}

void zbit_free_spares(struct zbit *zbit)
{
	struct folio *folio;

	while ((folio = zbit_pop_spare(zbit)))
		folio_put(folio);
}
