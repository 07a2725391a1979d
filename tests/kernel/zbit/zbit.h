/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef TEST_ZBIT_H
#define TEST_ZBIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PAGE	4096UL
#define MIB	(1UL << 20)
#define EXTENT	(2 * MIB)
#define WINDOW	(16 * MIB)

/* Ends the scenario, which then lacks its "done" line, if a call failed. */
#define must(ok) check(ok, #ok)

void check(bool ok, const char *what);
bool opted_in(void);
void report(const char *name, long value);

/* Aligned to an extent, and marked as QEMU marks a guest's RAM. */
char *map_marked(size_t size);
/* A counter from a file in /proc, in that file's unit. */
long counter(const char *path, const char *name);

void stream(void);
void mixed(void);
void backstop(void);
void pinned(void);
void unmarked(void);
void stress(void);

#endif
