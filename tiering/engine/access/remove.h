/* remove: taking names away. An inode outlives its last name until the kernel forgets it. */
#pragma once

#include "engine/call.h"
#include "index/records.h"

int remove_run(struct call *call, uint64_t parent, const char *name, bool directory);

/* Takes one name from an inode, and puts the inode. The caller puts `parent`, and commits. */
int remove_name(struct call *call, struct inode *parent, const struct entry *entry, struct inode *inode);

/* Call once that transaction has ended, and before replying. */
void remove_finish(struct call *call, const struct inode *inode);
