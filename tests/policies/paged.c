// SPDX-License-Identifier: GPL-2.0-only
/* Uses 64M of memory in the way that its argument names, and checks every word. */
#include <assert.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE	4096UL
#define PAGES	16384UL
#define SIZE	(PAGES * PAGE)
#define WORDS	(PAGE / 8)
#define THREADS	4
#define STEPS	5000

struct page {
	uint64_t words[WORDS];
};

static struct page *pages;
/* What each page was last filled from. With 0, it is zeros. */
static uint64_t seeds[2 * PAGES];

static struct page *map(size_t bytes)
{
	int zero = getenv("FROM_DEV_ZERO") ? open("/dev/zero", O_RDONLY) : -1;
	int flags = MAP_PRIVATE | (zero < 0 ? MAP_ANONYMOUS : 0);
	void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, zero, 0);

	assert(start != MAP_FAILED);
	return start;
}

static void fill(size_t first, size_t end)
{
	for (size_t page = first; page < end; page++) {
		seeds[page] = seeds[page] * 6364136223846793005UL + 2 * page + 1;
		for (size_t i = 0; i < WORDS; i++)
			pages[page].words[i] = seeds[page] * (i + 1);
	}
}

static void check(size_t first, size_t end)
{
	for (size_t page = first; page < end; page++) {
		for (size_t i = 0; i < WORDS; i++) {
			if (pages[page].words[i] != seeds[page] * (i + 1))
				errx(1, "page %zu has wrong data", page);
		}
	}
}

static void expect_zeros(size_t first, size_t end)
{
	memset(seeds + first, 0, (end - first) * sizeof(*seeds));
}

/* Each thread owns every fourth page, and all count in a few that they share. */
static void *churn(void *arg)
{
	unsigned int id = (uintptr_t)arg, seed = id;

	for (int step = 0; step < STEPS; step++) {
		size_t page = rand_r(&seed) % (step % 2 ? PAGES : PAGES / 8) / THREADS * THREADS + id;

		check(page, page + 1);
		if (rand_r(&seed) % 2)
			fill(page, page + 1);
		__atomic_fetch_add(pages[PAGES + rand_r(&seed) % 1024].words, 1, __ATOMIC_RELAXED);
	}
	return NULL;
}

static void threads(void)
{
	pthread_t all[THREADS];
	uint64_t counted = 0;

	for (uintptr_t id = 0; id < THREADS; id++)
		assert(!pthread_create(&all[id], NULL, churn, (void *)id));
	for (int id = 0; id < THREADS; id++)
		pthread_join(all[id], NULL);
	for (size_t page = PAGES; page < PAGES + 1024; page++)
		counted += pages[page].words[0];
	assert(counted == THREADS * STEPS);
}

static void remap(void)
{
	struct page *elsewhere = map(2 * SIZE);

	check(0, 100);
	pages = mremap(pages, SIZE, 2 * SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere);
	assert(pages == elsewhere);
	fill(0, 50);
	fill(2 * PAGES - 100, 2 * PAGES);
	check(0, 2 * PAGES);
	assert(mremap(pages, 2 * SIZE, SIZE, 0) == pages);
}

static void unmap(void)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;

	assert(!munmap(pages + 100, 5000 * PAGE));
	assert(mmap(pages + 100, 5000 * PAGE, PROT_READ | PROT_WRITE, flags, -1, 0) == pages + 100);
	expect_zeros(100, 5100);
}

static void dontneed(void)
{
	assert(!madvise(pages + 7, (PAGES - 14) * PAGE, MADV_DONTNEED));
	expect_zeros(7, PAGES - 7);
}

static void protect(void)
{
	assert(!mprotect(pages, SIZE, PROT_READ));
	check(0, PAGES);
	assert(!mprotect(pages, SIZE, PROT_READ | PROT_WRITE));
	fill(0, PAGES / 2);
}

/* The kernel reads the first half and writes the second, each four times the memory. */
static void copy_through_file(int flags)
{
	int file = open("copy", O_RDWR | O_CREAT | flags, 0600);

	assert(file >= 0);
	for (size_t page = 0; page < PAGES / 2; page += 256)
		assert(write(file, pages + page, 256 * PAGE) == 256 * PAGE);
	for (size_t page = 0; page < PAGES / 2; page += 256)
		assert(pread(file, pages + PAGES / 2 + page, 256 * PAGE, page * PAGE) == 256 * PAGE);
	memcpy(seeds + PAGES / 2, seeds, PAGES / 2 * sizeof(*seeds));
}

static void calls(void)
{
	copy_through_file(0);
}

static void direct(void)
{
	copy_through_file(O_DIRECT);
}

static void allocate(void)
{
	struct page *block = malloc(SIZE);

	memcpy(block, pages, SIZE);
	pages = realloc(block, 2 * SIZE);
}

static void print_ending_of(void (*child)(void))
{
	int status;

	if (!fork()) {
		child();
		_exit(0);
	}
	wait(&status);
	printf("child: %d\n", status);
}

static void use_parents(void)
{
	check(0, PAGES);
}

static void use_own(void)
{
	pages = map(SIZE);
	fill(0, PAGES);
	check(0, PAGES);
}

static void forks(void)
{
	print_ending_of(use_parents);
	print_ending_of(use_own);
	assert(!system("true"));
}

/* A file takes the place of the last page, which is beyond those that are checked. */
static void overlay(void)
{
	int file = open("/proc/self/exe", O_RDONLY);
	char *at = mmap(pages + PAGES, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0);

	assert(at != MAP_FAILED && !memcmp(at, "\177ELF", 4));
}

static void print_peak(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[128];
	size_t kb;

	while (fgets(line, sizeof(line), status)) {
		if (sscanf(line, "VmHWM: %zu", &kb) == 1)
			printf("peak_bytes: %zu\n", kb << 10);
	}
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} uses[] = {
		{ "threads", threads }, { "remap", remap }, { "unmap", unmap },
		{ "dontneed", dontneed }, { "protect", protect }, { "calls", calls },
		{ "direct", direct }, { "allocate", allocate }, { "forks", forks },
		{ "overlay", overlay },
	};

	pages = map(SIZE + 1024 * PAGE);
	fill(0, PAGES);
	for (size_t i = 0; i < sizeof(uses) / sizeof(*uses); i++) {
		if (argc > 1 && !strcmp(argv[1], uses[i].name))
			uses[i].run();
	}
	check(0, PAGES);
	print_peak();
	return 0;
}
