/* The caller is already one of a pool's threads, and waiting there for tasks of the same pool could deadlock.
 */
#include "store/s3/s3.h"

struct spread {
	size_t count;
	s3_task_fn *task;
	void *arg;
	struct error *err;
	atomic_size_t next;
	atomic_int failure;
};

static void *spread_work(void *arg)
{
	struct spread *spread = arg;
	for (size_t nth; !spread->failure && (nth = spread->next++) < spread->count;) {
		struct error cause = {""};
		int r = spread->task(spread->arg, nth, &cause), none = 0;
		if (r < 0 && atomic_compare_exchange_strong(&spread->failure, &none, r))
			error_set(spread->err, r, "%s", cause.text);
	}
	return NULL;
}

int s3_spread(size_t count, unsigned threads_max, s3_task_fn *task, void *arg, struct error *err)
{
	struct spread spread = {.count = count, .task = task, .arg = arg, .err = err};
	g_autofree pthread_t *threads = g_new(pthread_t, threads_max);
	unsigned started = 0;
	while (started + 1 < MIN(count, threads_max) &&
	       pthread_create(&threads[started], NULL, spread_work, &spread) == 0)
		started++;
	spread_work(&spread);
	while (started)
		pthread_join(threads[--started], NULL);
	return spread.failure;
}
