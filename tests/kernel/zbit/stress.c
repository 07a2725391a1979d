// SPDX-License-Identifier: GPL-2.0-only
/*
 * Writers race with eviction. Each owns some extents and remembers the one word
 * that it last wrote to each page, which is mostly zero, so that pages and whole
 * extents keep becoming fit to drop just as they are written again.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "zbit.h"

#define WRITERS		3
#define EXTENTS		8	/* for each writer; together, three windows */
#define PAGES		(EXTENT / PAGE)
#define SIZE		(WRITERS * EXTENTS * EXTENT)
/* Few, so that an extent is often all zero. */
#define SPOTS		3
#define DISK_WORD	0x5a5a5a5a5a5a5a5aL

static char *memory;
static int disk;
static time_t deadline;
static long checks, errors;

static bool running(void)
{
	return time(NULL) < deadline;
}

static void expect(long *word, long value)
{
	__atomic_add_fetch(&checks, 1, __ATOMIC_RELAXED);
	if (__atomic_load_n(word, __ATOMIC_RELAXED) != value)
		__atomic_add_fetch(&errors, 1, __ATOMIC_RELAXED);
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

		expect(word, *value);
		switch (rand_r(&seed) % 16) {
		case 0:
		case 1:
			/* Frees the page table too, so that a huge page can return. */
			must(mmap(extent, EXTENT, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == extent);
			must(!madvise(extent, EXTENT, MADV_HUGEPAGE));
			must(!madvise(extent, EXTENT, MADV_DONTFORK));
			for (spot = 0; spot < SPOTS; spot++)
				written[index][spot] = 0;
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
		default:
			/* Zero for a while, then perhaps not. */
			for (int i = rand_r(&seed) % 50000; i >= 0; i--)
				__atomic_store_n(word, 0, __ATOMIC_RELAXED);
			*value = rand_r(&seed) % 3 ? 0 : rand_r(&seed);
			*word = *value;
		}
		expect(word, *value);
	}
	return NULL;
}

void stress(void)
{
	long dropped = counter("/proc/vmstat", "zbit_zero_pages");
	long split = counter("/proc/vmstat", "zbit_split_folios");
	long *sector = aligned_alloc(PAGE, PAGE);
	pthread_t threads[WRITERS];
	unsigned int seed = WRITERS;

	must(sector);
	*sector = DISK_WORD;
	disk = open("/dev/vdb", O_RDWR | O_DIRECT);
	must(disk >= 0 && pwrite(disk, sector, PAGE, 0) == PAGE);
	memory = map_marked(SIZE);
	must(getenv("stress_seconds"));
	deadline = time(NULL) + atoi(getenv("stress_seconds"));

	for (uintptr_t i = 0; i < WRITERS; i++)
		must(!pthread_create(&threads[i], NULL, writer, (void *)i));
	while (running())
		madvise(memory + rand_r(&seed) % (SIZE / EXTENT) * EXTENT, EXTENT, MADV_PAGEOUT);
	for (int i = 0; i < WRITERS; i++)
		must(!pthread_join(threads[i], NULL));

	report("checks", checks);
	report("errors", errors);
	report("dropped_pages", counter("/proc/vmstat", "zbit_zero_pages") - dropped);
	report("split_folios", counter("/proc/vmstat", "zbit_split_folios") - split);
}
