/* runner: runs the tasks that a round starts, and records how each ended.
 *
 * Each lane has its own threads, so a file never waits behind much larger ones.
 */
#pragma once

#include "reconcile.h"

enum lane {
	LANE_SMALL, /* Also removals. */
	LANE_LARGE,
	LANE_HUGE,
	LANE_COUNT,
};

struct runner *runner_new(struct engine *engine);
struct pool *runner_pool(struct runner *runner, enum lane lane);
void runner_drain(struct runner *runner);
void runner_free(struct runner *runner);

void task_free(void *task);
enum lane runner_choose_lane(uint64_t size_bytes);

/* Whether an upload may be started now. If not, a task's end will begin another round. */
bool runner_has_place(struct runner *runner, const char *key, enum lane lane);
/* These take the tasks, whose keys are claimed. They wait while LANE_SMALL is full. A task that starts with a
 * result only reports it. */
void runner_start_upload(struct runner *runner, struct task *task, enum lane lane);
void runner_start_removals(struct runner *runner, GPtrArray *tasks);

/* Since when each try of the task's key has been DEFERRED, or 0. Like the next two, on the wall clock. */
int64_t runner_deferred_ns(struct runner *runner, const struct task *task);
/* When a removal last made room in the cold tier. */
int64_t runner_freed_ns(struct runner *runner);
/* When a change that had been refused last succeeded. */
int64_t runner_allowed_ns(struct runner *runner);
