/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A test program takes the name of one case and a seed.  A case fails by
 * assert() or by a sanitizer's report.
 */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdio.h>

struct test_case {
	const char *name;
	void (*run)(void);
};

extern u64 rng_state;

/* SplitMix64 */
static inline u64 rng(void)
{
	u64 x = rng_state += 0x9e3779b97f4a7c15;

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

static inline unsigned int rng_below(unsigned int n)
{
	return rng() % n;
}

static inline void rng_fill(u8 *buf, size_t len)
{
	for (; len >= 8; buf += 8, len -= 8)
		put_unaligned_le64(rng(), buf);
	while (len--)
		*buf++ = rng();
}

static inline int run_case(int argc, char **argv, const struct test_case *cases, size_t nr_cases)
{
	size_t i;

	for (i = 0; argc == 3 && i < nr_cases; i++) {
		if (!strcmp(argv[1], cases[i].name)) {
			rng_state = strtoull(argv[2], NULL, 0);
			cases[i].run();
			return 0;
		}
	}

	fprintf(stderr, "usage: %s CASE SEED, where CASE is one of:\n", argv[0]);
	for (i = 0; i < nr_cases; i++)
		fprintf(stderr, "  %s\n", cases[i].name);
	return 2;
}

#endif /* HARNESS_H */
