/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef _MM_ZBIT_H
#define _MM_ZBIT_H

#include <linux/list.h>
#include <linux/xarray.h>
#include <linux/zbit.h>

/**
 * struct zbit - the resident window of an address space
 * @window: how many pages may be resident
 * @resident: the sum of nr_pages over the queued extents
 * @nr_extents: the length of @fifo
 * @fifo: the queued extents, oldest first
 * @extents: the same extents, by address >> PMD_SHIFT
 *
 * The xa_lock of @extents protects everything here and in a queued extent.
 * @window, @resident and @nr_extents are also read without it, as hints.
 */
struct zbit {
	unsigned long window;
	unsigned long resident;
	unsigned long nr_extents;
	struct list_head fifo;
	struct xarray extents;
};

/**
 * struct zbit_extent - one huge page's worth of addresses with resident pages
 * @node: its place in the FIFO
 * @index: its address >> PMD_SHIFT
 * @nr_pages: pages faulted in since it was queued. An estimate: vmscan and
 *	munmap() take pages away without telling us, and a folio that is smaller
 *	than the extent counts as one page.
 */
struct zbit_extent {
	struct list_head node;
	unsigned long index;
	unsigned int nr_pages;
};

#endif /* _MM_ZBIT_H */
