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
#define SWAP	"/dev/vda"
#define PARTS	"/sys/module/zbit/parameters/"

/* Ends the scenario, which then lacks its "done" line, if a call failed. */
#define must(ok) check(ok, #ok)

void check(bool ok, const char *what);
int opt_in(void);
bool opted_in(void);
void set(const char *path, const char *value);
void report(const char *name, long value);

/* Aligned to an extent. */
char *map_plain(size_t size);
/* That, and marked as QEMU marks a guest's RAM. */
char *map_marked(size_t size);
/* Pushes all that has been faulted in through the window, and the folding after it. */
void cycle_window(void);
long count_nonzero(const char *memory, size_t size);
/* A counter from a file in /proc, in that file's unit. */
long counter(const char *path, const char *name);
long status_pages(const char *name);
long events(const char *name);
long pool_bytes(void);
long faults(void);

/* Memory like a machine's array of struct page. Each takes offsets from @memory. */
void fill_regular(char *memory, size_t from, size_t to);
long count_irregular(const char *memory, size_t from, size_t to);

void thin_out(char *memory, size_t pages);
long count_wrong_after_thinning(const char *memory, size_t pages);
void run_shrinkers(void);

/* Shared by the threads of the stress. */
bool running(void);
void count_check(bool ok);
void prepare_sweepers(void);
void *sweeper(void *arg);

void stream(void);
void mixed(void);
void backstop(void);
void pinned(void);
void unmarked(void);
void tables(void);
void guest(void);
void flushes(void);
void folds(void);
void recorded_folds(void);
void markers(void);
void dump(void);
void sieve(void);
void recycle(void);
void promote(void);
void metadata(void);
void record(void);
void sweep(void);
void fallback(void);
void compaction(void);
void transfer(void);
void stress(void);

#endif
