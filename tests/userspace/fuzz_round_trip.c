// SPDX-License-Identifier: GPL-2.0-only
/*
 * Round trips of pages that the input draws, stroke by stroke.  Used as the
 * page itself, nearly every input would go to LZ4.
 */

#include "codec_check.h"

struct input {
	const u8 *data;
	size_t size;
};

/* The next @len bytes as a number; zeros once the input has run out. */
static u64 take(struct input *in, unsigned int len)
{
	u64 number = 0;

	for (; len && in->size; len--, in->size--)
		number = number << 8 | *in->data++;
	return number;
}

static u64 take_number(struct input *in)
{
	unsigned int shape = take(in, 1), len = shape % 8 + 1;

	return (u64)sign_extend64(take(in, len), 8 * len - 1) << (shape / 8 % 8 * 8);
}

static void draw_stroke(struct input *in, u64 *page)
{
	unsigned int op = take(in, 1), stride = BIT(op / 4 % 4);
	unsigned int i = take(in, 2) % PAGE_WORDS, count = take(in, 2) % PAGE_WORDS + 1;
	u64 value = take_number(in), step = take_number(in);

	for (; count && i < PAGE_WORDS; count--, i += stride, value += step) {
		switch (op % 4) {
		case 0:
			page[i] = value;
			break;
		case 1:
			page[i] += value;
			break;
		case 2:
			page[i] = i ? page[i - 1] : 0;
			break;
		default:
			/* Noise, as wide as the step's low bits say. */
			value = (value ^ value >> 29) * 0x9e3779b97f4a7c15;
			page[i] = value >> step % 64;
		}
	}
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct input in = { data, size };
	unsigned int capacity = take(&in, 2) % STRIDE_PAGE_SIZE;
	u8 packed[STRIDE_PAGE_SIZE];
	u64 page[PAGE_WORDS] = {};
	int len;

	while (in.size)
		draw_stroke(&in, page);

	len = checked_compress(page, packed, sizeof(packed));

	/* Less room gives no better table.  It can give LZ4 a turn that it would not have had. */
	if (checked_compress(page, packed, capacity) > 0 && packed[0])
		assert(len > 0 && len <= capacity);
	return 0;
}
