// SPDX-License-Identifier: GPL-2.0-only
/*
 * The init of a bare kernel-0sim with a blank /dev/vda. It fills zswap, frees
 * most of it at random and fills it again, and prints "@ STEP PAGES BYTES" after
 * each step. The environment gives the most random words in a page (words).
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/swap.h>
#include <unistd.h>

#define PAGE	4096UL
#define PAGES	32768UL
#define ZSWAP	"/sys/kernel/debug/zswap/"

#define must(ok) check(ok, #ok)

static char *memory;
static bool freed[PAGES];

static void check(bool ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(1);
	}
}

static long number(const char *path)
{
	FILE *file = fopen(path, "r");
	long value;

	must(file && fscanf(file, "%ld", &value) == 1 && !fclose(file));
	return value;
}

static void report(const char *step)
{
	printf("@ %s %ld %ld\n", step, number(ZSWAP "stored_pages"),
	       number(ZSWAP "pool_total_size"));
}

static void start_swap(void)
{
	uint32_t header[PAGE / 4] = { [256] = 1, [257] = 4 * PAGES };
	int fd = open("/dev/vda", O_WRONLY);

	memcpy((char *)header + PAGE - 10, "SWAPSPACE2", 10);
	must(write(fd, header, PAGE) == PAGE && !fsync(fd) && !close(fd));
	must(!swapon("/dev/vda", 0));
}

static void fill(bool all, long most_words)
{
	for (size_t page = 0; page < PAGES; page++) {
		long *words = (long *)(memory + page * PAGE);

		if (!all && !freed[page])
			continue;
		for (long i = random() % most_words; i >= 0; i--)
			words[i] = random() << 33 ^ random() << 16 ^ random();
	}
	must(!madvise(memory, PAGES * PAGE, MADV_PAGEOUT));
}

/* That starts a pool's compaction, as a shortage of memory would. */
static void shrink_slabs(void)
{
	FILE *file = fopen("/proc/sys/vm/drop_caches", "w");

	must(file && fputs("2", file) >= 0 && !fclose(file));
	sleep(2);
}

int main(void)
{
	long most_words = atol(getenv("words") ?: "1");

	setvbuf(stdout, NULL, _IOLBF, 0);
	must(!mount("dev", "/dev", "devtmpfs", 0, NULL));
	must(!mount("proc", "/proc", "proc", 0, NULL));
	must(!mount("sys", "/sys", "sysfs", 0, NULL));
	must(!mount("debug", "/sys/kernel/debug", "debugfs", 0, NULL));
	start_swap();
	memory = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	must(memory != MAP_FAILED && !madvise(memory, PAGES * PAGE, MADV_NOHUGEPAGE));

	fill(true, most_words);
	report("filled");

	for (size_t page = 0; page < PAGES; page++) {
		freed[page] = random() % 10;
		must(!freed[page] || !madvise(memory + page * PAGE, PAGE, MADV_DONTNEED));
	}
	report("freed");
	shrink_slabs();
	report("shrunk");

	fill(false, most_words);
	report("refilled");
	return reboot(RB_POWER_OFF);
}
