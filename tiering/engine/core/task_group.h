/* task_group: one command's tasks on the move pool, as many at once as the cold tier serves well. */
#pragma once

#include "engine.h"
#include "engine/progress.h"

struct task_group {
	struct engine *engine;
	struct progress *progress;
	struct lock lock;
	pthread_cond_t changed;
	unsigned running;
	uint64_t files, bytes; /* Done, and not yet in `progress`. */
	int failure;
	struct error err;
};

struct task_group task_group_begin(struct engine *engine, struct progress *progress);
/* Waits for room, and starts `run`, which then counts as a file of `bytes`. Takes `arg`, and frees it with
 * g_free(). `run` is always called; the result is the first failure so far. */
typedef int task_group_fn(struct engine *engine, void *arg, struct error *err);
int task_group_add(struct task_group *group, task_group_fn *run, void *arg, uint64_t bytes);
/* The same, but it counts as no file. */
int task_group_add_part(struct task_group *group, task_group_fn *run, void *arg, uint64_t bytes);
/* For a task that counts its own progress. False once the group has failed or was cancelled. */
bool task_group_count(struct task_group *group, uint64_t files, uint64_t bytes);
/* Tells the tasks that, and waits for them. */
void task_group_cancel(struct task_group *group);
/* Waits until no more than that many are running. Returns the first failure so far. */
int task_group_await(struct task_group *group, unsigned running_max, struct error *err);
/* Waits for them all. Returns the first failure: a task's, or else `result`. */
int task_group_end(struct task_group *group, int result, struct error *err);
