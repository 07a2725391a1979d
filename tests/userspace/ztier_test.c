// SPDX-License-Identifier: GPL-2.0-only
/*
 * ztier against a model, through its zpool interface and its debugfs files.
 * The model is a copy of each object in ordinary memory.
 */

#include "shim/mm.h"
#include "harness.h"

#include "ztier.c"

#define MAX_OBJECTS	4096

u64 rng_state;

static struct object {
	unsigned long handle;
	size_t size;
	u8 *data;
} objects[MAX_OBJECTS];

static unsigned int nr_objects;
static u64 nr_stores, nr_bytes;
static void *pool;

static void check_counters(void)
{
	assert(!shim_held_lock);
	assert(shim_driver->total_pages(pool) == shim_nr_allocated);
	assert(shim_debugfs_read("pages") == shim_nr_allocated);
	assert(shim_debugfs_read("objects") == nr_objects);
	assert(shim_debugfs_read("stores") == nr_stores);
	assert(shim_debugfs_read("bytes") >= nr_bytes);
	assert(shim_debugfs_read("bytes") <= shim_nr_allocated * PAGE_SIZE);
}

/* Compare the object with the model, change both, or do both, as @mode allows. */
static void visit(struct object *object, enum zpool_mapmode mode)
{
	u8 *mapped = shim_driver->map(pool, object->handle, mode);
	size_t from = mode == ZPOOL_MM_RW ? rng_below(object->size) : 0;

	if (mode != ZPOOL_MM_WO)
		assert(!memcmp(mapped, object->data, object->size));
	if (mode != ZPOOL_MM_RO) {
		rng_fill(object->data + from, object->size - from);
		memcpy(mapped + from, object->data + from, object->size - from);
	}
	shim_driver->unmap(pool, object->handle);
}

static int store(size_t size)
{
	struct object *object = &objects[nr_objects];
	u64 bytes = shim_debugfs_read("bytes");
	int err = shim_driver->malloc(pool, size, __GFP_HIGHMEM | __GFP_MOVABLE, &object->handle);

	if (err) {
		assert(shim_debugfs_read("bytes") == bytes);
	} else {
		object->size = size;
		object->data = malloc(size);
		visit(object, ZPOOL_MM_WO);
		nr_objects++;
		nr_stores++;
		nr_bytes += size;
	}
	check_counters();
	return err;
}

static void discard(struct object *object)
{
	visit(object, ZPOOL_MM_RO);
	shim_driver->free(pool, object->handle);
	free(object->data);
	nr_bytes -= object->size;
	*object = objects[--nr_objects];
	check_counters();
}

static struct object *any_object(void)
{
	return &objects[rng_below(nr_objects)];
}

static void repack(struct object *object)
{
	object->handle = shim_driver->repack(pool, object->handle);
	check_counters();
}

static void discard_all(void)
{
	while (nr_objects)
		discard(any_object());
	assert(!shim_nr_allocated && !shim_debugfs_read("bytes"));
}

/* Returns how many stores ran out of pages. */
static unsigned int churn(unsigned int steps)
{
	unsigned int step, nr_failed = 0;

	for (step = 0; step < steps; step++) {
		bool growing = step / 8192 % 2 == 0;

		if (nr_objects < MAX_OBJECTS && rng_below(4) < (growing ? 3 : 1)) {
			int err = store(1 + rng_below(PAGE_SIZE >> rng_below(8)));

			assert(!err || err == -ENOMEM);
			nr_failed += !!err;
		} else if (nr_objects) {
			discard(any_object());
		}
		if (nr_objects && !rng_below(8))
			repack(any_object());
		if (nr_objects)
			visit(any_object(), rng_below(3));
	}
	discard_all();
	return nr_failed;
}

static void test_model(void)
{
	assert(!churn(100000));
}

static void test_out_of_memory(void)
{
	for (shim_page_limit = 0; shim_page_limit < 64; shim_page_limit++)
		assert(churn(1000));
}

static void test_bad_sizes(void)
{
	assert(store(0) == -EINVAL);
	assert(store(PAGE_SIZE + 1) == -ENOSPC);
	assert(store(SIZE_MAX) == -ENOSPC);
}

static void test_every_size(void)
{
	size_t size;

	for (size = 1; size <= PAGE_SIZE; size++) {
		size_t most = size <= 184 ? DIV_ROUND_UP(size, 8) * 8 : size + 64;

		while (nr_objects < 9)
			assert(!store(size));
		assert(shim_debugfs_read("bytes") <= nr_objects * most);
		discard_all();
	}
}

static void test_packing(void)
{
	while (nr_objects < 10 * (PAGE_SIZE / 24))
		assert(!store(23));
	assert(shim_nr_allocated == 10);
	discard_all();

	while (nr_objects < 1000)
		assert(!store(2100));
	assert(shim_nr_allocated * PAGE_SIZE < nr_bytes * 102 / 100);
	discard_all();
}

/* Turnover must drain the pages that scattered frees left nearly empty. */
static void test_draining(void)
{
	unsigned int i;

	while (nr_objects < MAX_OBJECTS)
		assert(!store(256));
	while (nr_objects > MAX_OBJECTS / 4)
		discard(any_object());
	assert(shim_nr_allocated * PAGE_SIZE > 3 * nr_bytes);

	for (i = 0; i < 4 * nr_objects; i++) {
		discard(any_object());
		assert(!store(256));
	}
	assert(shim_nr_allocated * PAGE_SIZE < nr_bytes * 3 / 2);
	discard_all();
}

/* One pass frees all that the pool has said it could, for chained objects too. */
static void test_repacking(void)
{
	for (unsigned int most = 80; most <= PAGE_SIZE; most *= 7) {
		unsigned int before, slack;

		while (nr_objects < MAX_OBJECTS)
			assert(!store(1 + rng_below(most)));
		while (nr_objects > MAX_OBJECTS / 10)
			discard(any_object());

		before = shim_nr_allocated;
		slack = shim_driver->slack_pages(pool);
		assert(slack > before / 2);
		for (unsigned int i = 0; i < nr_objects; i++)
			repack(&objects[i]);
		assert(shim_nr_allocated == before - slack && !shim_driver->slack_pages(pool));
		discard_all();
	}
}

int main(int argc, char **argv)
{
	static const struct test_case cases[] = {
		{ "model",		test_model },
		{ "out_of_memory",	test_out_of_memory },
		{ "bad_sizes",		test_bad_sizes },
		{ "every_size",		test_every_size },
		{ "packing",		test_packing },
		{ "draining",		test_draining },
		{ "repacking",		test_repacking },
	};
	int status;

	assert(!shim_initcall());
	pool = shim_driver->create("test", 0);
	status = run_case(argc, argv, cases, ARRAY_SIZE(cases));
	shim_driver->destroy(pool);
	return status;
}
