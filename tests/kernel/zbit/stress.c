// SPDX-License-Identifier: GPL-2.0-only
/*
 * Writers race with eviction. Each owns some extents and remembers the one word
 * that it last wrote to each page, which is mostly zero, so that pages and whole
 * extents keep becoming fit to drop just as they are written again. A stream of
 * zeros keeps the window moving, so that their page tables keep being folded.
 * Other threads race for records (sweepers.c), and with the pool's compaction.
 *
 * The environment names a swap device that is in use (stress_swap), a scratch
 * disk (stress_disk) and a duration (stress_seconds).
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/swap.h>
#include <sys/syscall.h>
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
#define SECTOR		512
#define DISK_WORD	0x5a5a5a5a5a5a5a5aL

static char *memory, *shared;
static const char *swap;
static int disk, uffd;
static time_t deadline;
static long checks, errors;

bool running(void)
{
	return time(NULL) < deadline;
}

static long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_nsec / 1000;
}

void count_check(bool ok)
{
	__atomic_add_fetch(&checks, 1, __ATOMIC_RELAXED);
	if (!ok)
		__atomic_add_fetch(&errors, 1, __ATOMIC_RELAXED);
}

static void expect(long *word, long value)
{
	count_check(__atomic_load_n(word, __ATOMIC_RELAXED) == value);
}

/* The first word of the first page, the last of the last, and one between. */
static size_t spot_offset(int spot)
{
	return (spot * (PAGES - 1) / (SPOTS - 1)) * PAGE +
	       (spot * (PAGE / sizeof(long) - 1) / (SPOTS - 1)) * sizeof(long);
}

/* Nothing but the spots was ever anything but zero. */
static void expect_checksum(const char *extent, const long *written)
{
	unsigned long sum = 0;

	for (size_t i = 0; i < EXTENT / sizeof(long); i++)
		sum += ((const long *)extent)[i];
	for (int spot = 0; spot < SPOTS; spot++)
		sum -= written[spot];
	count_check(!sum);
}

static void expect_in_child(char *extent, long *word, long value)
{
	pid_t child;
	int status;

	must(!madvise(extent, EXTENT, MADV_DOFORK));
	child = fork();
	if (!child)
		_exit(*word != value);
	/* While the child may still share it. */
	must(!madvise(extent, EXTENT, MADV_DONTFORK));
	must(child > 0 && waitpid(child, &status, 0) == child);
	count_check(!status);
}

/* An extent of several mappings cannot move. Neither place is ever left unmapped. */
static void move_and_return(char *extent, char *away)
{
	const int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;

	if (mremap(extent, EXTENT, EXTENT, flags, away) == MAP_FAILED)
		must(errno == EFAULT);
	else
		must(mremap(away, EXTENT, EXTENT, flags, extent) == extent);
}

static void register_briefly(char *extent)
{
	struct uffdio_register request = {
		.range = { (uintptr_t)extent, EXTENT },
		.mode = UFFDIO_REGISTER_MODE_MISSING,
	};

	must(!ioctl(uffd, UFFDIO_REGISTER, &request));
	must(!ioctl(uffd, UFFDIO_UNREGISTER, &request.range));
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
	char *away = map_plain(EXTENT);
	long written[EXTENTS][SPOTS] = {};

	while (running()) {
		int index = rand_r(&seed) % EXTENTS, spot = rand_r(&seed) % SPOTS;
		char *extent = mine + index * EXTENT;
		size_t offset = spot_offset(spot), sector = offset % PAGE / SECTOR * SECTOR;
		char *page = extent + offset / PAGE * PAGE;
		long *word = (long *)(extent + offset), *value = &written[index][spot];

		/* Half the time, an operation is the first to meet the extent. */
		if (rand_r(&seed) % 2)
			expect(word, *value);

		switch (rand_r(&seed) % 32) {
		case 0:
		case 5:
		case 12:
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
			must(pread(disk, page + sector, SECTOR, sector) == SECTOR);
			*value = DISK_WORD;
			break;
		case 4:
			must(!mprotect(page, PAGE, PROT_READ));
			must(!mprotect(page, PAGE, PROT_READ | PROT_WRITE));
			break;
		case 6:
			expect_in_child(extent, word, *value);
			break;
		case 7:
			/* Leaves the extent alone for long enough to be folded. */
			usleep(rand_r(&seed) % 50000);
			break;
		case 8:
			move_and_return(extent, away);
			break;
		case 9:
			register_briefly(extent);
			break;
		case 10:
			/* Fills enough holes for a promotion. */
			for (int i = 1; i <= 72; i++)
				__atomic_store_n(extent + i * PAGE, 0, __ATOMIC_RELAXED);
			break;
		case 11:
			expect_checksum(extent, written[index]);
			break;
		case 13 ... 22:
			/* A write that is lost at any moment shows in the next read. */
			for (int i = rand_r(&seed) % 50000; i >= 0; i--, ++*value)
				__atomic_add_fetch(word, 1, __ATOMIC_RELAXED);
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
	for (int index = 0; index < EXTENTS; index++)
		expect_checksum(mine + index * EXTENT, written[index]);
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
		/* Where a recycled page would still have a writer's data. */
		for (int spot = 0; spot < SPOTS; spot++)
			expect((long *)(zeros + offset + spot_offset(spot)), 0);
		sched_yield();
	}
	return NULL;
}

/* Faults its pages in while disturb() has the pool move them. */
static void *thinner(void *arg)
{
	const size_t pages = 2000;
	char *tiny = map_plain(pages * PAGE);

	while (running()) {
		thin_out(tiny, pages);
		usleep(microseconds() % 20000);
		count_check(!count_wrong_after_thinning(tiny, pages));
		usleep(500000);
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
		must(!swapoff(swap) && !swapon(swap, 0));
		break;
	case 1:
		kill_one(seed);
		break;
	case 2:
		/* So that pages go to the disk for a while. */
		set("/sys/module/zswap/parameters/enabled", rand_r(seed) % 4 ? "Y" : "N");
		break;
	case 3 ... 34:
		run_shrinkers();
		break;
	default:
		madvise(memory + rand_r(seed) % (SIZE / EXTENT) * EXTENT, EXTENT, MADV_PAGEOUT);
		usleep(1000);
	}
}

static const char *setting(const char *name)
{
	must(getenv(name));
	return getenv(name);
}

static void open_devices(void)
{
	struct uffdio_api api = { .api = UFFD_API };
	char *page = map_plain(PAGE);

	for (int spot = 0; spot < SPOTS; spot++)
		*(long *)(page + spot_offset(spot) % PAGE) = DISK_WORD;
	disk = open(setting("stress_disk"), O_RDWR | O_DIRECT);
	must(disk >= 0 && pwrite(disk, page, PAGE, 0) == PAGE);
	uffd = syscall(SYS_userfaultfd, 0);
	must(uffd >= 0 && !ioctl(uffd, UFFDIO_API, &api));
	swap = setting("stress_swap");
}

void stress(void)
{
	static const char *const paths[] = {
		"zbit_zero_pages", "zbit_split_folios", "zbit_sieved_folios",
		"zbit_recycled_folios", "zbit_promoted_extents", "zbit_unfolded_tables",
		"zbit_recorded_extents", "zbit_restored_pages", "zbit_restored_extents", NULL,
	};
	long before[sizeof(paths) / sizeof(*paths)];
	pthread_t threads[WRITERS + 6];
	unsigned int seed = WRITERS;

	for (int i = 0; paths[i]; i++)
		before[i] = events(paths[i]);
	open_devices();
	memory = map_marked(SIZE);
	shared = map_marked(SHARED * EXTENT);
	for (long i = 0; i < SHARED; i++)
		*(long *)(shared + i * EXTENT) = i + 1;
	prepare_sweepers();
	deadline = time(NULL) + atoi(setting("stress_seconds"));

	for (uintptr_t i = 0; i < WRITERS; i++)
		must(!pthread_create(&threads[i], NULL, writer, (void *)i));
	for (int i = 0; i < 3; i++)
		must(!pthread_create(&threads[WRITERS + i], NULL, i ? reader : streamer, NULL));
	must(!pthread_create(&threads[WRITERS + 3], NULL, thinner, NULL));
	for (uintptr_t i = 0; i < 2; i++)
		must(!pthread_create(&threads[WRITERS + 4 + i], NULL, sweeper, (void *)i));
	while (running())
		disturb(&seed);
	for (int i = 0; i < WRITERS + 6; i++)
		must(!pthread_join(threads[i], NULL));

	report("checks", checks);
	report("errors", errors);
	for (int i = 0; paths[i]; i++)
		report(paths[i], events(paths[i]) - before[i]);
}
