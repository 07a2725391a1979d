// SPDX-License-Identifier: GPL-2.0-only
/*
 * What test_many_vcpus.py times in a target.  It prints "name: value" lines.
 *
 *   many_vcpus work ROUNDS	the same loop on every vCPU at once
 *   many_vcpus pingpong HOPS	two vCPUs wake each other through a futex
 *   many_vcpus slab ROUNDS	every vCPU has the kernel allocate and free
 *   many_vcpus fpu ROUNDS	every vCPU loads its FPU's state, and exits
 *   many_vcpus clock READS	every vCPU reads CLOCK_MONOTONIC, and checks what it gets
 */
#include <err.h>
#include <immintrin.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long count;
static atomic_int turn;
static atomic_llong latest_ns, steps_back, standstills;
static pthread_barrier_t ready;
static void (*task)(int cpu);
static long long began[CPU_SETSIZE], ended[CPU_SETSIZE];

static long long now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void work(int cpu)
{
	for (long i = 0; i < count; i++)
		asm volatile("");
}

static void slab(int cpu)
{
	for (long i = 0; i < count; i++)
		close(eventfd(0, 0));
}

static void fpu(int cpu)
{
	_Alignas(16) char state[512];

	_fxsave(state);
	for (long i = 0; i < count; i++) {
		for (int j = 0; j < 100; j++)
			_fxrstor(state);
		asm volatile("cpuid" : : : "rax", "rbx", "rcx", "rdx");
	}
}

static void pingpong(int cpu)
{
	for (long i = 0; i < count / 2; i++) {
		while (turn != cpu)
			syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !cpu, NULL);
		turn = !cpu;
		syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1);
	}
}

static void read_clock(int cpu)
{
	long long own = 0;

	for (long i = 0; i < count; i++) {
		long long latest = latest_ns, now = now_ns();

		steps_back += now < latest;
		standstills += now == own;
		own = now;
		while (latest < now && !atomic_compare_exchange_weak(&latest_ns, &latest, now))
			;
		for (int j = 0; j < 500; j++)
			asm volatile("");
	}
}

static const struct {
	const char *name;
	void (*run)(int cpu);
} tasks[] = {
	{ "work", work }, { "pingpong", pingpong }, { "slab", slab }, { "fpu", fpu },
	{ "clock", read_clock },
};

static void *run_on(void *arg)
{
	long cpu = (long)arg;
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only))
		err(1, "CPU %ld", cpu);

	pthread_barrier_wait(&ready);
	began[cpu] = now_ns();
	task(cpu);
	ended[cpu] = now_ns();
	return NULL;
}

int main(int argc, char **argv)
{
	static pthread_t threads[CPU_SETSIZE];
	long long first = 0, last = 0;
	long cpus;

	for (size_t i = 0; argc == 3 && i < sizeof(tasks) / sizeof(*tasks); i++) {
		if (!strcmp(argv[1], tasks[i].name))
			task = tasks[i].run;
	}
	if (!task)
		errx(2, "usage: many_vcpus work|pingpong|slab|fpu|clock COUNT");
	count = atol(argv[2]);
	cpus = task == pingpong ? 2 : sysconf(_SC_NPROCESSORS_ONLN);

	pthread_barrier_init(&ready, NULL, cpus);
	for (long cpu = 0; cpu < cpus; cpu++) {
		if (pthread_create(&threads[cpu], NULL, run_on, (void *)cpu))
			errx(1, "no thread");
	}
	for (long cpu = 0; cpu < cpus; cpu++) {
		pthread_join(threads[cpu], NULL);
		if (!cpu || began[cpu] < first)
			first = began[cpu];
		if (ended[cpu] > last)
			last = ended[cpu];
	}
	printf("%s_ns: %lld\n", argv[1], last - first);
	if (task == read_clock)
		printf("steps_back: %lld\nstandstills: %lld\n", steps_back, standstills);
	return 0;
}
