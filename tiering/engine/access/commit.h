/* commit: what all changes on a caller's behalf begin and end with. */
#pragma once

#include "engine/call.h"
#include "index/records.h"

/* A live inode: -ESTALE if it is gone, which has the kernel look the path up again, and -EROFS if it is a
 * version's. */
int call_load_inode(struct call *call, uint64_t ino, struct inode *ret);
/* Commits the transaction, together with a receipt that says that this call changed `ino`. */
int call_commit(struct call *call, uint64_t ino);
