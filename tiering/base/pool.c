#include "base/pool.h"

#include "base/scope.h"

#include <sys/syscall.h>

/* As in linux/ioprio.h, which the headers of Linux 5.10 lack. */
#define IOPRIO_WHO_PROCESS 1
#define IOPRIO_LOWEST_BEST_EFFORT (2 << 13 | 7)

struct task {
	void (*run)(void *arg);
	void *arg;
};

struct pool {
	const char *name;
	enum rank rank;
	pthread_mutex_t lock;
	pthread_cond_t work, drained;
	GQueue queued[URGENCY_COUNT];
	unsigned running[URGENCY_COUNT];
	unsigned thread_count, threads_max;
	pthread_t *threads;
	bool ending;
};

/* Sets the calling thread's disk priority. */
static void pool_set_disk_urgency(enum urgency urgency)
{
	static _Thread_local bool lowered;
	bool lower = urgency == URGENCY_BACKGROUND;
	if (lower != lowered)
		syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, lower ? IOPRIO_LOWEST_BEST_EFFORT : 0);
	lowered = lower;
}

static unsigned pool_total(const struct pool *pool)
{
	unsigned total = 0;
	for (int p = 0; p < URGENCY_COUNT; p++)
		total += pool->queued[p].length + pool->running[p];
	return total;
}

static struct task *pool_next(struct pool *pool, enum urgency *ret_urgency)
{
	unsigned others = pool->running[URGENCY_PREFETCH] + pool->running[URGENCY_BACKGROUND];
	int last = others < MAX(1, pool->threads_max * 3 / 4) ? URGENCY_BACKGROUND : URGENCY_DEMAND;
	for (int p = 0; p <= last; p++) {
		if (pool->queued[p].length) {
			*ret_urgency = p;
			return g_queue_pop_head(&pool->queued[p]);
		}
	}
	return NULL;
}

static void *pool_thread(void *arg)
{
	struct pool *pool = arg;
	pthread_setname_np(pthread_self(), pool->name);
	LOCKED(&pool->lock);
	while (!pool->ending) {
		enum urgency urgency;
		g_autofree struct task *task = pool_next(pool, &urgency);
		if (!task) {
			pthread_cond_wait(&pool->work, &pool->lock);
			continue;
		}
		pool->running[urgency]++;
		pthread_mutex_unlock(&pool->lock);
		pool_set_disk_urgency(urgency);
		rank_enter(pool->rank);
		task->run(task->arg);
		rank_leave(pool->rank);
		pthread_mutex_lock(&pool->lock);
		pool->running[urgency]--;
		if (!pool_total(pool))
			pthread_cond_broadcast(&pool->drained);
	}
	return NULL;
}

struct pool *pool_new(const char *name, unsigned threads_max)
{
	struct pool *pool = g_new0(struct pool, 1);
	pool->name = name;
	pool->threads_max = threads_max;
	pool->threads = g_new(pthread_t, threads_max);
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->work, NULL);
	pthread_cond_init(&pool->drained, NULL);
	return pool;
}

struct pool *pool_new_ranked(const char *name, unsigned threads_max, enum rank rank)
{
	struct pool *pool = pool_new(name, threads_max);
	pool->rank = rank;
	return pool;
}

void pool_check_wait(const struct pool *pool)
{
	rank_check(pool->rank);
}

void pool_drain(struct pool *pool)
{
	pool_check_wait(pool);
	LOCKED(&pool->lock);
	while (pool_total(pool))
		pthread_cond_wait(&pool->drained, &pool->lock);
}

void pool_free(struct pool *pool)
{
	pool_drain(pool);
	pthread_mutex_lock(&pool->lock);
	pool->ending = true;
	pthread_cond_broadcast(&pool->work);
	pthread_mutex_unlock(&pool->lock);
	for (unsigned i = 0; i < pool->thread_count; i++)
		pthread_join(pool->threads[i], NULL);
	g_free(pool->threads);
	g_free(pool);
}

void pool_submit(struct pool *pool, enum urgency urgency, void (*run)(void *arg), void *arg)
{
	struct task *task = g_new(struct task, 1);
	*task = (struct task){run, arg};

	LOCKED(&pool->lock);
	g_queue_push_tail(&pool->queued[urgency], task);
	if (pool->thread_count < MIN(pool_total(pool), pool->threads_max)) {
		if (pthread_create(&pool->threads[pool->thread_count], NULL, pool_thread, pool) == 0)
			pool->thread_count++;
		else if (!pool->thread_count)
			g_error("cannot start a %s thread; raise the limit on tasks", pool->name);
	}
	pthread_cond_signal(&pool->work);
}

void pool_hasten(struct pool *pool, enum urgency urgency, const void *arg)
{
	LOCKED(&pool->lock);
	for (int p = (int)urgency + 1; p < URGENCY_COUNT; p++) {
		for (GList *link = pool->queued[p].head; link; link = link->next) {
			if (((struct task *)link->data)->arg != arg)
				continue;
			g_queue_unlink(&pool->queued[p], link);
			g_queue_push_tail_link(&pool->queued[urgency], link);
			pthread_cond_signal(&pool->work);
			return;
		}
	}
}

unsigned pool_load(struct pool *pool, enum urgency urgency)
{
	LOCKED(&pool->lock);
	return pool->queued[urgency].length + pool->running[urgency];
}
