// SPDX-License-Identifier: GPL-2.0-only
/*
 * Writers race with eviction. Each owns some extents and remembers the one word
 * that it last wrote to each page, which is mostly zero, so that pages and whole
 * extents keep becoming fit to drop just as they are written again. A stream of
 * zeros keeps the window moving, so that their page tables keep being folded.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/swap.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "zbit.h"

#define WRITERS		3
#define EXTENTS		16	/* for each writer; together, six windows */
#define PAGES		(EXTENT / PAGE)
#define SIZE		(WRITERS * EXTENTS * EXTENT)
/* Few, so that an extent is often all zero. */
#define SPOTS		3
#define SHARED		4
#define DISK_WORD	0x5a5a5a5a5a5a5a5aL

static char *memory, *shared;
static int disk;
static time_t deadline;
static long checks, errors;

static bool running(void)
{
	return time(NULL) < deadline;
}

static long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_nsec / 1000;
}

static void expect(long *word, long value)
{
	__atomic_add_fetch(&checks, 1, __ATOMIC_RELAXED);
	if (__atomic_load_n(word, __ATOMIC_RELAXED) != value)
		__atomic_add_fetch(&errors, 1, __ATOMIC_RELAXED);
}

static void replace(char *start, size_t size)
{
	must(mmap(start, size, PROT_READ | PROT_WRITE,
		  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start);
	must(!madvise(start, size, MADV_HUGEPAGE));
	must(!madvise(start, size, MADV_DONTFORK));
}

static void *writer(void *arg)
{
	unsigned int seed = (uintptr_t)arg;
	char *mine = memory + seed * EXTENTS * EXTENT;
	long written[EXTENTS][SPOTS] = {};

	while (running()) {
		int index = rand_r(&seed) % EXTENTS, spot = rand_r(&seed) % SPOTS;
		char *extent = mine + index * EXTENT;
		char *page = extent + spot * (PAGES - 1) / (SPOTS - 1) * PAGE;
		long *word = (long *)page, *value = &written[index][spot];

		/* Half the time, an operation is the first to meet the extent. */
		if (rand_r(&seed) % 2)
			expect(word, *value);

		switch (rand_r(&seed) % 16) {
		case 0:
			/* Frees the page table too, so that a huge page can return. */
			replace(extent, EXTENT);
			for (spot = 0; spot < SPOTS; spot++)
				written[index][spot] = 0;
			break;
		case 1:
			replace(page, PAGE);
			*value = 0;
			break;
		case 2:
			must(!madvise(page, PAGE, MADV_DONTNEED));
			*value = 0;
			break;
		case 3:
			/* The device writes to a page that is zero, and pinned. */
			*word = 0;
			must(pread(disk, page, 512, 0) == 512);
			*value = DISK_WORD;
			break;
		case 4:
			must(!mprotect(page, PAGE, PROT_READ));
			must(!mprotect(page, PAGE, PROT_READ | PROT_WRITE));
			break;
		case 5:
			must(!madvise(extent, EXTENT, MADV_DOFORK));
			must(!madvise(extent, EXTENT, MADV_DONTFORK));
			break;
		case 6:
		case 7:
			/* Leaves the extent alone for long enough to be folded. */
			usleep(rand_r(&seed) % 50000);
			break;
		default:
			/* Zero for a while, then perhaps not. */
			for (int i = rand_r(&seed) % 50000; i >= 0; i--)
				__atomic_store_n(word, 0, __ATOMIC_RELAXED);
			*value = rand_r(&seed) % 2 ? 0 : rand_r(&seed);
			*word = *value;
		}
		expect(word, *value);
	}
	return NULL;
}

/* Shares a few extents with its twin, so that both unfold the same one. */
static void *reader(void *arg)
{
	while (running()) {
		for (long i = 0; i < SHARED; i++)
			expect((long *)(shared + i * EXTENT), i + 1);
		/* Both wake on the same tenth of a second. */
		usleep(100000 - microseconds() % 100000);
	}
	return NULL;
}

static void *streamer(void *arg)
{
	char *zeros = map_marked(4 * WINDOW);

	for (size_t offset = 0; running(); offset = (offset + EXTENT) % (4 * WINDOW)) {
		expect((long *)(zeros + offset), 0);
		sched_yield();
	}
	return NULL;
}

/* Kills another process at any point of its evicting and folding. */
static void kill_one(unsigned int *seed)
{
	pid_t victim = fork();

	must(victim >= 0);
	if (!victim) {
		must(!opt_in());
		for (;;)
			cycle_window();
	}
	usleep(rand_r(seed) % 300000);
	must(!kill(victim, SIGKILL) && waitpid(victim, NULL, 0) == victim);
}

static void disturb(unsigned int *seed)
{
	switch (rand_r(seed) % 256) {
	case 0:
		must(!swapoff(SWAP) && !swapon(SWAP, 0));
		break;
	case 1:
		kill_one(seed);
		break;
	default:
		madvise(memory + rand_r(seed) % (SIZE / EXTENT) * EXTENT, EXTENT, MADV_PAGEOUT);
		usleep(1000);
	}
}

void stress(void)
{
	long dropped = events("zbit_zero_pages"), split = events("zbit_split_folios");
	long unfolded = events("zbit_unfolded_tables");
	long *sector = aligned_alloc(PAGE, PAGE);
	pthread_t threads[WRITERS + 3];
	unsigned int seed = WRITERS;

	must(sector);
	*sector = DISK_WORD;
	disk = open("/dev/vdb", O_RDWR | O_DIRECT);
	must(disk >= 0 && pwrite(disk, sector, PAGE, 0) == PAGE);
	memory = map_marked(SIZE);
	shared = map_marked(SHARED * EXTENT);
	for (long i = 0; i < SHARED; i++)
		*(long *)(shared + i * EXTENT) = i + 1;
	must(getenv("stress_seconds"));
	deadline = time(NULL) + atoi(getenv("stress_seconds"));

	for (uintptr_t i = 0; i < WRITERS; i++)
		must(!pthread_create(&threads[i], NULL, writer, (void *)i));
	for (int i = 0; i < 3; i++)
		must(!pthread_create(&threads[WRITERS + i], NULL, i ? reader : streamer, NULL));
	while (running())
		disturb(&seed);
	for (int i = 0; i < WRITERS + 3; i++)
		must(!pthread_join(threads[i], NULL));

	report("checks", checks);
	report("errors", errors);
	report("dropped_pages", events("zbit_zero_pages") - dropped);
	report("split_folios", events("zbit_split_folios") - split);
	report("unfolded_tables", events("zbit_unfolded_tables") - unfolded);
}
