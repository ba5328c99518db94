/* pins: adding, removing and walking the pins of state/pin_table.h and of the rules. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"
#include "engine/state/constraints.h"

struct pins *pins_new(void);
/* Held from checking that a pin fits until it is stored. */
struct lock *pins_lock(struct engine *engine);
/* Counts a pin command in with 1, and out with -1. Meanwhile enforce.h leaves the moving to it. */
void pins_count_command(struct engine *engine, int step);
bool pins_are_being_moved(struct engine *engine);

/* These three need that lock. The first two are durable when they return. */
int pins_add(struct engine *engine, const GArray *inodes, struct pinned pinned, struct error *err);
/* Removes the user's pins at or below the inodes, or for an operator everyone's, and returns how many there
 * were. */
int pins_remove(struct engine *engine, const GArray *inodes, const struct caller *user, struct error *err);
/* Forgets pins that have expired, or whose file is gone. */
int pins_tidy(struct engine *engine, struct error *err);

/* Calls `visit` for each file that an operator has pinned, or with `all` a rule or a user too, wherever it
 * lies now. */
typedef int pinned_fn(void *arg, const struct inode *inode, const struct content *content,
		      const struct constraints *constraints);
int pins_walk(struct engine *engine, bool all, pinned_fn *visit, void *arg, struct progress *progress,
	      struct error *err);
/* What those files take up once they are all in place. */
int pins_measure(struct engine *engine, bool all, uint64_t ret_bytes[LOCAL_TIERS], struct progress *progress,
		 struct error *err);
