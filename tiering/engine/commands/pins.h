/* pins: adding, removing and walking the pins of state/pin_table.h and of the rules. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

struct pins *pins_new(void);
/* Held from checking that a pin fits until it is stored. */
struct lock *pins_lock(struct engine *engine);
/* Counts a pin command in with 1, and out with -1. Meanwhile enforce.h leaves the moving to it. */
void pins_count_command(struct engine *engine, int step);
bool pins_are_being_moved(struct engine *engine);

/* These three need that lock. The first two are durable when they return. */
int pins_add(struct engine *engine, const GArray *inodes, struct pinned pinned, struct error *err);
/* Removes the pins at or below the inodes, and returns how many there were. */
int pins_remove(struct engine *engine, const GArray *inodes, struct error *err);
/* Forgets pins that have expired, or whose file is gone. */
int pins_tidy(struct engine *engine, struct error *err);

/* Calls `visit` for each file that is pinned, by hand or `with_rules`, wherever it lies now. */
typedef int pinned_fn(void *arg, const struct inode *inode, const struct content *content, enum tier pin);
int pins_walk(struct engine *engine, bool with_rules, pinned_fn *visit, void *arg, struct progress *progress,
	      struct error *err);
/* What those files take up once they are all in place. */
int pins_measure(struct engine *engine, bool with_rules, uint64_t ret_bytes[LOCAL_TIERS],
		 struct progress *progress, struct error *err);

/* Adds a row for each pin, up to a limit. Returns how many it left out. */
unsigned pins_describe(struct engine *engine, json_t *rows);
