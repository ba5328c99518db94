#include "work.h"

#include "base/clock.h"
#include "base/log.h"
#include "waiter.h"

struct workqueue {
	struct lock lock;
	GHashTable *running;
};

struct running {
	struct work work;
	struct engine *engine;
	struct ticket *tickets;
};

static guint work_hash(const void *key)
{
	const struct work *work = key;
	return g_int64_hash(&work->id) ^ (work->name ? g_str_hash(work->name) : 0);
}

static gboolean work_equal(const void *a, const void *b)
{
	const struct work *one = a, *other = b;
	return one->run == other->run && one->id == other->id && g_strcmp0(one->name, other->name) == 0;
}

struct workqueue *workqueue_new(void)
{
	struct workqueue *workqueue = g_new0(struct workqueue, 1);
	workqueue->lock = LOCK_OF_RANK(RANK_LEAF);
	workqueue->running = g_hash_table_new(work_hash, work_equal);
	return workqueue;
}

void workqueue_free(struct workqueue *workqueue)
{
	g_hash_table_unref(workqueue->running);
	g_free(workqueue);
}

static void work_run(void *arg)
{
	g_autofree struct running *running = arg;
	struct engine *engine = running->engine;
	struct error err = {""};
	int r = engine->stopping ? -ECANCELED : running->work.run(engine, &running->work, &err);

	lock_take(&engine->workqueue->lock);
	g_hash_table_remove(engine->workqueue->running, running);
	lock_release(&engine->workqueue->lock);

	if (r < 0 && !running->tickets && err.text[0] && !engine->stopping)
		log_warning("%s", err.text);
	tickets_wake(running->tickets, MIN(r, 0), &err);
	g_free((char *)running->work.name);
}

static struct running *work_join(struct engine *engine, const struct work *work)
{
	struct running *running = g_hash_table_lookup(engine->workqueue->running, work);
	if (!running) {
		running = g_new(struct running, 1);
		*running = (struct running){.work = *work, .engine = engine};
		running->work.name = g_strdup(work->name);
		running->work.since_ns = clock_steady_ns();
		g_hash_table_add(engine->workqueue->running, running);
		pool_submit(work->pool, work->urgency, work_run, running);
	} else if (work->urgency < running->work.urgency) {
		pool_hasten(work->pool, work->urgency, running);
	}
	return running;
}

void work_start(struct engine *engine, const struct work *work)
{
	LOCKED(&engine->workqueue->lock);
	work_join(engine, work);
}

int work_await(struct engine *engine, const struct work *work, struct waiter *waiter, enum wait_reason reason)
{
	if (waiter_blocks(waiter))
		pool_check_wait(work->pool);
	LOCKED(&engine->workqueue->lock);
	return waiter_park(waiter, reason, &work_join(engine, work)->tickets);
}
