// SPDX-License-Identifier: GPL-2.0-only
/*
 * Spends known numbers of instructions in known functions, for the profiler to find.
 *
 * usage: shares fixed|locked|odd|grows|flat|fork [SEED]
 */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>

#define MILLION	1000000L
/* The period of Debian's tick, on the exact engine. */
#define TICK	(4 * MILLION)

static inline void spend(long instructions)
{
	instructions /= 2;
	asm volatile("1: dec %0; jg 1b" : "+r"(instructions));
}

#define SPENDER(name) __attribute__((noipa)) void name(long n) { spend(n); }
SPENDER(half)
SPENDER(most_of_the_rest)
SPENDER(fifth)
SPENDER(linear)
SPENDER(quadratic)

__attribute__((noipa)) void markup(long n) asm("\"<script>&\"");
SPENDER(markup)

__attribute__((noipa)) void on_a_wrecked_stack(long n)
{
	long *slot = (long *)__builtin_frame_address(0) + 1, saved = *slot;

	/* An address in a function, but not one after a call. */
	__atomic_store_n(slot, (long)half + 3, __ATOMIC_SEQ_CST);
	spend(n);
	__atomic_store_n(slot, saved, __ATOMIC_SEQ_CST);
}

static void in_generated_code(long n)
{
	/* 1: dec %rdi; jg 1b; ret */
	static const unsigned char code[] = { 0x48, 0xff, 0xcf, 0x7f, 0xfb, 0xc3 };
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	((void (*)(long))memcpy(page, code, sizeof(code)))(n / 2);
}

/* Fills half of the machine with small pages, and forks. */
static void fork_when_full(long bytes)
{
	char *memory = mmap(NULL, bytes / 2, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	unsigned long start;
	pid_t child;

	madvise(memory, bytes / 2, MADV_NOHUGEPAGE);
	madvise(memory, bytes / 2, MADV_POPULATE_WRITE);
	start = __rdtsc();
	child = fork();
	/* It may run first, and its exit would then be timed too. */
	while (!child)
		pause();
	dprintf(3, "fork_ns: %llu\n", __rdtsc() - start);
	if (child < 0)
		err(1, "fork");
	kill(child, SIGKILL);
	wait(NULL);
}

int main(int argc, char **argv)
{
	unsigned int seed = argc > 2 ? atoi(argv[2]) : 0;
	unsigned long start = __rdtsc();
	struct sysinfo machine;
	double gib;

	sysinfo(&machine);
	gib = (double)machine.totalram * machine.mem_unit / (1 << 30);

	if (!strcmp(argv[1], "fixed")) {
		/* A round is as long as the mean interval between samples. */
		for (int round = 0; round < 1000; round++) {
			half(MILLION / 2);
			most_of_the_rest(MILLION * 3 / 10);
			fifth(MILLION / 5);
		}
	} else if (!strcmp(argv[1], "locked")) {
		for (unsigned long now = start; now - start < 1000 * MILLION; now = __rdtsc()) {
			long tenth = now % TICK * 10 / TICK;

			(tenth < 5 ? half : tenth < 8 ? most_of_the_rest : fifth)(5000);
		}
	} else if (!strcmp(argv[1], "odd")) {
		markup(50 * MILLION);
		on_a_wrecked_stack(50 * MILLION);
		in_generated_code(50 * MILLION);
	} else if (!strcmp(argv[1], "grows")) {
		/* At 16G, the square is 3% of the whole. */
		half(470 * MILLION);
		linear(500 * MILLION * gib / 16);
		quadratic(30 * MILLION * gib * gib / 256);
	} else if (!strcmp(argv[1], "flat")) {
		for (int round = 0; round < 200; round++)
			(rand_r(&seed) % 8 ? half : fifth)(rand_r(&seed) % MILLION);
	} else {
		fork_when_full(gib * (1 << 30));
	}
	printf("elapsed_ns: %llu\n", __rdtsc() - start);
	return 0;
}
