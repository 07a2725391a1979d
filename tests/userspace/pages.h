/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef PAGES_H
#define PAGES_H

/**
 * struct page_family - a generator of similar pages
 * @name: for messages
 * @fill: writes one, at random, over a page of zeros
 * @ceiling: none of them compresses to more than this; 0 for no promise
 */
struct page_family {
	const char *name;
	void (*fill)(u64 *words);
	int ceiling;
};

extern const struct page_family page_families[];
extern const size_t nr_page_families;

#endif /* PAGES_H */
