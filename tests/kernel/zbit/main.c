// SPDX-License-Identifier: GPL-2.0-only
/*
 * The init of a bare kernel-0sim with swap on /dev/vda and a scratch /dev/vdb.
 * It runs each scenario in a process that has opted in to zbit, and in one that
 * has not, and prints "@ SCENARIO ARM NAME VALUE" lines for test_zbit.py.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/zbit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/swap.h>
#include <sys/wait.h>
#include <unistd.h>

#include "zbit.h"

#define THP "/sys/kernel/mm/transparent_hugepage/"

static const struct scenario {
	const char *name;
	void (*run)(void);
} scenarios[] = {
	{ "stream", stream },
	{ "mixed", mixed },
	{ "backstop", backstop },
	{ "pinned", pinned },
	{ "unmarked", unmarked },
	{ "stress", stress },
};

#define NR_SCENARIOS (sizeof(scenarios) / sizeof(*scenarios))

static const char *scenario = "setup", *arm = "on";

void check(bool ok, const char *what)
{
	if (!ok) {
		printf("%s %s: %s: %m\n", scenario, arm, what);
		exit(1);
	}
}

bool opted_in(void)
{
	return !strcmp(arm, "on");
}

void report(const char *name, long value)
{
	printf("@ %s %s %s %ld\n", scenario, arm, name, value);
}

char *map_marked(size_t size)
{
	char *p = mmap(NULL, size + EXTENT, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	must(p != MAP_FAILED);
	p += -(uintptr_t)p % EXTENT;
	must(!madvise(p, size, MADV_HUGEPAGE));
	must(!madvise(p, size, MADV_DONTFORK));
	return p;
}

long counter(const char *path, const char *name)
{
	FILE *file = fopen(path, "r");
	size_t length = strlen(name);
	char line[256];
	long value = -1;

	must(file);
	while (fgets(line, sizeof(line), file)) {
		if (!strncmp(line, name, length) && strchr(": ", line[length]))
			value = atol(line + length + 1);
	}
	fclose(file);
	must(value >= 0);
	return value;
}

static void start_swap(void)
{
	static uint32_t header[PAGE / 4];
	int fd = open("/dev/vda", O_WRONLY);

	must(fd >= 0);
	header[256] = 1;
	header[257] = lseek(fd, 0, SEEK_END) / PAGE - 1;
	memcpy((char *)header + PAGE - 10, "SWAPSPACE2", 10);
	must(pwrite(fd, header, PAGE, 0) == PAGE && !fsync(fd) && !close(fd));
	must(!swapon("/dev/vda", 0));
}

static void set(const char *path, const char *value)
{
	FILE *file = fopen(path, "w");

	must(file && fputs(value, file) >= 0 && !fclose(file));
}

/* Opts in as the launcher does: between fork and exec. */
static void spawn(const char *name, bool zbit)
{
	if (!fork()) {
		must(!zbit || !prctl(PR_SET_ZBIT, WINDOW, 0, 0, 0));
		execl("/init", "init", name, zbit ? "on" : "off", NULL);
		exit(1);
	}
	wait(NULL);
}

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);

	if (getpid() != 1) {
		must(argc == 3);
		scenario = argv[1];
		arm = argv[2];
		for (size_t i = 0; i < NR_SCENARIOS; i++) {
			if (!strcmp(scenario, scenarios[i].name))
				scenarios[i].run();
		}
		report("done", 1);
		return 0;
	}

	must(!mount("dev", "/dev", "devtmpfs", 0, NULL));
	must(!mount("proc", "/proc", "proc", 0, NULL));
	must(!mount("sys", "/sys", "sysfs", 0, NULL));
	set(THP "enabled", "madvise");
	set(THP "defrag", "madvise");
	set(THP "use_zero_page", "0");
	set("/sys/block/vda/queue/rotational", "0");
	start_swap();
	report("tiny_window_refused",
	       prctl(PR_SET_ZBIT, ZBIT_MIN_WINDOW - 1, 0, 0, 0) && errno == EINVAL);
	report("done", 1);

	for (size_t i = 0; i < NR_SCENARIOS; i++) {
		spawn(scenarios[i].name, true);
		if (scenarios[i].run != stress)
			spawn(scenarios[i].name, false);
	}
	return reboot(RB_POWER_OFF);
}
