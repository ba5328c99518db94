/* external: taking in what others have done to the cold tier. Nothing unflushed is ever given up for it: in
 * a conflict the outside version takes the name, and ours is renamed. */
#pragma once

#include "engine/core/engine.h"

enum outcome {
	OUTCOME_NONE,
	OUTCOME_ADDED,
	OUTCOME_CHANGED,
	OUTCOME_REMOVED,
};

/* Takes in that a directory is gone, with all that was seen in it. Adds to *removed. */
int external_remove_tree(struct engine *engine, const char *key, uint64_t *removed, struct error *err);

/* False if external_apply() would be sure to do nothing with it. */
bool external_differs(struct engine *engine, const char *key, const struct object *found);

/* The rest need a transaction. */

/* Adds an object to `directory`, which the caller puts. */
void external_import(struct engine *engine, struct inode *directory, const char *key,
		     const struct store_entry *found);
/* Takes in that `key` holds `found`, or with NULL, nothing. Inodes that lose their last name are added to
 * `orphans`, for external_reap() once the transaction has ended. */
enum outcome external_apply(struct engine *engine, const char *key, const struct store_entry *found,
			    GArray *orphans);
/* Brings back a removed directory or regular file, if its name is free. */
void external_restore(struct engine *engine, const char *key, const struct object *object);

void external_reap(struct engine *engine, GArray *orphans);
