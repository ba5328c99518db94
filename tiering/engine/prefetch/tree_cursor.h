/* tree_cursor: a cursor that goes through a tree in name order, and stops at each file worth prefetching.
 *
 * It holds only names, so the tree may change under it. It never waits for the cold tier.
 */
#pragma once

#include "engine/core/engine.h"

struct tree_cursor;

struct tree_cursor *tree_cursor_new(void);
void tree_cursor_free(void *tree_cursor);
/* Goes into `directory`, just after the name `after`; "" is its start. It comes back out at the end. */
void tree_cursor_enter(struct tree_cursor *tree_cursor, uint64_t directory, const char *after);

struct tree_cursor_file {
	uint64_t ino, size_bytes;
};

struct tree_cursor_search {
	unsigned looks; /* How many more entries it may look at. */
	bool descends;
	bool lists; /* It starts the listing of a directory that it has to wait for. */
};

/* The next file that has no copy and that the rules let be prefetched; the same one until tree_cursor_pass().
 * -ENODATA at the end, and NOT_YET if it has to be asked again later. */
int tree_cursor_peek(struct engine *engine, struct tree_cursor *tree_cursor,
		     struct tree_cursor_search *search, struct tree_cursor_file *ret);
void tree_cursor_pass(struct tree_cursor *tree_cursor);
