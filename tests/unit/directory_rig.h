/* directory_rig: a directory store on ./cold, for the tests of that store. */
#pragma once

#include "scratch.h"

#include "store/store.h"

#include <sys/mman.h>

#define MTIME_NS INT64_C(1500000000123456789)

static struct config *config;
static struct budget *budget;
static struct store *store;
static struct error err;

static inline void rig_reopen_as(const char *node)
{
	if (store)
		store->ops->close(store);
	store = NULL;
	assert_int_equal(store_open(&(struct store_setup){&config->cold, budget, node, "state",
							  .stall_ns = config->stall_ns},
				    &store, &err),
			 0);
}

static inline int rig_begin(void **state)
{
	TRY(scratch_enter(state));
	TRY(mkdir("cold", 0755));
	config = config_new();
	budget = budget_new(64 << 20);
	TRY(config_set(config, "cold.path", "cold", NULL));
	TRY(config_set(config, "cold.connections", "8", NULL));
	rig_reopen_as("ab12");
	return 0;
}

static inline int rig_end(void **state)
{
	store->ops->close(store);
	store = NULL;
	config_free(config);
	budget_free(budget);
	return scratch_leave(state);
}

#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_begin, rig_end)

static inline struct store_change change_of(const char *key, uint32_t mode, const struct object *expected)
{
	return (struct store_change){.key = key,
				     .attributes = {mode, geteuid(), getegid(), MTIME_NS},
				     .write_id = "id-1",
				     .expected = expected};
}

/* `text` is a file's bytes or a symlink's target. */
static inline int put_change(struct store_change change, const char *text)
{
	AUTO_CLOSE int fd = memfd_create("source", 0);
	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	struct object made, seen;
	TRY(store->ops->put(store, &change, &(struct store_source){fd, strlen(text), text}, &made, &err));
	assert_int_equal(store->ops->stat(store, change.key, &seen, NULL, &err), 0);
	assert_string_equal(made.version, seen.version);
	return 0;
}

static inline int put(const char *key, const char *text, const struct object *expected)
{
	return put_change(
		change_of(key, g_str_has_suffix(key, "/") ? S_IFDIR | 0755 : S_IFREG | 0644, expected), text);
}

static inline struct object seen(const char *key)
{
	struct object object;
	assert_int_equal(store->ops->stat(store, key, &object, NULL, &err), 0);
	return object;
}

static inline int remove_key(const char *key, struct object expected)
{
	struct store_removal removal = {key, expected, 1};
	store->ops->remove(store, &removal, 1, &err);
	return removal.result;
}

/* Counts what is really there, hidden or not. */
static inline unsigned names_in(const char *path)
{
	unsigned count = 0;
	g_autoptr(GDir) dir = g_dir_open(path, 0, NULL);
	while (dir && g_dir_read_name(dir))
		count++;
	return count;
}

static inline int count_page(void *arg, const struct store_entry *entries, size_t count)
{
	*(size_t *)arg += count;
	return 0;
}

static inline size_t listed(const char *key)
{
	size_t count = 0;
	assert_int_equal(store->ops->list(store, key, count_page, &count, NULL, &err), 0);
	return count;
}
