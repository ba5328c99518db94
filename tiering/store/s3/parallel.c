/* The caller is already one of a pool's threads, and waiting there for tasks of the same pool could deadlock.
 */
#include "parallel.h"

#include <glib.h>
#include <pthread.h>
#include <stdatomic.h>

struct loop {
	size_t count;
	s3_task_fn *task;
	void *arg;
	struct error *err;
	atomic_size_t next;
	atomic_int failure;
};

static void *parallel_work(void *arg)
{
	struct loop *loop = arg;
	for (size_t nth; !loop->failure && (nth = loop->next++) < loop->count;) {
		struct error cause = {""};
		int r = loop->task(loop->arg, nth, &cause), none = 0;
		if (r < 0 && atomic_compare_exchange_strong(&loop->failure, &none, r))
			error_set(loop->err, r, "%s", cause.text);
	}
	return NULL;
}

int s3_parallel_for(size_t count, unsigned threads_max, s3_task_fn *task, void *arg, struct error *err)
{
	struct loop loop = {.count = count, .task = task, .arg = arg, .err = err};
	g_autofree pthread_t *threads = g_new(pthread_t, threads_max);
	unsigned started = 0;
	while (started + 1 < MIN(count, threads_max) &&
	       pthread_create(&threads[started], NULL, parallel_work, &loop) == 0)
		started++;
	parallel_work(&loop);
	while (started)
		pthread_join(threads[--started], NULL);
	return loop.failure;
}
