/* refresh: listing directories again, to pick up outside changes. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Picks up outside changes to the file or tree at `key`. */
int refresh_run(struct engine *engine, const char *key, struct progress *progress, struct error *err);

/* The same for one directory, without asking whether it is itself gone. Adds to `pending` the keys of the
 * directories to do next, which the caller frees. */
int refresh_directory(struct engine *engine, const char *key, GQueue *pending, struct progress *progress,
		      struct error *err);
/* One that has yet to be listed, or to be put, has nothing to compare. */
bool refresh_is_possible(struct engine *engine, const struct inode *directory);
/* Whether it is a directory that was made here, and waits to be made in the cold tier. */
bool refresh_is_unmade(struct engine *engine, const char *key);
/* Like refresh_directory(), for one that is about to be renamed. Other nodes may have made the unmade ones
 * too, and put files in them. */
int refresh_leaving(struct engine *engine, const char *key, GQueue *pending, struct progress *progress,
		    struct error *err);

/* Picks up an outside change to one key, unless this node has one of its own. Returns 1 if there was one. */
int refresh_key(struct engine *engine, const char *key, struct error *err);
