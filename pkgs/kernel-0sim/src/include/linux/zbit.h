/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _LINUX_ZBIT_H
#define _LINUX_ZBIT_H

#include <linux/jump_label.h>
#include <linux/mm.h>
#include <uapi/linux/zbit.h>

struct page_vma_mapped_walk;

/* What zbit did with a folio that is being reclaimed. It stays locked. */
enum zbit_verdict {
	ZBIT_SWAP,	/* nothing: reclaim it as usual */
	ZBIT_DROPPED,	/* unmapped it and froze its refcount: free it */
	ZBIT_SPLIT,	/* moved its tail pages to the list: look at each again */
	ZBIT_BUSY,	/* it cannot be reclaimed now */
};

#ifdef CONFIG_ZBIT

#define ZBIT_ANY_SWAP	(-1)

DECLARE_STATIC_KEY_FALSE(zbit_used);

int zbit_prctl(unsigned long window_bytes);
int zbit_open(unsigned long pidfd);
int zbit_execve(struct mm_struct *mm);
void zbit_mm_exit(struct mm_struct *mm);
void zbit_note_fault(struct mm_struct *mm, unsigned long addr,
		     unsigned int nr_pages);
void zbit_note_fill(struct mm_struct *mm, unsigned long addr);
void zbit_promote(struct mm_struct *mm);
void zbit_evict(struct mm_struct *mm);
bool zbit_drop_split_page(struct page_vma_mapped_walk *pvmw, struct page *page);
enum zbit_verdict __zbit_reclaim_folio(struct folio *folio,
				       struct list_head *list);
struct folio *__zbit_take_spare(struct vm_area_struct *vma);
int __zbit_unfold(struct vm_area_struct *vma, unsigned long start,
		  unsigned long end, int type);
int __zbit_release(struct vm_area_struct *vma, unsigned long start, unsigned long end);
int __zbit_prepare_zap(struct vm_area_struct *vma, unsigned long start, unsigned long end);
void __zbit_zap(struct mm_struct *mm, unsigned long start, unsigned long end);
vm_fault_t __zbit_fault(struct vm_area_struct *vma, unsigned long addr);
vm_fault_t zbit_marker_fault(struct vm_fault *vmf);
bool zbit_forget_pages(struct mm_struct *mm, unsigned long addr, unsigned int nr);
unsigned long zbit_record_pages(struct mm_struct *mm);

static inline void zbit_mm_init(struct mm_struct *mm)
{
	mm->zbit = NULL;
}

/* mm->zbit is set at most once, and lives until the last VMA is gone. */
static inline bool mm_is_zbit(struct mm_struct *mm)
{
	return static_branch_unlikely(&zbit_used) && READ_ONCE(mm->zbit);
}

/*
 * The answer is stable under the mmap or VMA lock. Under the rmap lock alone it
 * may be stale, which is harmless: a dropped page reads back the same whatever
 * the VMA has become, just as if it had been dropped a moment earlier.
 */
static inline bool vma_is_zbit(struct vm_area_struct *vma)
{
	const vm_flags_t wanted = VM_HUGEPAGE | VM_DONTCOPY;
	const vm_flags_t refused = VM_LOCKED | VM_UFFD_MISSING | VM_UFFD_WP;

	return mm_is_zbit(vma->vm_mm) && vma_is_anonymous(vma) &&
	       (READ_ONCE(vma->vm_flags) & (wanted | refused)) == wanted;
}

static inline enum zbit_verdict zbit_reclaim_folio(struct folio *folio,
						   struct list_head *list)
{
	if (!static_branch_unlikely(&zbit_used))
		return ZBIT_SWAP;
	return __zbit_reclaim_folio(folio, list);
}

static inline int zbit_unfold(struct vm_area_struct *vma, unsigned long start,
			      unsigned long end)
{
	if (!vma_is_zbit(vma))
		return 0;
	return __zbit_unfold(vma, start, end, ZBIT_ANY_SWAP);
}

static inline int zbit_unfold_swap(struct vm_area_struct *vma, unsigned int type)
{
	if (!vma_is_zbit(vma))
		return 0;
	return __zbit_unfold(vma, vma->vm_start, vma->vm_end, type);
}

static inline int zbit_release(struct vm_area_struct *vma, unsigned long start,
			       unsigned long end)
{
	return vma_is_zbit(vma) ? __zbit_release(vma, start, end) : 0;
}

static inline vm_fault_t zbit_fault(struct vm_area_struct *vma, unsigned long addr)
{
	return vma_is_zbit(vma) ? __zbit_fault(vma, addr) : 0;
}

static inline int zbit_prepare_zap(struct vm_area_struct *vma, unsigned long start,
				   unsigned long end)
{
	return vma_is_zbit(vma) ? __zbit_prepare_zap(vma, start, end) : 0;
}

static inline void zbit_zap(struct vm_area_struct *vma, unsigned long start,
			    unsigned long end)
{
	if (vma_is_zbit(vma))
		__zbit_zap(vma->vm_mm, start, end);
}

static inline struct folio *zbit_take_spare(struct vm_area_struct *vma)
{
	return vma_is_zbit(vma) ? __zbit_take_spare(vma) : NULL;
}

static inline bool current_is_zbit(void)
{
	return current->mm && mm_is_zbit(current->mm);
}

/* Runs on the way to user or guest mode, with no lock held. */
static inline void zbit_handle_notify_resume(void)
{
	if (current_is_zbit()) {
		zbit_promote(current->mm);
		zbit_evict(current->mm);
	}
}

#else /* !CONFIG_ZBIT */

static inline int zbit_prctl(unsigned long window_bytes)
{
	return -EINVAL;
}

static inline int zbit_open(unsigned long pidfd)
{
	return -EINVAL;
}

static inline int zbit_prepare_zap(struct vm_area_struct *vma, unsigned long start,
				   unsigned long end)
{
	return 0;
}

static inline int zbit_execve(struct mm_struct *mm)
{
	return 0;
}

static inline void zbit_mm_init(struct mm_struct *mm) {}
static inline void zbit_mm_exit(struct mm_struct *mm) {}
static inline void zbit_handle_notify_resume(void) {}
static inline void zbit_note_fault(struct mm_struct *mm, unsigned long addr,
				   unsigned int nr_pages) {}
static inline void zbit_note_fill(struct mm_struct *mm, unsigned long addr) {}
static inline void zbit_zap(struct vm_area_struct *vma, unsigned long start,
			    unsigned long end) {}

static inline bool mm_is_zbit(struct mm_struct *mm)
{
	return false;
}

static inline bool vma_is_zbit(struct vm_area_struct *vma)
{
	return false;
}

static inline bool current_is_zbit(void)
{
	return false;
}

static inline struct folio *zbit_take_spare(struct vm_area_struct *vma)
{
	return NULL;
}

static inline int zbit_unfold(struct vm_area_struct *vma, unsigned long start,
			      unsigned long end)
{
	return 0;
}

static inline int zbit_unfold_swap(struct vm_area_struct *vma, unsigned int type)
{
	return 0;
}

static inline int zbit_release(struct vm_area_struct *vma, unsigned long start,
			       unsigned long end)
{
	return 0;
}

static inline vm_fault_t zbit_fault(struct vm_area_struct *vma, unsigned long addr)
{
	return 0;
}

static inline vm_fault_t zbit_marker_fault(struct vm_fault *vmf)
{
	return VM_FAULT_SIGBUS;
}

static inline bool zbit_forget_pages(struct mm_struct *mm, unsigned long addr,
				     unsigned int nr)
{
	return false;
}

static inline unsigned long zbit_record_pages(struct mm_struct *mm)
{
	return 0;
}

static inline bool zbit_drop_split_page(struct page_vma_mapped_walk *pvmw,
					struct page *page)
{
	return false;
}

static inline enum zbit_verdict zbit_reclaim_folio(struct folio *folio,
						   struct list_head *list)
{
	return ZBIT_SWAP;
}

#endif /* CONFIG_ZBIT */

#endif /* _LINUX_ZBIT_H */
