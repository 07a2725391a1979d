// SPDX-License-Identifier: GPL-2.0-only
/*
 * ztier: a zpool for tiny objects
 *
 * A page of regular kernel data, such as a piece of a guest's memory map,
 * compresses to a few dozen bytes.  At that size a header or a separately
 * allocated handle is a large part of the cost, so ztier has neither: a handle
 * is the address of the object.
 *
 * Each page belongs to a tier, which cuts it into slots of one size.  Slot
 * sizes are multiples of 8, and of those that give the same number of slots
 * per page only the largest has a tier.  With 4 KiB pages they run 8, 16, 24,
 * ... 1024, 1360, 2048, 4096.  Free slots form a list inside their page and
 * the rest of the bookkeeping is in struct page.  New objects go to the
 * fullest pages, which lets the others drain, and an empty page is freed at
 * once.
 *
 * The large tiers are far apart.  An object that would leave much of its slot
 * unused fills a slot of the tier below instead, and continues in another:
 *
 *   handle | CHAINED --> [ link | 2040 bytes ]      a 2100-byte object
 *                           `--> [ 60 bytes ]
 *
 * A link is the handle of the remainder, and may be chained in turn.  Chained
 * objects are mapped through a per-CPU buffer.
 *
 * The price of direct handles is that ztier cannot move an object by itself, so
 * its pages do not migrate.  To compact the pool, its user goes through all the
 * objects and has each repacked, which may give it a new handle.
 *
 * Locking: a tier's lock protects its lists, and the state and free slots of
 * its pages.  At most one is held at a time, and never in interrupt context.
 * An allocated slot, its link included, belongs to the holder of the handle
 * and keeps its page in the tier, so mapping takes no tier lock.
 */

#include <linux/atomic.h>
#include <linux/debugfs.h>
#include <linux/gfp.h>
#include <linux/init.h>
#include <linux/list.h>
#include <linux/local_lock.h>
#include <linux/mm.h>
#include <linux/percpu.h>
#include <linux/slab.h>
#include <linux/spinlock.h>
#include <linux/string.h>
#include <linux/zpool.h>

#define ZTIER_ALIGN		8
#define ZTIER_LINK_SIZE		sizeof(unsigned long)
/* Set in a handle whose slot starts with a link. */
#define ZTIER_CHAINED		1UL
/* The most that a slot may leave unused.  Below this, a chain gains too little. */
#define ZTIER_MAX_SLACK		32
/* How finely a tier sorts its pages by fullness. */
#define ZTIER_NR_GROUPS		4

/**
 * struct ztier_tier - the pages that have slots of one size
 * @lock: see the top of this file
 * @size: bytes in a slot
 * @nr_slots: slots in a page
 * @nr_free: free slots in all its pages.  Also read without the lock, as a hint.
 * @partial: pages with both used and free slots, emptiest group first.  Full
 *	pages are on no list.
 */
struct ztier_tier {
	spinlock_t lock;
	unsigned int size;
	unsigned int nr_slots;
	unsigned long nr_free;
	struct list_head partial[ZTIER_NR_GROUPS];
};

/**
 * struct ztier_pool - a set of tiers
 * @nr_pages: pages in all tiers; zswap asks for this on every store
 * @nr_tiers: the length of @tiers
 * @tier_index: the smallest tier that fits, by size in units of ZTIER_ALIGN
 * @tiers: in order of slot size
 */
struct ztier_pool {
	atomic_long_t nr_pages;
	unsigned int nr_tiers;
	u16 tier_index[PAGE_SIZE / ZTIER_ALIGN + 1];
	struct ztier_tier tiers[];
};

/**
 * struct ztier_buffer - where a chained object is while it is mapped
 * @lock: held from map to unmap
 * @mode: how the object was mapped
 * @data: the object, and the slack of its last slot
 */
struct ztier_buffer {
	local_lock_t lock;
	enum zpool_mapmode mode;
	u8 data[PAGE_SIZE] __aligned(ZTIER_ALIGN);
};

static DEFINE_PER_CPU(struct ztier_buffer, ztier_buffer) = {
	.lock = INIT_LOCAL_LOCK(lock),
};

/* Totals over all pools, for debugfs. */
static struct {
	atomic_long_t stores;	/* objects ever allocated */
	atomic_long_t objects;	/* objects now allocated */
	atomic_long_t bytes;	/* the size of their slots */
	atomic_long_t pages;	/* the pages that hold those */
} ztier_stats;

/*
 * ztier uses these fields of struct page:
 *
 *   private	the tier; constant while the page has a used slot
 *   index	the number of used slots, and the offset of the first free one
 *   lru	the entry in one of the tier's lists
 *
 * A free slot starts with the offset of the next.  The count tells when there
 * are none left, so the list has no end marker.
 */
static struct ztier_tier *ztier_page_tier(struct page *page)
{
	return (struct ztier_tier *)page_private(page);
}

static unsigned int ztier_page_used(struct page *page)
{
	return page->index >> PAGE_SHIFT;
}

static unsigned int ztier_page_first_free(struct page *page)
{
	return offset_in_page(page->index);
}

/* A page with no used slot is not in the tier. */
static unsigned int ztier_nr_free(struct ztier_tier *tier, unsigned int used)
{
	return used ? tier->nr_slots - used : 0;
}

static unsigned int ztier_group(struct ztier_tier *tier, unsigned int used)
{
	return used * ZTIER_NR_GROUPS / tier->nr_slots;
}

/*
 * Record that a slot was taken or returned, and refile the page.  One that has
 * lost an object goes last in its group, so that the same page goes on filling.
 */
static void ztier_page_update(struct page *page, unsigned int used,
			      unsigned int first_free)
{
	struct ztier_tier *tier = ztier_page_tier(page);
	unsigned int before = ztier_page_used(page);

	lockdep_assert_held(&tier->lock);

	WRITE_ONCE(tier->nr_free, tier->nr_free - ztier_nr_free(tier, before) +
				  ztier_nr_free(tier, used));
	page->index = (unsigned long)used << PAGE_SHIFT | first_free;
	if (!ztier_nr_free(tier, used))
		list_del_init(&page->lru);
	else if (used > before)
		list_move(&page->lru, &tier->partial[ztier_group(tier, used)]);
	else
		list_move_tail(&page->lru, &tier->partial[ztier_group(tier, used)]);
}

static struct page *ztier_page_alloc(struct ztier_pool *pool,
				     struct ztier_tier *tier, gfp_t gfp)
{
	struct page *page = alloc_page(gfp & ~(__GFP_HIGHMEM | __GFP_MOVABLE));
	unsigned int i;
	void *base;

	if (!page)
		return NULL;

	base = page_address(page);
	for (i = 0; i < tier->nr_slots; i++) {
		unsigned int *slot = base + i * tier->size;

		*slot = offset_in_page((i + 1) * tier->size);
	}

	set_page_private(page, (unsigned long)tier);
	page->index = 0;
	INIT_LIST_HEAD(&page->lru);

	atomic_long_inc(&pool->nr_pages);
	atomic_long_inc(&ztier_stats.pages);
	return page;
}

static void ztier_page_free(struct ztier_pool *pool, struct page *page)
{
	set_page_private(page, 0);
	__free_page(page);

	atomic_long_dec(&pool->nr_pages);
	atomic_long_dec(&ztier_stats.pages);
}

static struct page *ztier_fullest_page(struct ztier_tier *tier)
{
	int group;

	lockdep_assert_held(&tier->lock);

	for (group = ZTIER_NR_GROUPS - 1; group >= 0; group--) {
		if (!list_empty(&tier->partial[group]))
			return list_first_entry(&tier->partial[group], struct page, lru);
	}
	return NULL;
}

static void *ztier_take_slot(struct page *page)
{
	unsigned int *slot = page_address(page) + ztier_page_first_free(page);

	ztier_page_update(page, ztier_page_used(page) + 1, *slot);
	atomic_long_add(ztier_page_tier(page)->size, &ztier_stats.bytes);
	return slot;
}

static void *ztier_slot_alloc(struct ztier_pool *pool, struct ztier_tier *tier,
			      gfp_t gfp)
{
	struct page *page;
	void *slot;

	spin_lock(&tier->lock);
	page = ztier_fullest_page(tier);
	if (!page) {
		spin_unlock(&tier->lock);
		page = ztier_page_alloc(pool, tier, gfp);
		if (!page)
			return NULL;
		spin_lock(&tier->lock);
	}
	slot = ztier_take_slot(page);
	spin_unlock(&tier->lock);
	return slot;
}

static void ztier_slot_free(struct ztier_pool *pool, void *slot)
{
	struct page *page = virt_to_page(slot);
	struct ztier_tier *tier = ztier_page_tier(page);
	unsigned int used;

	spin_lock(&tier->lock);
	used = ztier_page_used(page) - 1;
	*(unsigned int *)slot = ztier_page_first_free(page);
	ztier_page_update(page, used, offset_in_page(slot));
	spin_unlock(&tier->lock);

	atomic_long_sub(tier->size, &ztier_stats.bytes);
	if (!used)
		ztier_page_free(pool, page);
}

static void *ztier_slot(unsigned long handle)
{
	return (void *)(handle & ~ZTIER_CHAINED);
}

/* The handle of the remainder of an object, or 0 in its last slot. */
static unsigned long ztier_next(unsigned long handle)
{
	return handle & ZTIER_CHAINED ? *(unsigned long *)ztier_slot(handle) : 0;
}

static void ztier_chain_free(struct ztier_pool *pool, unsigned long handle)
{
	while (handle) {
		void *slot = ztier_slot(handle);

		handle = ztier_next(handle);
		ztier_slot_free(pool, slot);
	}
}

/*
 * This copies whole slots, as the length of the object is not recorded.  They
 * fit in a page: an object is chained only if it is more than ZTIER_MAX_SLACK
 * short of one, and its last slot adds no more than that.
 */
static void ztier_chain_copy(unsigned long handle, u8 *buf, bool to_slots)
{
	for (; handle; handle = ztier_next(handle)) {
		void *data = ztier_slot(handle);
		size_t len = ztier_page_tier(virt_to_page(data))->size;

		if (handle & ZTIER_CHAINED) {
			data += ZTIER_LINK_SIZE;
			len -= ZTIER_LINK_SIZE;
		}
		if (to_slots)
			memcpy(data, buf, len);
		else
			memcpy(buf, data, len);
		buf += len;
	}
}

static int ztier_malloc(void *data, size_t size, gfp_t gfp, unsigned long *handle)
{
	struct ztier_pool *pool = data;
	unsigned long first = 0, *link = &first;

	if (!size)
		return -EINVAL;
	if (size > PAGE_SIZE)
		return -ENOSPC;

	for (;;) {
		unsigned int index = pool->tier_index[DIV_ROUND_UP(size, ZTIER_ALIGN)];
		bool chained = pool->tiers[index].size - size > ZTIER_MAX_SLACK;
		struct ztier_tier *tier = &pool->tiers[chained ? index - 1 : index];
		void *slot = ztier_slot_alloc(pool, tier, gfp);

		*link = (unsigned long)slot;
		if (!slot) {
			ztier_chain_free(pool, first);
			return -ENOMEM;
		}
		if (!chained)
			break;

		*link |= ZTIER_CHAINED;
		link = slot;
		size -= tier->size - ZTIER_LINK_SIZE;
	}

	atomic_long_inc(&ztier_stats.stores);
	atomic_long_inc(&ztier_stats.objects);
	*handle = first;
	return 0;
}

static void ztier_free(void *pool, unsigned long handle)
{
	ztier_chain_free(pool, handle);
	atomic_long_dec(&ztier_stats.objects);
}

/* Move a slot's contents to the page that is being filled, unless its own page is full. */
static void *ztier_slot_repack(struct ztier_pool *pool, void *slot)
{
	struct page *page = virt_to_page(slot), *fullest;
	struct ztier_tier *tier = ztier_page_tier(page);
	void *moved = slot;

	spin_lock(&tier->lock);
	fullest = ztier_fullest_page(tier);
	if (ztier_page_used(page) < tier->nr_slots && page != fullest)
		moved = ztier_take_slot(fullest);
	spin_unlock(&tier->lock);

	if (moved != slot) {
		memcpy(moved, slot, tier->size);
		ztier_slot_free(pool, slot);
	}
	return moved;
}

/* After one call for each object, in any order, a tier has one page that is not full. */
static unsigned long ztier_repack(void *pool, unsigned long handle)
{
	unsigned long *link = &handle;

	for (;;) {
		unsigned long chained = *link & ZTIER_CHAINED;
		void *slot = ztier_slot_repack(pool, ztier_slot(*link));

		*link = (unsigned long)slot | chained;
		if (!chained)
			return handle;
		link = slot;
	}
}

static u64 ztier_slack_pages(void *data)
{
	struct ztier_pool *pool = data;
	unsigned int i;
	u64 nr = 0;

	for (i = 0; i < pool->nr_tiers; i++)
		nr += READ_ONCE(pool->tiers[i].nr_free) / pool->tiers[i].nr_slots;
	return nr;
}

static void *ztier_map(void *pool, unsigned long handle, enum zpool_mapmode mode)
{
	struct ztier_buffer *buffer;

	if (!(handle & ZTIER_CHAINED))
		return ztier_slot(handle);

	local_lock(&ztier_buffer.lock);
	buffer = this_cpu_ptr(&ztier_buffer);
	buffer->mode = mode;
	if (mode != ZPOOL_MM_WO)
		ztier_chain_copy(handle, buffer->data, false);
	return buffer->data;
}

static void ztier_unmap(void *pool, unsigned long handle)
{
	struct ztier_buffer *buffer;

	if (!(handle & ZTIER_CHAINED))
		return;

	buffer = this_cpu_ptr(&ztier_buffer);
	if (buffer->mode != ZPOOL_MM_RO)
		ztier_chain_copy(handle, buffer->data, true);
	local_unlock(&ztier_buffer.lock);
}

static u64 ztier_total_pages(void *data)
{
	struct ztier_pool *pool = data;

	return atomic_long_read(&pool->nr_pages);
}

/* Whether any larger slot size would give fewer slots in a page. */
static bool ztier_size_has_tier(unsigned int size)
{
	return PAGE_SIZE / size != PAGE_SIZE / (size + ZTIER_ALIGN);
}

static void *ztier_create(const char *name, gfp_t gfp)
{
	unsigned int size, group, nr_tiers = 0, index = 0;
	struct ztier_pool *pool;

	for (size = ZTIER_ALIGN; size <= PAGE_SIZE; size += ZTIER_ALIGN)
		nr_tiers += ztier_size_has_tier(size);

	pool = kzalloc(struct_size(pool, tiers, nr_tiers), gfp);
	if (!pool)
		return NULL;

	pool->nr_tiers = nr_tiers;
	for (size = ZTIER_ALIGN; size <= PAGE_SIZE; size += ZTIER_ALIGN) {
		struct ztier_tier *tier = &pool->tiers[index];

		pool->tier_index[size / ZTIER_ALIGN] = index;
		if (!ztier_size_has_tier(size))
			continue;

		spin_lock_init(&tier->lock);
		tier->size = size;
		tier->nr_slots = PAGE_SIZE / size;
		for (group = 0; group < ZTIER_NR_GROUPS; group++)
			INIT_LIST_HEAD(&tier->partial[group]);
		index++;
	}
	return pool;
}

static void ztier_destroy(void *pool)
{
	WARN_ON_ONCE(ztier_total_pages(pool));
	kfree(pool);
}

static struct zpool_driver ztier_driver = {
	.type		= "ztier",
	.create		= ztier_create,
	.destroy	= ztier_destroy,
	.malloc		= ztier_malloc,
	.free		= ztier_free,
	.map		= ztier_map,
	.unmap		= ztier_unmap,
	.total_pages	= ztier_total_pages,
	.repack		= ztier_repack,
	.slack_pages	= ztier_slack_pages,
};

static int ztier_stat_get(void *counter, u64 *val)
{
	*val = atomic_long_read(counter);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(ztier_stat_fops, ztier_stat_get, NULL, "%llu\n");

static int __init ztier_init(void)
{
	struct dentry *dir = debugfs_create_dir("ztier", NULL);

	debugfs_create_file_unsafe("stores", 0444, dir, &ztier_stats.stores, &ztier_stat_fops);
	debugfs_create_file_unsafe("objects", 0444, dir, &ztier_stats.objects, &ztier_stat_fops);
	debugfs_create_file_unsafe("bytes", 0444, dir, &ztier_stats.bytes, &ztier_stat_fops);
	debugfs_create_file_unsafe("pages", 0444, dir, &ztier_stats.pages, &ztier_stat_fops);

	zpool_register_driver(&ztier_driver);
	return 0;
}

/* zswap looks for its pool in a late initcall. */
subsys_initcall(ztier_init);
