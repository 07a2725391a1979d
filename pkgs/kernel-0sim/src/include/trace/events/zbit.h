/* SPDX-License-Identifier: GPL-2.0-only */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM zbit

#if !defined(_TRACE_ZBIT_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_ZBIT_H

#include <linux/tracepoint.h>

struct mm_struct;

/* Something has happened to @nr_pages pages of the extent that holds @addr. */
DECLARE_EVENT_CLASS(zbit_extent,
		    TP_PROTO(struct mm_struct *mm, unsigned long addr, unsigned int nr_pages),
		    TP_ARGS(mm, addr, nr_pages),
		    TP_STRUCT__entry(__field(struct mm_struct *, mm)
				     __field(unsigned long, addr)
				     __field(unsigned int, nr_pages)),
		    TP_fast_assign(__entry->mm = mm;
				   __entry->addr = addr;
				   __entry->nr_pages = nr_pages;),
		    TP_printk("mm=%p addr=%#lx nr_pages=%u",
			      __entry->mm, __entry->addr, __entry->nr_pages)
);

/* A fault has mapped them. */
DEFINE_EVENT(zbit_extent, zbit_fault,
	     TP_PROTO(struct mm_struct *mm, unsigned long addr, unsigned int nr_pages),
	     TP_ARGS(mm, addr, nr_pages)
);

/* They were the pages of a huge page that held data, and have been taken out. */
DEFINE_EVENT(zbit_extent, zbit_sieve,
	     TP_PROTO(struct mm_struct *mm, unsigned long addr, unsigned int nr_pages),
	     TP_ARGS(mm, addr, nr_pages)
);

/* They have been put in a record. */
DEFINE_EVENT(zbit_extent, zbit_record,
	     TP_PROTO(struct mm_struct *mm, unsigned long addr, unsigned int nr_pages),
	     TP_ARGS(mm, addr, nr_pages)
);

/* They have been decoded from a record, and mapped. */
DEFINE_EVENT(zbit_extent, zbit_restore,
	     TP_PROTO(struct mm_struct *mm, unsigned long addr, unsigned int nr_pages),
	     TP_ARGS(mm, addr, nr_pages)
);

/* The extent has left the window, and reclaim has freed them. */
DEFINE_EVENT(zbit_extent, zbit_evict,
	     TP_PROTO(struct mm_struct *mm, unsigned long addr, unsigned int nr_pages),
	     TP_ARGS(mm, addr, nr_pages)
);

/* The extent's page table has been freed, and their swap entries moved to a fold. */
DEFINE_EVENT(zbit_extent, zbit_fold,
	     TP_PROTO(struct mm_struct *mm, unsigned long addr, unsigned int nr_pages),
	     TP_ARGS(mm, addr, nr_pages)
);

/* Their swap entries have moved back to a page table. */
DEFINE_EVENT(zbit_extent, zbit_unfold,
	     TP_PROTO(struct mm_struct *mm, unsigned long addr, unsigned int nr_pages),
	     TP_ARGS(mm, addr, nr_pages)
);

/* They were zero, and have been unmapped. */
DEFINE_EVENT(zbit_extent, zbit_drop,
	     TP_PROTO(struct mm_struct *mm, unsigned long addr, unsigned int nr_pages),
	     TP_ARGS(mm, addr, nr_pages)
);

#endif /* _TRACE_ZBIT_H */

#include <trace/define_trace.h>
