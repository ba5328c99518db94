/* orphans: inodes that lost their last name stay until the kernel forgets them. Not for a transaction. */
#pragma once

#include "engine/core/engine.h"

struct orphans *orphans_new(void);
void orphans_free(struct orphans *orphans);

void orphans_add(struct engine *engine, uint64_t ino);
/* It has been given a name. */
void orphans_remove(struct engine *engine, uint64_t ino);

/* Deletes `ino` and its content, if it is such an inode and has no handles. */
void orphans_reap(struct engine *engine, uint64_t ino);

bool orphans_any(struct engine *engine);

/* Does both for those that an earlier worker left. */
void orphans_load(struct engine *engine);

struct inode;
/* Of a regular file whose last name was taken by an outside change, that name's key. Otherwise NULL. */
const char *orphans_lost_key(const struct inode *inode);

struct file;
/* Whether the file has lost its last name, so that writing it back is of no use. */
bool orphans_include(struct file *file);
