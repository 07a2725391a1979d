// SPDX-License-Identifier: GPL-2.0-only
/*
 * The stride-delta page codec
 *
 * Much of what a large, mostly empty machine keeps in memory is arrays whose
 * fields are constant or count upwards: the memory map, page tables, the heads
 * of hash chains.  A byte-oriented compressor pays for every element, because
 * no two are equal.  This one reads a page as a table of little-endian 64-bit
 * words, 8 wide (a struct page) or 1 wide (a page table entry), and describes
 * each column as arithmetic progressions.  Other pages go to LZ4.
 *
 * The trade is generality: the input is always one 4 KiB page, and a page with
 * no such structure pays for two abandoned attempts before LZ4 sees it.
 *
 * The first byte of a compressed page is its stride, the width of the table.
 * A stride of 0 is followed by an LZ4 block.  Otherwise the second byte has a
 * bit for each column that is not all zeros, and the tokens of those columns
 * follow, left to right and top to bottom.  Tokens act on a value and a step,
 * which are 0 at the top of each column:
 *
 *   0 00 ccccc		STEP: c times, add the step to the value and write it
 *   0 01 ccccc		ZERO: write c zeros
 *   0 10 ccccc		LEFT: copy c words from the column to the left; the
 *			last becomes the value
 *   1 s r zz nnn	DELTA: add a number to the value and write it.
 *			With s, the number becomes the step.
 *			With r, a STEP over the rest of the column follows.
 *
 * A count c of 0 means the rest of the column, and to one of 31 the next byte
 * is added.  A number is the next n + 1 bytes, little-endian and signed,
 * shifted left by z bytes.  Arithmetic wraps.  There is no checksum.
 *
 * Nothing here locks, sleeps, allocates or keeps state.  This file is also
 * built in user space, for testing.
 */

#include <linux/bitfield.h>
#include <linux/bitops.h>
#include <linux/errno.h>
#include <linux/minmax.h>
#include <linux/string.h>
#include <linux/unaligned.h>

#include "stride_codec.h"

#define WORD_SIZE		8
#define PAGE_WORDS		(STRIDE_PAGE_SIZE / WORD_SIZE)

#define STRIDE_LZ4		0
#define STRIDE_NARROW		1
#define STRIDE_WIDE		8
#define HEADER_SIZE		2

#define TOKEN_DELTA		BIT(7)

#define DELTA_SETS_STEP		BIT(6)
#define DELTA_THEN_REST		BIT(5)
#define DELTA_SHIFT		GENMASK(4, 3)
#define DELTA_LENGTH		GENMASK(2, 0)
#define DELTA_MAX_SHIFT		3

#define RUN_KIND		GENMASK(6, 5)
#define RUN_COUNT		GENMASK(4, 0)
#define COUNT_REST		0
#define COUNT_EXTENDED		31
#define COUNT_MAX		(COUNT_EXTENDED + U8_MAX)

enum run_kind {
	RUN_STEP,
	RUN_ZERO,
	RUN_LEFT,
};

/*
 * An attempt is abandoned once it has spent this much for each word so far,
 * plus an allowance for a bad start.  Random data gets through 80 words.
 */
#define BUDGET_PER_WORD		5
#define BUDGET_ALLOWANCE	320

/* The budget is checked between tokens, and also keeps them inside the buffer. */
static_assert(BUDGET_ALLOWANCE + BUDGET_PER_WORD * PAGE_WORDS + 1 + WORD_SIZE <=
	      STRIDE_PAGE_SIZE);

/* LZ4 takes ten times as long as a regular table, and seldom beats one this small. */
#define LZ4_THRESHOLD		256

/* Words compared for each branch taken.  Under emulation, branches are dear. */
#define SCAN_BATCH		8

/* The word that a run puts at @p.  For RUN_STEP, @value advances to it. */
static __always_inline u64 run_word(enum run_kind kind, const u8 *p, u64 *value, u64 step)
{
	switch (kind) {
	case RUN_STEP:
		return *value += step;
	case RUN_LEFT:
		return get_unaligned_le64(p - WORD_SIZE);
	default:
		return 0;
	}
}

/*
 * The length, at most @limit, of a run that is known to cover the word at @p.
 * Nearly all the time goes here, so it is inlined for each kind and pitch.
 */
static __always_inline unsigned int run_length(enum run_kind kind, const u8 *p, size_t pitch,
					       unsigned int limit, u64 value, u64 step)
{
	unsigned int n, i;

	for (n = 1; n + SCAN_BATCH <= limit; n += SCAN_BATCH) {
		u64 ahead = value, diff = 0;

#pragma GCC unroll 8
		for (i = 1; i <= SCAN_BATCH; i++)
			diff |= get_unaligned_le64(p + i * pitch) ^
				run_word(kind, p + i * pitch, &ahead, step);
		if (diff)
			break;
		value = ahead;
		p += SCAN_BATCH * pitch;
	}

	for (; n < limit; n++) {
		p += pitch;
		if (get_unaligned_le64(p) != run_word(kind, p, &value, step))
			break;
	}
	return n;
}

static u8 *put_run(u8 *out, enum run_kind kind, unsigned int count, bool rest)
{
	u8 token = FIELD_PREP(RUN_KIND, kind);

	if (rest) {
		*out++ = token | COUNT_REST;
		return out;
	}

	while (count >= COUNT_EXTENDED) {
		unsigned int part = min(count, COUNT_MAX);

		*out++ = token | COUNT_EXTENDED;
		*out++ = part - COUNT_EXTENDED;
		count -= part;
	}
	if (count)
		*out++ = token | count;
	return out;
}

/* This stores a whole word after the token, however little of it is kept. */
static u8 *put_delta(u8 *out, u64 delta, bool sets_step)
{
	unsigned int shift = __ffs64(delta | BIT_ULL(8 * DELTA_MAX_SHIFT)) / 8;
	s64 number = (s64)delta >> (8 * shift);
	unsigned int len = fls64(number < 0 ? ~number : number) / 8 + 1;

	*out++ = TOKEN_DELTA | (sets_step ? DELTA_SETS_STEP : 0) |
		 FIELD_PREP(DELTA_SHIFT, shift) | FIELD_PREP(DELTA_LENGTH, len - 1);
	put_unaligned_le64(number, out);
	return out + len;
}

/*
 * Encode @page into @buf, taking the first kind of token that fits each word.
 * Returns the length, or 0 if that would be over @capacity or the budget.
 */
static __always_inline unsigned int encode_table(const u8 *page, unsigned int stride,
						 u8 *buf, unsigned int capacity)
{
	const unsigned int rows = PAGE_WORDS / stride;
	const size_t pitch = stride * WORD_SIZE;
	unsigned int col, row, n;
	u8 *out = buf + HEADER_SIZE;
	u8 columns = 0;

	for (col = 0; col < stride; col++) {
		u8 *after_delta = NULL, *delta_token = NULL;
		u64 value = 0, step = 0;

		for (row = 0; row < rows; row += n) {
			const u8 *p = page + row * pitch + col * WORD_SIZE;
			unsigned int budget = BUDGET_ALLOWANCE +
					      BUDGET_PER_WORD * (col * rows + row);
			unsigned int rest = rows - row;
			u64 word = get_unaligned_le64(p);

			if (out - buf > min(capacity, budget))
				return 0;

			if (!word) {
				n = run_length(RUN_ZERO, p, pitch, rest, 0, 0);
				if (n == rows)
					break;
				out = put_run(out, RUN_ZERO, n, n == rest);
			} else if (word == value + step) {
				n = run_length(RUN_STEP, p, pitch, rest, word, step);
				value += n * step;
				if (n == rest && out == after_delta)
					*delta_token |= DELTA_THEN_REST;
				else
					out = put_run(out, RUN_STEP, n, n == rest);
			} else if (col && word == get_unaligned_le64(p - WORD_SIZE)) {
				n = run_length(RUN_LEFT, p, pitch, rest, 0, 0);
				value = get_unaligned_le64(p + (n - 1) * pitch);
				out = put_run(out, RUN_LEFT, n, n == rest);
			} else {
				/* A lone jump leaves the step for the words after it. */
				u64 delta = word - value;
				bool repeats = rest > 1 &&
					       get_unaligned_le64(p + pitch) == word + delta;

				n = 1;
				value = word;
				if (repeats)
					step = delta;
				delta_token = out;
				out = put_delta(out, delta, repeats);
				after_delta = out;
			}
			columns |= BIT(col);
		}
	}

	buf[0] = stride;
	buf[1] = columns;
	return out - buf <= capacity ? out - buf : 0;
}

static unsigned int encode_lz4(const u8 *page, u8 *buf, unsigned int capacity, void *table)
{
	int len = LZ4_compress_default(page, buf + 1, STRIDE_PAGE_SIZE, capacity - 1, table);

	buf[0] = STRIDE_LZ4;
	return len > 0 ? len + 1 : 0;
}

/**
 * stride_compress() - compress one page
 * @page: STRIDE_PAGE_SIZE bytes, at any alignment
 * @dst: where to put the result
 * @capacity: the size of @dst
 * @ws: scratch memory
 *
 * Return: the compressed length, or -ENOSPC if the page does not shrink or the
 * result does not fit.
 */
int stride_compress(const u8 *page, u8 *dst, unsigned int capacity,
		    struct stride_workspace *ws)
{
	unsigned int best, len;

	capacity = min(capacity, STRIDE_PAGE_SIZE - 1);
	if (capacity < HEADER_SIZE)
		return -ENOSPC;

	/* Each attempt stops as soon as it cannot beat the best so far. */
	best = encode_table(page, STRIDE_WIDE, ws->trial, capacity);
	memcpy(dst, ws->trial, best);

	len = encode_table(page, STRIDE_NARROW, ws->trial, best ? best - 1 : capacity);
	if (len) {
		best = len;
		memcpy(dst, ws->trial, best);
	}

	if (!best)
		return encode_lz4(page, dst, capacity, ws->lz4) ?: -ENOSPC;

	if (best > LZ4_THRESHOLD) {
		len = encode_lz4(page, ws->trial, best - 1, ws->lz4);
		if (len) {
			best = len;
			memcpy(dst, ws->trial, best);
		}
	}
	return best;
}

/**
 * struct decoder - the state of decoding a table
 * @in: the next compressed byte
 * @end: the end of the compressed bytes
 * @page: the output
 * @pitch: bytes from one row to the next
 * @pos: the offset in @page of the next word
 * @rest: words left in the column; nothing is written without checking it
 * @value: as at the top of this file
 * @step: likewise
 */
struct decoder {
	const u8 *in, *end;
	u8 *page;
	size_t pitch, pos;
	unsigned int rest;
	u64 value, step;
};

static __always_inline void write_run(struct decoder *d, enum run_kind kind, unsigned int count)
{
	u64 value = d->value, step = d->step, word = 0;
	size_t pos = d->pos, pitch = d->pitch;
	u8 *page = d->page;

	d->rest -= count;
#pragma GCC unroll 8
	for (; count; count--, pos += pitch) {
		word = run_word(kind, page + pos, &value, step);
		put_unaligned_le64(word, page + pos);
	}
	d->pos = pos;
	d->value = kind == RUN_LEFT ? word : value;
}

static int decode_run(struct decoder *d, u8 token, unsigned int col)
{
	unsigned int count = FIELD_GET(RUN_COUNT, token);

	if (count == COUNT_REST) {
		count = d->rest;
	} else if (count == COUNT_EXTENDED) {
		if (d->in == d->end)
			return -EINVAL;
		count += *d->in++;
	}
	if (count > d->rest)
		return -EINVAL;

	switch (FIELD_GET(RUN_KIND, token)) {
	case RUN_STEP:
		write_run(d, RUN_STEP, count);
		return 0;
	case RUN_ZERO:
		write_run(d, RUN_ZERO, count);
		return 0;
	case RUN_LEFT:
		if (!col)
			return -EINVAL;
		write_run(d, RUN_LEFT, count);
		return 0;
	default:
		return -EINVAL;
	}
}

static int decode_delta(struct decoder *d, u8 token)
{
	unsigned int i, len = FIELD_GET(DELTA_LENGTH, token) + 1;
	u64 delta = 0;

	if (d->end - d->in < len)
		return -EINVAL;
	for (i = 0; i < len; i++)
		delta |= (u64)*d->in++ << (8 * i);
	delta = (u64)sign_extend64(delta, 8 * len - 1) << (8 * FIELD_GET(DELTA_SHIFT, token));

	if (token & DELTA_SETS_STEP)
		d->step = delta;

	/* The word is the first of a STEP run, begun one step short of it. */
	d->value += delta - d->step;
	write_run(d, RUN_STEP, token & DELTA_THEN_REST ? d->rest : 1);
	return 0;
}

static int decode_table(const u8 *src, unsigned int len, u8 *page)
{
	unsigned int col, stride = src[0], columns = src[1];
	struct decoder d = {
		.in	= src + HEADER_SIZE,
		.end	= src + len,
		.page	= page,
		.pitch	= stride * WORD_SIZE,
	};

	if (columns >> stride)
		return -EINVAL;

	for (col = 0; col < stride; col++) {
		d.pos = col * WORD_SIZE;
		d.rest = PAGE_WORDS / stride;
		d.value = 0;
		d.step = 0;

		if (!(columns & BIT(col)))
			write_run(&d, RUN_ZERO, d.rest);

		while (d.rest) {
			u8 token;
			int err;

			if (d.in == d.end)
				return -EINVAL;
			token = *d.in++;
			if (token & TOKEN_DELTA)
				err = decode_delta(&d, token);
			else
				err = decode_run(&d, token, col);
			if (err)
				return err;
		}
	}
	return d.in == d.end ? 0 : -EINVAL;
}

/**
 * stride_decompress() - decompress one page
 * @src: the compressed page, which need not be trusted
 * @len: its exact length
 * @page: room for STRIDE_PAGE_SIZE bytes, at any alignment
 *
 * Return: 0 with all of @page written, or -EINVAL if @src is malformed.
 */
int stride_decompress(const u8 *src, unsigned int len, u8 *page)
{
	if (len < HEADER_SIZE || len >= STRIDE_PAGE_SIZE)
		return -EINVAL;

	switch (src[0]) {
	case STRIDE_LZ4:
		if (LZ4_decompress_safe(src + 1, page, len - 1,
					STRIDE_PAGE_SIZE) != STRIDE_PAGE_SIZE)
			return -EINVAL;
		return 0;
	case STRIDE_NARROW:
	case STRIDE_WIDE:
		return decode_table(src, len, page);
	default:
		return -EINVAL;
	}
}
