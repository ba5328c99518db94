/* parent: the directory that a call changes. */
#pragma once

#include "engine/call.h"
#include "index/records.h"

/* Loads a directory that is about to change, which must be fully listed first (I7). */
int parent_load(struct call *call, uint64_t ino, struct inode *ret);

/* The key of `name` there, for an inode of this mode. The caller frees it. */
int parent_key(struct call *call, const struct inode *parent, const char *name, uint32_t mode, char **ret);

/* The same for a name that is being given, which is refused if the cold tier could never hold it. */
int parent_new_key(struct call *call, const struct inode *parent, const char *name, uint32_t mode,
		   char **ret);
