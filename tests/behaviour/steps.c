// SPDX-License-Identifier: GPL-2.0-only
/* Reads the TSC on two vCPUs until SIGTERM, and prints the shortest and the longest step. */
#define _GNU_SOURCE
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/param.h>
#include <x86intrin.h>

static long shortest[2] = { LONG_MAX, LONG_MAX }, longest[2];
static bool is_over;

static void *watch(void *arg)
{
	long cpu = (long)arg;
	cpu_set_t only = {};

	CPU_SET(cpu, &only);
	pthread_setaffinity_np(pthread_self(), sizeof(only), &only);
	for (long then = __rdtsc(), now; !__atomic_load_n(&is_over, __ATOMIC_RELAXED); then = now) {
		now = __rdtsc();
		shortest[cpu] = MIN(shortest[cpu], now - then);
		longest[cpu] = MAX(longest[cpu], now - then);
		/* An emulator is slow to read its clock. */
		for (int i = 0; i < 1000; i++)
			asm volatile("");
	}
	return NULL;
}

int main(void)
{
	pthread_t threads[2];
	sigset_t term = {};
	int signal;

	sigaddset(&term, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &term, NULL);
	for (long cpu = 0; cpu < 2; cpu++)
		pthread_create(&threads[cpu], NULL, watch, (void *)cpu);
	sigwait(&term, &signal);
	__atomic_store_n(&is_over, true, __ATOMIC_RELAXED);
	for (int cpu = 0; cpu < 2; cpu++)
		pthread_join(threads[cpu], NULL);
	printf("shortest_cycles: %ld\nlongest_cycles: %ld\n", MIN(shortest[0], shortest[1]),
	       MAX(longest[0], longest[1]));
}
