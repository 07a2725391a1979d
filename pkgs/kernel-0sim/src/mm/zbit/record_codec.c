// SPDX-License-Identifier: GPL-2.0-only
/*
 * The codec of records, each of which holds a whole 2 MiB extent.
 *
 * It reads an extent as 32,768 rows of 8 words, the size of a struct page, and
 * predicts each column by an arithmetic progression. Only the words that differ
 * from their prediction are written down. A memory map differs at the heads of
 * its blocks, and a sparse heap wherever it is not zero. The same differences
 * recur all through a memory map, so LZ4 goes over the result.
 *
 * The trade is that a page cannot be decoded by itself. To bound the cost of
 * that, a record is cut into blocks of whole pages, which share nothing:
 *
 *   le16	the page after the block's last
 *   le16	the length of the rest, with bit 15 set if that is in LZ4's format
 *   steps
 *
 * A step is a count of rows that are as predicted. Unless they end the block, a
 * byte follows with a bit for each column in which the next row differs, and
 * then the tokens of those columns. If that byte is 0, a count of zero pages
 * follows instead. A count is one byte if it is under 255, and else 255 and an
 * le16. Every prediction is 0 at the start of a block. A token is one byte:
 *
 *   00 zz nnnn	PATCH: the word is its prediction plus a number
 *   01 zz nnnn	JUMP: likewise, and the progression goes on from there
 *   10 zz nnnn	SLOPE: from here on, the progression rises by a number in each
 *		row. A PATCH or a JUMP follows.
 *   11 00 0000	ZERO: the word is 0
 *
 * A number is the next n bytes, little-endian and signed, shifted left by z
 * bytes. An n of 15 repeats the last number. Arithmetic wraps.
 *
 * Records are handed to user space, which stores them, so the format must not
 * change.
 *
 * Nothing here locks, sleeps, allocates or keeps state. This file is also built
 * in user space, for testing.
 */
#include <linux/bitfield.h>
#include <linux/bitmap.h>
#include <linux/errno.h>
#include <linux/minmax.h>
#include <linux/string.h>
#include <linux/unaligned.h>

#include "avx2.h"
#include "record_codec.h"

#define COLUMNS		8
#define PAGE_ROWS	(RECORD_PAGE_SIZE / (COLUMNS * 8))
#define ALL_ROWS	(RECORD_PAGES * PAGE_ROWS)

#define HEADER_SIZE	4
#define HEADER_LZ4	BIT(15)
#define COUNT_LONG	255

#define TOKEN_KIND	GENMASK(7, 6)
#define TOKEN_SHIFT	GENMASK(5, 4)
#define TOKEN_LENGTH	GENMASK(3, 0)
#define MAX_SHIFT	3
#define LENGTH_REPEAT	15

enum token_kind { PATCH, JUMP, SLOPE, ZERO };

/* A step with two full tokens in each column, and the count that ends its block. */
#define STEP_MAX_SIZE	(3 + 1 + COLUMNS * 2 * 9 + 3)
/* A block this long ends with its page. */
#define BLOCK_ENOUGH	(RECORD_BLOCK_SIZE / 2)

/*
 * An extent is irregular once its steps take this much for each page of data so
 * far, plus an allowance for a bad start. Random data gets through 140 words.
 */
#define BUDGET_PER_PAGE		192
#define BUDGET_ALLOWANCE	1024

/**
 * struct prediction - what an encoder and its decoder both know
 * @base: each column's prediction for row 0
 * @slope: what that rises by in each row
 * @number: the last number
 */
struct prediction {
	u64 base[COLUMNS], slope[COLUMNS], number;
};

static u64 predict(const struct prediction *p, unsigned int row, unsigned int col)
{
	return p->base[col] + row * p->slope[col];
}

static void predict_row(const struct prediction *p, unsigned int row, u64 *words)
{
	unsigned int col;

#pragma GCC unroll 8
	for (col = 0; col < COLUMNS; col++)
		words[col] = predict(p, row, col);
}

/* Turn a progression about its value in @row. */
static void set_slope(struct prediction *p, unsigned int row, unsigned int col, u64 slope)
{
	p->base[col] += row * (p->slope[col] - slope);
	p->slope[col] = slope;
}

/**
 * struct encoder - the state of encoding an extent
 * @p: as the decoder will have it
 * @extent: the input
 * @ws: the output
 * @out: the next byte of the block
 * @len: the length of the record, without that block
 * @spent: the length of the steps of earlier blocks
 * @row: the next row to look at
 * @written: the first row that no step covers
 * @avx2: whether the FPU is ours to use
 */
struct encoder {
	struct prediction p;
	const u64 *extent;
	struct record_workspace *ws;
	u8 *out;
	unsigned int len, spent, row, written;
	bool avx2;
};

static __always_inline bool row_matches(const u64 *words, const u64 *due)
{
	unsigned int col;
	u64 diff = 0;

#pragma GCC unroll 8
	for (col = 0; col < COLUMNS; col++)
		diff |= words[col] ^ due[col];
	return !diff;
}

/* Advance to the first row that is not as predicted, or else to @end. */
static void skip_predicted(struct encoder *e, unsigned int end)
{
	bool batched = !e->avx2;
	u64 due[COLUMNS];

	for (; e->row < end; e->row++) {
		const u64 *words = e->extent + e->row * COLUMNS;
		unsigned int batches = (end - e->row) / ZBIT_AVX2_ROWS;

		predict_row(&e->p, e->row, due);
		if (!row_matches(words, due))
			return;

		if (!batched && batches) {
			batches = zbit_avx2_match(words, batches, due, e->p.slope);
			if (batches)
				e->row += batches * ZBIT_AVX2_ROWS - 1;
			batched = true;
		}
	}
}

static void put_count(struct encoder *e, unsigned int count)
{
	*e->out++ = min_t(unsigned int, count, COUNT_LONG);
	if (count >= COUNT_LONG) {
		put_unaligned_le16(count, e->out);
		e->out += 2;
	}
}

/* This stores a whole word after the token, however little of it is kept. */
static void put_token(struct encoder *e, enum token_kind kind, u64 number)
{
	unsigned int shift = __ffs64(number | BIT_ULL(8 * MAX_SHIFT)) / 8;
	s64 bytes = (s64)number >> (8 * shift);
	unsigned int len = bytes ? fls64(bytes < 0 ? ~bytes : bytes) / 8 + 1 : 0;
	u8 token = FIELD_PREP(TOKEN_KIND, kind);

	if (number == e->p.number) {
		*e->out++ = token | LENGTH_REPEAT;
		return;
	}
	*e->out++ = token | FIELD_PREP(TOKEN_SHIFT, shift) | len;
	put_unaligned_le64(bytes, e->out);
	e->out += len;
	e->p.number = number;
}

/* Account for a word that is not as predicted. The next two rows tell what it means. */
static void put_word(struct encoder *e, unsigned int col)
{
	const u64 *word = e->extent + e->row * COLUMNS + col;
	u64 miss = *word - predict(&e->p, e->row, col);

	if (e->row + 2 < ALL_ROWS && word[COLUMNS] != predict(&e->p, e->row + 1, col)) {
		u64 slope = word[COLUMNS] - *word;

		if (slope != e->p.slope[col] && word[2 * COLUMNS] - word[COLUMNS] == slope) {
			put_token(e, SLOPE, slope);
			set_slope(&e->p, e->row, col, slope);
		}
		if (slope == e->p.slope[col]) {
			put_token(e, JUMP, miss);
			e->p.base[col] += miss;
			return;
		}
	}

	if (*word)
		put_token(e, PATCH, miss);
	else
		*e->out++ = FIELD_PREP(TOKEN_KIND, ZERO);
}

static void put_row(struct encoder *e)
{
	const u64 *words = e->extent + e->row * COLUMNS;
	unsigned int col;
	u8 *columns;

	put_count(e, e->row - e->written);
	columns = e->out++;
	*columns = 0;
	for (col = 0; col < COLUMNS; col++) {
		if (words[col] != predict(&e->p, e->row, col)) {
			*columns |= BIT(col);
			put_word(e, col);
		}
	}
	e->written = ++e->row;
}

static void put_zero_pages(struct encoder *e, unsigned int nr)
{
	put_count(e, e->row - e->written);
	*e->out++ = 0;
	put_count(e, nr);
	e->row += nr * PAGE_ROWS;
	e->written = e->row;
}

static unsigned int block_len(const struct encoder *e)
{
	return e->out - e->ws->block;
}

/* End the block before the page of the current row, and go back to that page's start. */
static bool end_block(struct encoder *e)
{
	u8 *header = e->ws->record + e->len, *body = header + HEADER_SIZE;
	int room = RECORD_MAX_SIZE - HEADER_SIZE - e->len, len, packed;

	e->row -= e->row % PAGE_ROWS;
	put_count(e, e->row - e->written);
	len = block_len(e);
	if (room < len)
		return false;

	packed = LZ4_compress_default(e->ws->block, body, len, len - 1, e->ws->lz4);
	if (packed <= 0)
		memcpy(body, e->ws->block, len);
	put_unaligned_le16(e->row / PAGE_ROWS, header);
	put_unaligned_le16(packed > 0 ? packed | HEADER_LZ4 : len, header + 2);

	e->len += HEADER_SIZE + (packed > 0 ? packed : len);
	e->spent += len;
	e->out = e->ws->block;
	e->written = e->row;
	memset(&e->p, 0, sizeof(e->p));
	return true;
}

/* Encode the pages of data up to row @end. @nr_zero pages before them were zero. */
static bool put_data(struct encoder *e, unsigned int end, unsigned int nr_zero)
{
	for (skip_predicted(e, end); e->row < end; skip_predicted(e, end)) {
		unsigned int page = e->row / PAGE_ROWS;

		if (block_len(e) >= BLOCK_ENOUGH && e->written <= page * PAGE_ROWS) {
			if (!end_block(e))
				return false;
			continue;
		}
		if (block_len(e) > RECORD_BLOCK_SIZE - STEP_MAX_SIZE ||
		    e->spent + block_len(e) >
				BUDGET_ALLOWANCE + BUDGET_PER_PAGE * (page - nr_zero + 1))
			return false;
		put_row(e);
	}
	return true;
}

/**
 * record_encode() - encode an extent, if it is regular
 * @extent: RECORD_PAGES pages, which nobody changes meanwhile
 * @data: a bit for each of them that is not all zeros
 * @ws: gets the record
 * @avx2: whether to use the FPU, which the caller then owns
 *
 * Return: the length of the record, or 0 if the extent is irregular.
 */
unsigned int record_encode(const u64 *extent, const unsigned long *data,
			   struct record_workspace *ws, bool avx2)
{
	struct encoder e = { .extent = extent, .ws = ws, .out = ws->block, .avx2 = avx2 };
	unsigned int page = 0, nr_zero = 0;

	while (page < RECORD_PAGES) {
		unsigned int next = find_next_bit(data, RECORD_PAGES, page);

		if (next > page) {
			if (block_len(&e) >= BLOCK_ENOUGH && !end_block(&e))
				return 0;
			put_zero_pages(&e, next - page);
			nr_zero += next - page;
		}
		page = find_next_zero_bit(data, RECORD_PAGES, next);
		if (!put_data(&e, page * PAGE_ROWS, nr_zero))
			return 0;
	}
	return end_block(&e) ? e.len : 0;
}

/**
 * struct decoder - the state of decoding a block
 * @p: as the encoder had it
 * @in: the next byte of the steps
 * @end: their end
 * @pages: the output, or NULL for a page that is not wanted
 * @from: the first row of @pages
 * @to: the row after their last
 * @row: the next row
 * @malformed: set by a read beyond @end or of a bad token, which then gives zeros
 * @avx2: whether the FPU is ours to use
 */
struct decoder {
	struct prediction p;
	const u8 *in, *end;
	u64 *const *pages;
	unsigned int from, to, row;
	bool malformed, avx2;
};

static __always_inline u64 get_bytes(struct decoder *d, unsigned int len)
{
	u64 bytes = 0;
	unsigned int i;

	if (len > sizeof(bytes) || len > d->end - d->in) {
		d->malformed = true;
		return 0;
	}
	for (i = 0; i < len; i++)
		bytes |= (u64)*d->in++ << (8 * i);
	return bytes;
}

static unsigned int get_count(struct decoder *d)
{
	unsigned int count = get_bytes(d, 1);

	return count == COUNT_LONG ? get_bytes(d, 2) : count;
}

static u64 get_number(struct decoder *d, u8 token)
{
	unsigned int len = FIELD_GET(TOKEN_LENGTH, token);

	if (len != LENGTH_REPEAT) {
		u64 bytes = get_bytes(d, len);

		bytes = bytes ? sign_extend64(bytes, 8 * len - 1) : 0;
		d->p.number = bytes << (8 * FIELD_GET(TOKEN_SHIFT, token));
	}
	return d->p.number;
}

static u64 get_word(struct decoder *d, unsigned int col)
{
	u8 token = get_bytes(d, 1);

	if (FIELD_GET(TOKEN_KIND, token) == SLOPE) {
		set_slope(&d->p, d->row, col, get_number(d, token));
		token = get_bytes(d, 1);
	}

	switch (FIELD_GET(TOKEN_KIND, token)) {
	case PATCH:
		return predict(&d->p, d->row, col) + get_number(d, token);
	case JUMP:
		d->p.base[col] += get_number(d, token);
		return predict(&d->p, d->row, col);
	default:
		d->malformed |= token != FIELD_PREP(TOKEN_KIND, ZERO);
		return 0;
	}
}

/* Where @row goes, if it is wanted. */
static u64 *row_address(const struct decoder *d, unsigned int row)
{
	u64 *page = row >= d->from && row < d->to ? d->pages[(row - d->from) / PAGE_ROWS] : NULL;

	return page ? page + row % PAGE_ROWS * COLUMNS : NULL;
}

/* Write rows @row to @end of one page, as @p predicts them. */
static void fill_rows(const struct prediction *p, u64 *words, unsigned int row,
		      unsigned int end, bool avx2)
{
	unsigned int batches = avx2 ? (end - row) / ZBIT_AVX2_ROWS : 0;

	if (batches) {
		predict_row(p, row, words);
		zbit_avx2_fill(words, batches, words, p->slope);
		row += batches * ZBIT_AVX2_ROWS;
		words += batches * ZBIT_AVX2_ROWS * COLUMNS;
	}
	for (; row < end; row++, words += COLUMNS)
		predict_row(p, row, words);
}

/* Advance by @nr rows, which are as @p predicts them. */
static void get_rows(struct decoder *d, const struct prediction *p, unsigned int nr)
{
	unsigned int row = max(d->row, d->from), end = min(d->row + nr, d->to), stop;

	for (; row < end; row = stop) {
		u64 *words = row_address(d, row);

		stop = min_t(unsigned int, end, (row / PAGE_ROWS + 1) * PAGE_ROWS);
		if (words)
			fill_rows(p, words, row, stop, d->avx2);
	}
	d->row += nr;
}

static void get_row(struct decoder *d, unsigned long columns)
{
	u64 unwanted[COLUMNS], *words = row_address(d, d->row);

	if (words)
		predict_row(&d->p, d->row, words);
	else
		words = unwanted;
	for (; columns; columns &= columns - 1)
		words[__ffs(columns)] = get_word(d, __ffs(columns));
	d->row++;
}

/* Decode steps up to row @end, or until nothing more is wanted. */
static int get_steps(struct decoder *d, unsigned int end)
{
	static const struct prediction zeros;

	memset(&d->p, 0, sizeof(d->p));
	while (d->row < d->to || d->row == end) {
		unsigned int nr = get_count(d), columns;

		if (d->malformed || nr > end - d->row)
			return -EINVAL;
		get_rows(d, &d->p, nr);
		if (d->row == end)
			return d->in == d->end ? 0 : -EINVAL;

		columns = get_bytes(d, 1);
		if (columns) {
			get_row(d, columns);
			continue;
		}
		nr = get_count(d) * PAGE_ROWS;
		if (d->row % PAGE_ROWS || !nr || nr > end - d->row)
			return -EINVAL;
		get_rows(d, &zeros, nr);
	}
	return d->malformed ? -EINVAL : 0;
}

/**
 * record_decode() - decode some pages of an extent
 * @record: the record, which need not be trusted
 * @len: its length
 * @pages: where to put each of @nr pages, or NULL for one that is not wanted
 * @first: the number of the first of them in the extent
 * @nr: at most RECORD_PAGES - @first
 * @scratch: RECORD_BLOCK_SIZE bytes
 * @avx2: whether to use the FPU, which the caller then owns
 *
 * Return: 0 with every wanted page written, or -EINVAL if what had to be read
 * for that is malformed.
 */
int record_decode(const u8 *record, unsigned int len, u64 *const *pages,
		  unsigned int first, unsigned int nr, u8 *scratch, bool avx2)
{
	struct decoder d = {
		.pages	= pages,
		.from	= first * PAGE_ROWS,
		.to	= (first + nr) * PAGE_ROWS,
		.avx2	= avx2,
	};

	while (d.row < d.to) {
		unsigned int end, form, size;
		int raw_size;

		if (len < HEADER_SIZE)
			return -EINVAL;
		end = get_unaligned_le16(record) * PAGE_ROWS;
		form = get_unaligned_le16(record + 2);
		size = form & ~HEADER_LZ4;
		if (end <= d.row || end > ALL_ROWS || size > len - HEADER_SIZE)
			return -EINVAL;

		d.in = record + HEADER_SIZE;
		record = d.in + size;
		len -= HEADER_SIZE + size;
		if (end <= d.from) {
			d.row = end;
			continue;
		}

		raw_size = size;
		if (form & HEADER_LZ4) {
			raw_size = LZ4_decompress_safe(d.in, scratch, size, RECORD_BLOCK_SIZE);
			d.in = scratch;
		}
		if (raw_size < 0)
			return -EINVAL;
		d.end = d.in + raw_size;
		if (get_steps(&d, end))
			return -EINVAL;
	}
	return 0;
}
