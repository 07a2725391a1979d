/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef RECORD_CHECK_H
#define RECORD_CHECK_H

#include "record_codec.h"

#define PAGE_WORDS	(RECORD_PAGE_SIZE / 8)
#define EXTENT_WORDS	(RECORD_PAGES * PAGE_WORDS)

/* The input of checked_encode(), and the record that it has made last. */
extern u64 extent[EXTENT_WORDS];
extern const u8 *const last_record;

/*
 * Encodes with AVX2 and without, and asserts that both give one record, which
 * decodes to the extent as a whole and from page @first on. Returns its length.
 */
unsigned int checked_encode(unsigned int first, unsigned int nr);

/* Decodes any bytes into @nr fenced pages, and asserts that both ways agree. */
int checked_decode(const u8 *record, unsigned int len, unsigned int first, unsigned int nr);

#endif
