/* create: new inodes, and new names for old ones. The inode is left in call->changed_ino. */
#pragma once

#include "engine/call.h"
#include "engine/change.h"

int create_run(struct call *call, const struct creation *creation);
int create_link(struct call *call, uint64_t ino, uint64_t parent_ino, const char *name);
