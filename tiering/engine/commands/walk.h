/* walk: visiting the files of a tree, listing directories as needed. */
#pragma once

#include "engine/versions/version_inode.h"

typedef bool walk_enter_fn(void *arg, const struct inode *directory);
/* Of the files sorted by directory and then by name, as in a manifest, every `count`th, from the one at
 * `number`. */
struct shard {
	uint32_t number, count; /* A count of 0 is all of them. */
	uint64_t passed;
};
static inline bool shard_takes_next(struct shard *shard)
{
	return !shard->count || shard->passed++ % shard->count == shard->number;
}

/* A walk meets a file once for each of its names. `linked` is a set that starts empty. */
static inline bool walk_is_first_visit(GHashTable *linked, const struct inode *inode)
{
	return inode->names <= 1 || g_hash_table_add(linked, GSIZE_TO_POINTER(inode->ino));
}

typedef int inode_fn(void *arg, const struct inode *inode);

/* Calls `visit` for each regular file at or below `ino` that progress->user may read. */
int walk_files(struct engine *engine, uint64_t ino, walk_fn *visit, void *arg, struct progress *progress,
	       struct error *err);

/* The same, but only in the directories that `enter` accepts. */
int walk_some_files(struct engine *engine, uint64_t ino, walk_enter_fn *enter, walk_fn *visit, void *arg,
		    struct progress *progress, struct error *err);

/* Like walk_files(), for those of the shard. The count goes on from one call to the next. */
int walk_shard(struct engine *engine, uint64_t ino, struct shard *shard, walk_fn *visit, void *arg,
	       struct progress *progress, struct error *err);

/* Lists again those directories at or below `roots` whose listings are past the bound (I11). It does not wait
 * out an outage. Call it with no lock held. */
int walk_catch_up(struct engine *engine, const GArray *roots, struct progress *progress, struct error *err);

/* The inodes, less repeats and those that lie below another. The caller frees it. */
GArray *walk_roots(struct engine *engine, const GArray *inodes);

/* Calls `visit` for each inode, with no scan held open, and reports progress in between. */
int walk_inodes(struct engine *engine, inode_fn *visit, void *arg, struct progress *progress,
		struct error *err);
