/* SPDX-License-Identifier: GPL-2.0-only */
/* Drawing a table of words as a fuzzer's input says. */
#ifndef STROKES_H
#define STROKES_H

struct input {
	const u8 *data;
	size_t size;
};

/* The next @len bytes as a number; zeros once the input has run out. */
static inline u64 take(struct input *in, unsigned int len)
{
	u64 number = 0;

	for (; len && in->size; len--, in->size--)
		number = number << 8 | *in->data++;
	return number;
}

static inline u64 take_number(struct input *in)
{
	unsigned int shape = take(in, 1), len = shape % 8 + 1;

	return (u64)sign_extend64(take(in, len), 8 * len - 1) << (shape / 8 % 8 * 8);
}

static inline void draw_stroke(struct input *in, u64 *table, unsigned int words)
{
	unsigned int op = take(in, 1), stride = BIT(op / 4 % 4), len = words >> 16 ? 3 : 2;
	unsigned int i = take(in, len) % words, count = take(in, len) % words + 1;
	u64 value = take_number(in), step = take_number(in);

	for (; count && i < words; count--, i += stride, value += step) {
		switch (op % 4) {
		case 0:
			table[i] = value;
			break;
		case 1:
			table[i] += value;
			break;
		case 2:
			table[i] = i ? table[i - 1] : 0;
			break;
		default:
			/* Noise, as wide as the step's low bits say. */
			value = (value ^ value >> 29) * 0x9e3779b97f4a7c15;
			table[i] = value >> step % 64;
		}
	}
}

#endif
