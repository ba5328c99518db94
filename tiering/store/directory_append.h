/* directory_append: puts a file that has only grown, without writing its old bytes again.
 *
 * Where the filesystem can clone, the stage starts as a clone, and is published like any other. Elsewhere the
 * new bytes are added to the file itself, whose old bytes are never written. A journal first holds the new
 * bytes, so that an append that was cut short can be told from someone else's (I7), and undone.
 *
 * Journal  .tierfs/tmp/append.tierfs-tmp-NODE-HASH. Its first 4096 bytes hold a line: the format (1), the old
 *          size, checksum, mode, owner, group and mtime, and a write id. Then comes the new file, from the
 *          start of the chunk in which the old one ended.
 */
#pragma once

#include "directory.h"

/* Makes an empty file a clone of the prefix, if there is one. Returns where to go on from. */
uint64_t directory_clone_prefix(struct directory *directory, struct store_prefix *prefix, int fd);

/* Appends in place. -EOPNOTSUPP: nothing was changed. */
int directory_append(struct directory *directory, const struct place *place,
		     const struct store_change *change, const struct store_source *source, struct object *ret,
		     struct error *err);

/* The store's stat. It first undoes an append of this node's that was cut short. */
int directory_stat_settled(struct store *store, const char *key, struct object *ret,
			   struct store_details *ret_details, struct error *err);
