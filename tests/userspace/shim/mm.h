/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What ztier needs on top of kernel.h: lists, locks that check their use, and
 * a page allocator that can be told to fail.  AddressSanitizer sees any access
 * to a free page.  It defines variables, so include it in one file only.
 */
#ifndef SHIM_MM_H
#define SHIM_MM_H

#include <sanitizer/asan_interface.h>

#include "list.h"
#include "once.h"

#define __init
#define __aligned(...)
#define WARN_ON_ONCE(condition)	assert(!(condition))
#define subsys_initcall(fn)	static int (*const shim_initcall)(void) = fn

#define atomic_long_t		long
#define atomic_long_read(p)	(*(long *)(p))
#define atomic_long_add(n, p)	(*(p) += (n))
#define atomic_long_sub(n, p)	(*(p) -= (n))
#define atomic_long_inc(p)	atomic_long_add(1, p)
#define atomic_long_dec(p)	atomic_long_sub(1, p)

#define DEFINE_PER_CPU(type, name)	typeof(type)(name)
#define this_cpu_ptr(p)			(p)

/* ztier never nests locks, so one variable is the state of them all. */
static const void *shim_held_lock;

#define spinlock_t			char
#define local_lock_t			char
#define INIT_LOCAL_LOCK(...)		0
#define spin_lock_init(lock)		((void)(lock))
#define lockdep_assert_held(lock)	assert(shim_held_lock == (lock))
#define local_lock			spin_lock
#define local_unlock			spin_unlock

static inline void spin_lock(const void *lock)
{
	assert(!shim_held_lock);
	shim_held_lock = lock;
}

static inline void spin_unlock(const void *lock)
{
	lockdep_assert_held(lock);
	shim_held_lock = NULL;
}

#define gfp_t			unsigned int
#define __GFP_HIGHMEM		1U
#define __GFP_MOVABLE		2U

#define kfree			free
#define struct_size(p, member, n) \
	(offsetof(typeof(*(p)), member[0]) + sizeof(*(p)->member) * (n))

static inline void *kzalloc(size_t size, gfp_t gfp)
{
	return calloc(1, size);
}

#define PAGE_SHIFT		12
#define PAGE_SIZE		BIT(PAGE_SHIFT)
#define offset_in_page(p)	((unsigned long)(p) % PAGE_SIZE)
#define page_private(page)	((page)->private)

struct page {
	struct list_head lru;
	unsigned long index;
	unsigned long private;
};

#define SHIM_NR_PAGES		8192

static _Alignas(PAGE_SIZE) u8 shim_memory[SHIM_NR_PAGES][PAGE_SIZE];
static struct page shim_mem_map[SHIM_NR_PAGES];
static struct page *shim_free_pages[SHIM_NR_PAGES];
static unsigned int shim_nr_free, shim_nr_allocated;
/* alloc_page() fails while this many pages are allocated. */
static unsigned int shim_page_limit = SHIM_NR_PAGES;

static inline void set_page_private(struct page *page, unsigned long private)
{
	page->private = private;
}

static inline void *page_address(const struct page *page)
{
	return shim_memory[page - shim_mem_map];
}

static inline struct page *virt_to_page(const void *p)
{
	return &shim_mem_map[((uintptr_t)p - (uintptr_t)shim_memory) / PAGE_SIZE];
}

static inline struct page *alloc_page(gfp_t gfp)
{
	struct page *page;

	assert(!shim_held_lock);
	assert(!(gfp & (__GFP_HIGHMEM | __GFP_MOVABLE)));
	if (shim_nr_allocated >= shim_page_limit)
		return NULL;

	page = shim_nr_free ? shim_free_pages[--shim_nr_free] : &shim_mem_map[shim_nr_allocated];
	shim_nr_allocated++;
	ASAN_UNPOISON_MEMORY_REGION(page, sizeof(*page));
	ASAN_UNPOISON_MEMORY_REGION(page_address(page), PAGE_SIZE);
	memset(page, 0xa5, sizeof(*page));
	memset(page_address(page), 0xa5, PAGE_SIZE);
	return page;
}

static inline void __free_page(struct page *page)
{
	assert(list_empty(&page->lru) && !page->private);
	ASAN_POISON_MEMORY_REGION(page, sizeof(*page));
	ASAN_POISON_MEMORY_REGION(page_address(page), PAGE_SIZE);
	shim_free_pages[shim_nr_free++] = page;
	shim_nr_allocated--;
}

enum zpool_mapmode { ZPOOL_MM_RW, ZPOOL_MM_RO, ZPOOL_MM_WO };

struct zpool_driver {
	const char *type;
	void *(*create)(const char *name, gfp_t gfp);
	void (*destroy)(void *pool);
	int (*malloc)(void *pool, size_t size, gfp_t gfp, unsigned long *handle);
	void (*free)(void *pool, unsigned long handle);
	void *(*map)(void *pool, unsigned long handle, enum zpool_mapmode mode);
	void (*unmap)(void *pool, unsigned long handle);
	u64 (*total_pages)(void *pool);
	u64 (*slack_pages)(void *pool);
	unsigned long (*repack)(void *pool, unsigned long handle);
};

static struct zpool_driver *shim_driver;

static inline void zpool_register_driver(struct zpool_driver *driver)
{
	shim_driver = driver;
}

struct shim_fops {
	int (*get)(void *data, u64 *val);
};

#define DEFINE_DEBUGFS_ATTRIBUTE(name, get, ...)	static struct shim_fops name = { get }
#define debugfs_create_dir(...)				NULL

static struct shim_file {
	const char *name;
	void *data;
	struct shim_fops *fops;
} shim_files[8];
static unsigned int shim_nr_files;

static inline void debugfs_create_file_unsafe(const char *name, int mode, void *dir,
					      void *data, struct shim_fops *fops)
{
	shim_files[shim_nr_files++] = (struct shim_file){ name, data, fops };
}

static inline u64 shim_debugfs_read(const char *name)
{
	struct shim_file *file = shim_files;
	u64 val;

	while (strcmp(file->name, name))
		file++;
	file->fops->get(file->data, &val);
	return val;
}

#endif /* SHIM_MM_H */
