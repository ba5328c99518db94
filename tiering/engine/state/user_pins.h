/* user_pins: the pins that users have made.
 *
 * Each covers what its user may read at or below an inode, as far as their allowance goes. Of one user's pins
 * the nearest counts, and among users the hottest, so that nobody's pin undoes another's. Those of
 * pin_table.h and of the rules come before them all.
 *
 * Ownership  A list and its pins are counted. A list never changes once it is stored.
 */
#pragma once

#include "engine/caller.h"
#include "engine/core/engine.h"

/* Of one user. */
#define USER_PINS_MAX 1000

struct user_pin {
	uint64_t ino;
	struct pinned pinned;
	struct caller user;
	/* It holds the files whose inode numbers are below this, so the oldest, and they take so much. */
	atomic_uint_fast64_t below_ino, held_bytes;
	atomic_bool outgrown; /* There are more than those. */
};

struct user_pins *user_pins_open(struct engine *engine);
void user_pins_free(struct user_pins *user_pins);
/* Costs one atomic load. */
bool user_pins_any(struct engine *engine);
/* Sorted by inode, expired ones too. The caller unrefs it. */
GPtrArray *user_pins_list(struct engine *engine);

GPtrArray *user_pins_new_list(void);
/* Adds an empty pin; or one that is in another list. */
struct user_pin *user_pins_add_new(GPtrArray *list);
void user_pins_add(GPtrArray *list, struct user_pin *pin);
void user_pins_sort(GPtrArray *list);
/* Puts a sorted list in force, durably. One thread at a time. */
int user_pins_store(struct engine *engine, GPtrArray *list, struct error *err);

/* The user's unexpired pin on that very inode, or NULL. */
struct user_pin *user_pins_at(const GPtrArray *list, uint64_t ino, uint32_t uid);
/* The inode of their nearest one at or above it, or 0. */
uint64_t user_pins_nearest(struct engine *engine, uint64_t ino, uint32_t uid);
/* The pin that holds a file, or NULL. */
const struct user_pin *user_pins_find(struct engine *engine, const GPtrArray *list, uint64_t ino);
