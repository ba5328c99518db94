/* orders: what an operator asks for by hand. These block, and report progress on the caller's thread. */
#pragma once

#include "mover/writeback.h"

/* Calls `visit` for each regular file at or below `ino`, listing directories as needed. */
typedef int walk_fn(void *arg, const struct inode *inode, const struct content *content);
int walk_files(struct tiers *tiers, uint64_t ino, walk_fn *visit, void *arg, struct progress *progress,
	       struct error *err);

/* Brings files to `to` or above. Refuses, before moving any, if they cannot all fit. */
int order_promote(struct tiers *tiers, const GArray *inodes, enum tier to, struct progress *progress,
		  struct error *err);
/* Brings files to `to` or below, flushing them first. */
int order_demote(struct tiers *tiers, const GArray *inodes, enum tier to, struct progress *progress,
		 struct error *err);

/* The tiers' part of `tierfs status`; paths of files only with `names`. */
json_t *describe_status(struct tiers *tiers, bool names);
/* -ENODATA unless it is a regular file. */
int describe_file(struct tiers *tiers, uint64_t ino, json_t **ret);
