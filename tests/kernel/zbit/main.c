// SPDX-License-Identifier: GPL-2.0-only
/*
 * The init of a bare kernel-0sim with swap on /dev/vda and a scratch /dev/vdb.
 * It runs each scenario in a process that has opted in to zbit, and in one that
 * has not, and prints "@ SCENARIO ARM NAME VALUE" lines for test_zbit.py. The
 * environment may name the one scenario to run (only).
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/zbit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/swap.h>
#include <sys/wait.h>
#include <unistd.h>

#include "zbit.h"

#define THP	"/sys/kernel/mm/transparent_hugepage/"
#define TRACING	"/sys/kernel/tracing/"

static void traced(void);

static const struct scenario {
	const char *name;
	void (*run)(void);
	/* If set, the control opts in too, and has only this part turned off. */
	const char *part;
	/* If set, this part is off in both arms. */
	const char *without;
} scenarios[] = {
	{ "stream", stream },
	{ "mixed", mixed, NULL, PARTS "records" },
	{ "backstop", backstop },
	{ "pinned", pinned },
	{ "unmarked", unmarked },
	{ "tables", tables },
	{ "guest", guest },
	{ "folds", folds },
	{ "recorded_folds", recorded_folds },
	{ "markers", markers },
	{ "dump", dump },
	{ "sieve", sieve, PARTS "sieve", PARTS "records" },
	{ "recycle", recycle, PARTS "recycle" },
	{ "promote", promote, PARTS "promote", PARTS "records" },
	{ "free_tables", tables, PARTS "free_tables" },
	{ "fold_tables", tables, PARTS "fold_tables" },
	{ "flushes", flushes, PARTS "batch_flush", PARTS "records" },
	{ "metadata", metadata, NULL, PARTS "records" },
	{ "record", record, PARTS "records" },
	{ "scalar_record", record, PARTS "records", PARTS "avx2" },
	{ "sweep", sweep, PARTS "follow_sweeps" },
	{ "scalar_sweep", sweep, PARTS "follow_sweeps", PARTS "avx2" },
	{ "fallback", fallback },
	{ "compaction", compaction },
	{ "transfer", transfer },
	{ "traced", traced },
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

int opt_in(void)
{
	return prctl(PR_SET_ZBIT, WINDOW, 0, 0, 0);
}

bool opted_in(void)
{
	return !strcmp(arm, "on");
}

void report(const char *name, long value)
{
	printf("@ %s %s %s %ld\n", scenario, arm, name, value);
}

static void start_swap(void)
{
	static uint32_t header[PAGE / 4];
	int fd = open(SWAP, O_WRONLY);

	must(fd >= 0);
	header[256] = 1;
	header[257] = lseek(fd, 0, SEEK_END) / PAGE - 1;
	memcpy((char *)header + PAGE - 10, "SWAPSPACE2", 10);
	must(pwrite(fd, header, PAGE, 0) == PAGE && !fsync(fd) && !close(fd));
	must(!swapon(SWAP, 0));
}

void set(const char *path, const char *value)
{
	FILE *file = fopen(path, "w");

	must(file && fputs(value, file) >= 0 && !fclose(file));
}

/* Reports how many pages each tracepoint has told of. */
static void report_trace(void)
{
	static const char * const names[] = {
		"fault", "sieve", "drop", "evict", "fold", "unfold", "record", "restore",
	};
	char line[256], event[32];

	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
		FILE *trace = fopen(TRACING "trace", "r");
		long pages = 0;

		must(trace);
		snprintf(event, sizeof(event), " zbit_%s: ", names[i]);
		while (fgets(line, sizeof(line), trace)) {
			if (strstr(line, event))
				pages += atol(strrchr(line, '=') + 1);
		}
		fclose(trace);
		report(names[i], pages);
	}
}

/* Two of the scenarios, with the tracepoints on. */
static void traced(void)
{
	if (access(TRACING "events/zbit", F_OK))
		return;

	set(TRACING "trace", "");
	set(TRACING "events/zbit/enable", "1");
	tables();
	sweep();
	set(TRACING "events/zbit/enable", "0");
	report_trace();
}

/* Opts in as the launcher does: between fork and exec. */
static void spawn(const struct scenario *which, bool on)
{
	pid_t child;

	if (which->part)
		set(which->part, on ? "Y" : "N");
	if (which->without)
		set(which->without, "N");
	child = fork();
	if (!child) {
		must(!(on || which->part) || !opt_in());
		execl("/init", "init", which->name, on ? "on" : "off", NULL);
		exit(1);
	}
	waitpid(child, NULL, 0);
	if (which->part)
		set(which->part, "Y");
	if (which->without)
		set(which->without, "Y");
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
	must(!mount("trace", TRACING, "tracefs", 0, NULL) || errno == ENOENT);
	set(THP "enabled", "madvise");
	set(THP "defrag", "madvise");
	set(THP "use_zero_page", "0");
	set("/sys/block/vda/queue/rotational", "0");
	start_swap();
	report("tiny_window_refused",
	       prctl(PR_SET_ZBIT, ZBIT_MIN_WINDOW - 1, 0, 0, 0) && errno == EINVAL);

	for (size_t i = 0; i < NR_SCENARIOS; i++) {
		if (getenv("only") && strcmp(getenv("only"), scenarios[i].name))
			continue;
		spawn(&scenarios[i], true);
		if (scenarios[i].run != stress)
			spawn(&scenarios[i], false);
	}
	/* This never returns if a slot has leaked. */
	report("swapoff", swapoff(SWAP));
	report("done", 1);
	return reboot(RB_POWER_OFF);
}
