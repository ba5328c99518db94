/* refused: failing at once a call that the cold tier is known to refuse (I12).
 *
 * Each gives 0, -EACCES or -EROFS. What is waiting in a refusing directory can always be moved or removed.
 */
#pragma once

#include "engine/call.h"
#include "index/records.h"

/* For a new name. */
int refused_create(struct call *call, const char *key, uint32_t mode);
int refused_remove(struct call *call, const char *key, uint32_t mode);
int refused_rename(struct call *call, const char *from_key, const char *to_key, const struct inode *inode);
/* For opening a file to write, and for truncating it. */
int refused_write(struct call *call, uint64_t ino);
int refused_attributes(struct call *call, const struct inode *inode);
