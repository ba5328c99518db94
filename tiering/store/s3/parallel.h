/* parallel: a loop whose turns run on several threads. */
#pragma once

#include "base/error.h"
#include <stddef.h>

typedef int s3_task_fn(void *arg, size_t nth, struct error *err);
/* Runs tasks 0 to count - 1 on the caller's thread and some more. The first failure ends it. */
int s3_parallel_for(size_t count, unsigned threads_max, s3_task_fn *task, void *arg, struct error *err);
