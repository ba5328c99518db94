/* lost_and_found: naming data that has no name, or whose name is taken. */
#pragma once

#include "engine/core/engine.h"

#define LOST_AND_FOUND "lost+found"

/* These two need a transaction. */
/* Gives the inode a new content: the cold file `seen`. The caller sees to the old one, and puts the inode. */
void lost_and_found_point_at_cold(struct engine *engine, struct inode *inode, const char *key,
				  struct cold_record *seen);

/* Adds and queues a new inode in /lost+found, private to its owner, with a name that ends in `hint`. */
void lost_and_found_add(struct engine *engine, struct inode *inode, const char *hint);
