// SPDX-License-Identifier: GPL-2.0-only
/*
 * The shadow MMU's metadata for each 4KiB page, allocated 2MiB at a time.
 *
 * A page needs the head of a reverse map and a count of write trackers.  As
 * arrays over a whole memslot, those take 2.5GiB for each TiB of a guest, however
 * little of it is mapped.  So a memslot has only a pointer for each 2MiB extent,
 * and an extent's metadata is allocated when the first of its pages needs it.
 *
 * An extent is not freed the moment that it becomes empty, because walkers of
 * the reverse map zap SPTEs while they point into it.  Instead, each allocation
 * pays for a look at the two oldest extents, at the start of a later page fault.
 * That keeps the total within about twice the most that were in use at once.
 */
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "extent.h"

#define KVM_EXTENT_VISITS	2

static struct kmem_cache *extent_cache;

/* Like kvm_find_extent(), but takes a missing extent from @cache. */
struct kvm_mmu_extent *kvm_get_extent(struct kvm *kvm, struct kvm_mmu_memory_cache *cache,
				      const struct kvm_memory_slot *slot, gfn_t gfn)
{
	struct kvm_mmu_extent *extent = kvm_find_extent(slot, gfn);

	lockdep_assert_held_write(&kvm->mmu_lock);

	if (extent)
		return extent;

	extent = kvm_mmu_memory_cache_alloc(cache);
	extent->home = kvm_extent_home(slot, gfn);
	list_add_tail(&extent->link, &kvm->arch.mmu_extents);
	kvm->arch.mmu_extent_visits += KVM_EXTENT_VISITS;
	rcu_assign_pointer(*extent->home, extent);

	return extent;
}

static void free_extent(struct kvm_mmu_extent *extent)
{
	RCU_INIT_POINTER(*extent->home, NULL);
	list_del(&extent->link);
	kfree_rcu(extent, rcu);
}

static bool is_empty(struct kvm_mmu_extent *extent)
{
	return mem_is_zero(extent->rmap, sizeof(extent->rmap)) &&
	       mem_is_zero(extent->write_track, sizeof(extent->write_track));
}

/* Free some empty extents.  The caller must not be pointing into any extent. */
void kvm_reap_extents(struct kvm *kvm)
{
	struct list_head *extents = &kvm->arch.mmu_extents;
	unsigned long visits = min(kvm->arch.mmu_extent_visits, 64UL);

	lockdep_assert_held_write(&kvm->mmu_lock);

	kvm->arch.mmu_extent_visits -= visits;

	while (visits-- && !list_empty(extents)) {
		struct kvm_mmu_extent *extent = list_first_entry(extents, typeof(*extent), link);

		if (is_empty(extent))
			free_extent(extent);
		else
			list_move_tail(&extent->link, extents);
	}
}

/* Does nothing if @slot has its counts already.  They are freed with the slot. */
int kvm_memslot_alloc_lpage_info(struct kvm_memory_slot *slot, unsigned long npages)
{
	int i;

	for (i = 0; i < KVM_NR_PAGE_SIZES - 1; i++) {
		struct kvm_lpage_info *counts;

		if (slot->arch.lpage_info[i])
			continue;

		counts = __vcalloc(__kvm_mmu_slot_lpages(slot, npages, PG_LEVEL_2M + i),
				   sizeof(*counts), GFP_KERNEL_ACCOUNT);
		if (!counts)
			return -ENOMEM;

		/* Pairs with smp_load_acquire() in slot_allows_lpage(). */
		smp_store_release(&slot->arch.lpage_info[i], counts);
	}
	return 0;
}

/* Does nothing if @slot has its pointers already. */
int kvm_memslot_alloc_extents(struct kvm_memory_slot *slot, unsigned long npages)
{
	/* Whoever shadows or tracks a page also disallows huge pages around it. */
	if (kvm_memslot_alloc_lpage_info(slot, npages))
		return -ENOMEM;

	if (!slot->arch.extents)
		slot->arch.extents = __vcalloc(__kvm_mmu_slot_lpages(slot, npages, PG_LEVEL_2M),
					       sizeof(*slot->arch.extents), GFP_KERNEL_ACCOUNT);

	return slot->arch.extents ? 0 : -ENOMEM;
}

/* Nothing uses @slot any more, but kvm_reap_extents() can still reach its extents. */
void kvm_memslot_free_extents(struct kvm *kvm, struct kvm_memory_slot *slot)
{
	unsigned long i, nr_extents;

	if (!slot->arch.extents)
		return;

	nr_extents = kvm_mmu_slot_lpages(slot, PG_LEVEL_2M);

	write_lock(&kvm->mmu_lock);
	for (i = 0; i < nr_extents; i++) {
		struct kvm_mmu_extent *extent = rcu_dereference_raw(slot->arch.extents[i]);

		if (extent)
			free_extent(extent);
		if (i % SZ_1K == 0)
			cond_resched_rwlock_write(&kvm->mmu_lock);
	}
	write_unlock(&kvm->mmu_lock);

	vfree(slot->arch.extents);
	slot->arch.extents = NULL;
}

void kvm_init_extent_cache(struct kvm_mmu_memory_cache *cache)
{
	cache->kmem_cache = extent_cache;
	cache->gfp_zero = __GFP_ZERO;
}

int kvm_extent_module_init(void)
{
	extent_cache = KMEM_CACHE(kvm_mmu_extent, SLAB_ACCOUNT);

	return extent_cache ? 0 : -ENOMEM;
}

void kvm_extent_module_exit(void)
{
	kmem_cache_destroy(extent_cache);
	extent_cache = NULL;
}
