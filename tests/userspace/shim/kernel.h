/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Enough of the kernel's API to build parts of it as single-threaded
 * programs on a little-endian, 64-bit machine.
 *
 * This is force-included.  The kernel headers that those files name are empty
 * stand-ins, which the Makefile generates.
 */
#ifndef SHIM_KERNEL_H
#define SHIM_KERNEL_H

#ifdef __ASSEMBLER__
#include "linkage.S"
#else

#include <assert.h>
#include <errno.h>
#include <lz4.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint64_t u64;
typedef int64_t s64;

#undef static_assert
#define static_assert(condition)	_Static_assert(condition, #condition)

#define U8_MAX			255
#define U64_MAX			UINT64_MAX
#define min_t(type, a, b)	min((type)(a), (type)(b))
#define __ffs			__ffs64
#define min3(a, b, c)		min(min(a, b), c)
#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))
#define DIV_ROUND_UP(n, d)	(((n) + (d) - 1) / (d))
#define BIT(n)			(1UL << (n))
#define BIT_ULL(n)		(1ULL << (n))
#define GENMASK(high, low)	(BIT((high) + 1) - BIT(low))
#define FIELD_PREP(mask, field)	(((u64)(field) << __builtin_ctzl(mask)) & (mask))
#define FIELD_GET(mask, word)	(((word) & (mask)) >> __builtin_ctzl(mask))

static inline u64 min(u64 a, u64 b)
{
	return a < b ? a : b;
}

static inline u64 max(u64 a, u64 b)
{
	return a > b ? a : b;
}

static inline unsigned int __ffs64(u64 word)
{
	return __builtin_ctzll(word);
}

static inline int fls64(u64 word)
{
	return word ? 64 - __builtin_clzll(word) : 0;
}

static inline s64 sign_extend64(u64 value, int sign_bit)
{
	return (s64)(value << (63 - sign_bit)) >> (63 - sign_bit);
}

static inline unsigned int find_bit(const unsigned long *map, unsigned int size,
				    unsigned int bit, bool value)
{
	while (bit < size && (map[bit / 64] >> bit % 64 & 1) != value)
		bit++;
	return bit;
}

#define find_next_bit(map, size, from)		find_bit(map, size, from, true)
#define find_next_zero_bit(map, size, from)	find_bit(map, size, from, false)

static inline u16 get_unaligned_le16(const u8 *p)
{
	return p[0] | p[1] << 8;
}

static inline void put_unaligned_le16(u16 half, void *p)
{
	memcpy(p, &half, sizeof(half));
}

static inline u64 get_unaligned_le64(const void *p)
{
	u64 word;

	memcpy(&word, p, sizeof(word));
	return word;
}

static inline void put_unaligned_le64(u64 word, void *p)
{
	memcpy(p, &word, sizeof(word));
}

/* The kernel's LZ4 takes its workspace as a fifth argument. */
#define LZ4_MEM_COMPRESS	sizeof(LZ4_stream_t)
#define LZ4_compress_default(src, dst, len, capacity, workspace) \
	LZ4_compress_fast_extState(workspace, src, dst, len, capacity, 1)

#endif /* __ASSEMBLER__ */

#endif /* SHIM_KERNEL_H */
