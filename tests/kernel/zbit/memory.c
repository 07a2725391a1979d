// SPDX-License-Identifier: GPL-2.0-only
/* Mapping memory, and reading the kernel's account of it. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "zbit.h"

char *map_plain(size_t size)
{
	char *p = mmap(NULL, size + EXTENT, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	must(p != MAP_FAILED);
	return p + -(uintptr_t)p % EXTENT;
}

char *map_marked(size_t size)
{
	char *p = map_plain(size);

	must(!madvise(p, size, MADV_HUGEPAGE));
	must(!madvise(p, size, MADV_DONTFORK));
	return p;
}

void cycle_window(void)
{
	size_t size = WINDOW + 24 * EXTENT;
	char *filler = map_marked(size);

	for (size_t offset = 0; offset < size; offset += EXTENT)
		filler[offset] = 1;
	must(!munmap(filler, size));
}

long count_nonzero(const char *memory, size_t size)
{
	const long *word = (const long *)memory;
	long count = 0;

	for (size_t i = 0; i < size / sizeof(*word); i++)
		count += word[i] != 0;
	return count;
}

long counter(const char *path, const char *name)
{
	FILE *file = fopen(path, "r");
	size_t length = strlen(name);
	char line[256];
	long value = -1;

	must(file);
	while (fgets(line, sizeof(line), file)) {
		const char *start = line + strspn(line, " ");

		if (!strncmp(start, name, length) && strchr(": ", start[length]))
			value = atol(start + length + 1);
	}
	fclose(file);
	must(value >= 0);
	return value;
}

long status_pages(const char *name)
{
	return counter("/proc/self/status", name) / 4;
}

long events(const char *name)
{
	return counter("/proc/vmstat", name);
}

long pool_bytes(void)
{
	return counter("/proc/meminfo", "Zswap") * 1024;
}

long faults(void)
{
	struct rusage usage;

	must(!getrusage(RUSAGE_SELF, &usage));
	return usage.ru_minflt + usage.ru_majflt;
}
