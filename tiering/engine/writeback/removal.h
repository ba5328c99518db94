/* removal: deleting the cold keys that the namespace no longer has. */
#pragma once

#include "reconcile.h"

/* Removes keys that the namespace no longer has, setting each result. */
void removal_run(struct task **tasks, size_t count);
