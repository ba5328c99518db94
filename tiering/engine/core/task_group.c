#include "task_group.h"

#include "base/clock.h"
#include "base/pool.h"
#include "health.h"

#define REPORT_NS (100 * NS_PER_MS)

struct group_task {
	struct task_group *group;
	task_group_fn *run;
	void *arg;
	uint64_t files, bytes;
};

struct task_group task_group_begin(struct engine *engine, struct progress *progress)
{
	pool_check_wait(engine->move_pool);
	return (struct task_group){engine, progress, LOCK_OF_RANK(RANK_MODULE), PTHREAD_COND_INITIALIZER};
}

static void task_group_run(void *arg)
{
	g_autofree struct group_task *task = arg;
	struct task_group *group = task->group;
	struct error err = {""};
	int r = task->run(group->engine, task->arg, &err);
	g_free(task->arg);
	LOCKED(&group->lock);
	if (r < 0 && !group->failure)
		group->failure = error_set(&group->err, r, "%s", err.text);
	group->files += task->files;
	group->bytes += task->bytes;
	group->running--;
	pthread_cond_signal(&group->changed);
}

bool task_group_count(struct task_group *group, uint64_t files, uint64_t bytes)
{
	LOCKED(&group->lock);
	group->files += files;
	group->bytes += bytes;
	return !group->failure;
}

/* Needs the lock, and lets go of it to report. */
static void task_group_wait(struct task_group *group, unsigned running_max)
{
	struct progress *progress = group->progress;
	for (bool done = false; !done;) {
		if (group->running > running_max)
			clock_wait(&group->changed, &group->lock.mutex, REPORT_NS);
		progress->files += group->files;
		progress->bytes += group->bytes;
		group->files = group->bytes = 0;
		done = group->running <= running_max;
		lock_release(&group->lock);
		if (!health_is_failing(group->engine, TIER_COLD, &progress->note))
			progress->note.text[0] = '\0';
		else if (progress->user)
			error_set(&progress->note, 0, PROGRESS_OUTAGE);
		bool wanted = !group->engine->stopping && progress->report(progress);
		lock_take(&group->lock);
		if (!wanted && !group->failure)
			group->failure = -ECANCELED;
	}
}

static int task_group_start(struct group_task task)
{
	struct task_group *group = task.group;
	LOCKED(&group->lock);
	task_group_wait(group, group->engine->store->parallelism - 1);
	group->running++;
	pool_submit(group->engine->move_pool, URGENCY_BACKGROUND, task_group_run,
		    g_memdup2(&task, sizeof(task)));
	return group->failure;
}

int task_group_add(struct task_group *group, task_group_fn *run, void *arg, uint64_t bytes)
{
	return task_group_start((struct group_task){group, run, arg, 1, bytes});
}

int task_group_add_part(struct task_group *group, task_group_fn *run, void *arg, uint64_t bytes)
{
	return task_group_start((struct group_task){group, run, arg, 0, bytes});
}

int task_group_await(struct task_group *group, unsigned running_max, struct error *err)
{
	LOCKED(&group->lock);
	task_group_wait(group, running_max);
	return group->failure ? error_set(err, group->failure, "%s", group->err.text) : 0;
}

int task_group_end(struct task_group *group, int result, struct error *err)
{
	TRY(task_group_await(group, 0, err));
	return result;
}

void task_group_cancel(struct task_group *group)
{
	LOCKED(&group->lock);
	group->failure = group->failure ?: -ECANCELED;
	task_group_wait(group, 0);
}
