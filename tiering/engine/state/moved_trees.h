/* moved_trees: the renames of directories that the cold tier might follow with a rename of its own, oldest
 * first.
 *
 * They are only hints, held in memory: the queue alone says what has to be done.
 */
#pragma once

#include "engine/core/engine.h"

struct moved_tree {
	uint64_t ino;
	char *from, *to;
	bool taken;
	int64_t tried_ns; /* When a try first ended, on the steady clock; or 0. */
};

struct moved_trees *moved_trees_new(void);
void moved_trees_free(struct moved_trees *trees);

/* Call in the transaction that queues the rename. */
void moved_trees_add(struct engine *engine, uint64_t ino, const char *from_key, const char *to_key);
/* Whether `key` is at or below an end of one. */
bool moved_trees_cover(struct engine *engine, const char *key);
/* Takes the one that has to go first, for the sake of `key`. -ENOENT if there is none, and NOT_YET if
 * another thread has it. Two that are taken never overlap. */
int moved_trees_take(struct engine *engine, const char *key, struct moved_tree **ret);
/* One that is `done`, whether or not it was followed, is freed. */
void moved_trees_give_back(struct engine *engine, struct moved_tree *tree, bool done);
