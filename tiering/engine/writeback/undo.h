/* undo: taking back a change that the cold tier has refused, where that loses nothing (I12). */
#pragma once

#include "reconcile.h"

/* Undoes the task's delete, rename or change of attributes, and reports that with task->err as the cause.
 * Returns whether it did. New bytes are never undone, nor is a rename whose old name has been taken. */
bool undo_run(struct task *task);
