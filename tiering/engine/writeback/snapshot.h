/* snapshot: when the timer uploads a file that is still being written.
 *
 * It never replaces a finished file, other than by appending to it. What behaves like a log goes after a
 * tenth of `snapshot_after`, since each snapshot then sends only what is new.
 */
#pragma once

#include "reconcile.h"

/* When to upload the task's file, or if that is after `now_ns`, when to ask again. Sets task->only_appended
 * if it is due. */
int64_t snapshot_due_ns(struct task *task, const struct inode *inode, int64_t now_ns);
/* Whether `key` holds nothing, or only a snapshot that the file has outgrown. */
bool snapshot_is_lacking(struct engine *engine, const char *key, const struct inode *inode);
