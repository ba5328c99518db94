/* user_pinning: making and removing the pins of state/user_pins.h, and keeping them within their allowance.
 */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Pins each of `roots` for progress->user, or none if they do not fit. It takes pins_lock() only once it has
 * measured them, so that a large tree keeps nobody else waiting. */
int user_pinning_add(struct engine *engine, const GArray *roots, struct pinned pinned, bool dry_run,
		     bool partial, struct progress *progress, struct error *err);
/* Removes the user's pins at or below a set of inodes, or an operator everyone's, and returns how many there
 * were. With no set, it only forgets those that have expired or whose file is gone. Needs pins_lock(). */
int user_pinning_remove(struct engine *engine, GHashTable *inodes, const struct caller *user,
			struct error *err);
/* Trees grow, and limits change. Lets each pin hold as many files as now fit, the oldest first. */
int user_pinning_review(struct engine *engine, struct error *err);
