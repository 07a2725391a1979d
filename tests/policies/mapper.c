// SPDX-License-Identifier: GPL-2.0-only
/* Maps memory in each way that a program can, and prints what the kernel was told of it. */
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB	(1UL << 20)
#define SIZE	(32 * MIB)
#define FIXED	((char *)0x100000000)

static char variable[SIZE];

static char *map(void *at, int flags)
{
	at = mmap(at, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
	assert(at != MAP_FAILED);
	return at;
}

static char *map_zero(int flags)
{
	int zero = open("/dev/zero", O_RDONLY);
	char *at = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, zero, 0);

	assert(at != MAP_FAILED);
	close(zero);
	return at;
}

static int is_advised(const char *at)
{
	FILE *smaps = fopen("/proc/self/smaps", "r");
	int is_inside = 0, found = 0;
	char line[512], *start, *end;

	while (fgets(line, sizeof(line), smaps)) {
		if (sscanf(line, "%p-%p ", &start, &end) == 2)
			is_inside = start <= at && at < end;
		found |= is_inside && !strncmp(line, "VmFlags:", 8) && strstr(line, " hg");
	}
	fclose(smaps);
	return found;
}

/* Of the middle of SIZE bytes. */
static void show(const char *name, char *start)
{
	char *at = (char *)((size_t)(start + SIZE / 2) & -4096);
	unsigned char present;

	assert(!mincore(at, 1, &present));
	printf("%s_huge: %d\n%s_filled: %d\n", name, is_advised(at), name, present & 1);
	fflush(stdout);
}

static void *in_thread(void *unused)
{
	for (int i = 0; i < 200; i++)
		munmap(map(NULL, 0), SIZE);
	return map(NULL, 0);
}

static void tick(int signal)
{
	munmap(map(NULL, 0), SIZE);
}

static void show_threads(void)
{
	struct itimerval often = { { 0, 2000 }, { 0, 2000 } }, never = {};
	pthread_t threads[4];
	void *made;

	signal(SIGALRM, tick);
	setitimer(ITIMER_REAL, &often, NULL);
	for (int i = 0; i < 4; i++)
		assert(!pthread_create(&threads[i], NULL, in_thread, NULL));
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], &made);
	setitimer(ITIMER_REAL, &never, NULL);
	show("thread", made);
}

static void show_all(void)
{
	char *asked = map(NULL, 0), *small = sbrk(0);

	show("data", variable);
	assert(!brk(small + SIZE));
	show("heap", small);
	show("malloc", malloc(SIZE));
	show("fixed", map(FIXED, MAP_FIXED));
	show("moved", mremap(FIXED, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, FIXED + SIZE));
	show("populated", map(NULL, MAP_POPULATE));
	show("zero", map_zero(0));
	show("populated_zero", map_zero(MAP_POPULATE));
	assert(!madvise(asked, SIZE, MADV_HUGEPAGE));
	show("asked", asked);
	if (!fork()) {
		show("child", map(NULL, 0));
		_exit(0);
	}
	wait(NULL);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	/* As if one of its huge pages saved a tenth of a second. */
	if (!strcmp(mode, "time"))
		printf("work_ns: %d\n", 100000000 * (2 - is_advised(map(FIXED, MAP_FIXED) + 9 * MIB)));
	else if (!strcmp(mode, "threads"))
		show_threads();
	else
		show_all();
	return 0;
}
