#include "writeback.h"

#include "base/clock.h"
#include "dispatch.h"
#include "engine/state/queue_state.h"
#include "runner.h"
#include "tree_rename.h"

#define ROUND_PAUSE_NS_MIN (2 * NS_PER_MS)
#define ROUND_PAUSE_NS_MAX (200 * NS_PER_MS)

struct writeback {
	struct dispatcher dispatcher;
	GThread *thread;
};

struct writeback *writeback_new(struct engine *engine)
{
	struct writeback *writeback = g_new0(struct writeback, 1);
	writeback->dispatcher.engine = engine;
	writeback->dispatcher.runner = runner_new(engine);
	return writeback;
}

static void *writeback_thread(void *arg)
{
	struct engine *engine = arg;
	struct queue *queue = engine->queue;
	int64_t rested_ns = 0;
	LOCKED(&queue->lock);
	while (!engine->stopping) {
		int64_t wait_ns = MAX(queue->wake_ns - clock_wall_ns(), rested_ns - clock_steady_ns());
		if (wait_ns > 0) {
			clock_wait(&queue->wake, &queue->lock.mutex, MIN(wait_ns, 3600 * NS_PER_S));
			continue;
		}
		queue->wake_ns = INT64_MAX;
		lock_release(&queue->lock);
		int64_t began_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
		dispatch_round(&engine->writeback->dispatcher);
		/* A long queue must not keep a core busy with reading it. */
		int64_t work_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
		rested_ns = clock_steady_ns() +
			    CLAMP(4 * work_ns, ROUND_PAUSE_NS_MIN, MAX(work_ns, ROUND_PAUSE_NS_MAX));
		lock_take(&queue->lock);
	}
	return NULL;
}

int writeback_recover(struct engine *engine, struct error *err)
{
	return tree_rename_recover(engine, runner_pool(engine->writeback->dispatcher.runner, LANE_SMALL),
				   err);
}

void writeback_start(struct engine *engine)
{
	if (!engine->read_only)
		engine->writeback->thread = g_thread_new("queue", writeback_thread, engine);
}

void writeback_stop(struct engine *engine)
{
	struct queue *queue = engine->queue;
	{
		LOCKED(&queue->lock);
		pthread_cond_broadcast(&queue->wake);
		pthread_cond_broadcast(&queue->settled);
	}
	g_clear_pointer(&engine->writeback->thread, g_thread_join);
	runner_drain(engine->writeback->dispatcher.runner);
}

void writeback_free(struct writeback *writeback)
{
	runner_free(writeback->dispatcher.runner);
	g_free(writeback);
}
