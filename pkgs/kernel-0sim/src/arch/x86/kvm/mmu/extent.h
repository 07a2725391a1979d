/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef __KVM_X86_MMU_EXTENT_H
#define __KVM_X86_MMU_EXTENT_H

#include <linux/kvm_host.h>

#include "mmu.h"

#define KVM_EXTENT_PAGES	KVM_PAGES_PER_HPAGE(PG_LEVEL_2M)

/**
 * struct kvm_mmu_extent - the shadow MMU's metadata for 2MiB of a memslot
 * @link:	 entry in kvm->arch.mmu_extents
 * @home:	 the entry of slot->arch.extents that points here
 * @rcu:	 defers the freeing, for those who read @write_track without mmu_lock
 * @rmap:	 for each page, the 4KiB SPTEs that map it
 * @write_track: for each page, how many users intercept writes to it
 */
struct kvm_mmu_extent {
	struct list_head link;
	struct kvm_mmu_extent __rcu **home;
	struct rcu_head rcu;
	struct kvm_rmap_head rmap[KVM_EXTENT_PAGES];
	unsigned short write_track[KVM_EXTENT_PAGES];
};

static inline unsigned int kvm_extent_offset(gfn_t gfn)
{
	return gfn & (KVM_EXTENT_PAGES - 1);
}

static inline struct kvm_mmu_extent __rcu **kvm_extent_home(const struct kvm_memory_slot *slot,
							    gfn_t gfn)
{
	return &slot->arch.extents[gfn_to_index(gfn, slot->base_gfn, PG_LEVEL_2M)];
}

/*
 * Returns NULL if no page of the extent has an rmap or is tracked.  The caller
 * must hold mmu_lock for write, and look again if it has dropped the lock.
 */
static inline struct kvm_mmu_extent *kvm_find_extent(const struct kvm_memory_slot *slot, gfn_t gfn)
{
	return rcu_dereference_raw(*kvm_extent_home(slot, gfn));
}

/* Whether writes to @gfn are tracked by the extent at @home.  Needs no lock. */
static inline bool kvm_extent_tracks_writes(struct kvm_mmu_extent __rcu **home, gfn_t gfn)
{
	struct kvm_mmu_extent *extent;

	guard(rcu)();
	extent = rcu_dereference(*home);
	return extent && READ_ONCE(extent->write_track[kvm_extent_offset(gfn)]);
}

struct kvm_mmu_extent *kvm_get_extent(struct kvm *kvm, struct kvm_mmu_memory_cache *cache,
				      const struct kvm_memory_slot *slot, gfn_t gfn);
void kvm_reap_extents(struct kvm *kvm);

int kvm_memslot_alloc_lpage_info(struct kvm_memory_slot *slot, unsigned long npages);
int kvm_memslot_alloc_extents(struct kvm_memory_slot *slot, unsigned long npages);
void kvm_memslot_free_extents(struct kvm *kvm, struct kvm_memory_slot *slot);

void kvm_init_extent_cache(struct kvm_mmu_memory_cache *cache);
int kvm_extent_module_init(void);
void kvm_extent_module_exit(void);

#endif /* __KVM_X86_MMU_EXTENT_H */
