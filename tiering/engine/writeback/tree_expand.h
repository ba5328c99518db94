/* tree_expand: hands the work of a moved tree down to the keys in it, a level at a time. */
#pragma once

#include "reconcile.h"

/* Queues what the namespace has in the task's directory, and what the cold tier has there, other than files
 * on which the two agree. `directory` is NULL if the namespace has none. */
int tree_expand(struct task *task, const struct inode *directory);
