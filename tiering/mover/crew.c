#include "mover/crew.h"

#define REPORT_NS (100 * NS_PER_MS)

struct shift {
	struct crew *crew;
	crew_fn *run;
	void *arg;
	uint64_t files, bytes;
};

struct crew crew_begin(struct tiers *tiers, struct progress *progress)
{
	return (struct crew){tiers, progress, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
}

static void crew_run(void *arg)
{
	g_autofree struct shift *shift = arg;
	struct crew *crew = shift->crew;
	struct error err = {""};
	int r = shift->run(crew->tiers, shift->arg, &err);
	g_free(shift->arg);
	LOCKED(&crew->lock);
	if (r < 0 && !crew->failure)
		crew->failure = error_set(&crew->err, r, "%s", err.text);
	crew->files += shift->files;
	crew->bytes += shift->bytes;
	crew->running--;
	pthread_cond_signal(&crew->changed);
}

/* Needs the lock. */
static void crew_wait(struct crew *crew, unsigned running_max)
{
	for (;; clock_wait(&crew->changed, &crew->lock, REPORT_NS)) {
		crew->progress->files += crew->files;
		crew->progress->bytes += crew->bytes;
		crew->files = crew->bytes = 0;
		if ((crew->tiers->stopping || !crew->progress->report(crew->progress)) && !crew->failure)
			crew->failure = -ECANCELED;
		if (crew->running <= running_max)
			return;
	}
}

static int crew_start(struct shift shift)
{
	struct crew *crew = shift.crew;
	LOCKED(&crew->lock);
	crew_wait(crew, crew->tiers->store->parallelism - 1);
	crew->running++;
	pool_submit(crew->tiers->move_pool, PRIORITY_BACKGROUND, crew_run, g_memdup2(&shift, sizeof(shift)));
	return crew->failure;
}

int crew_add(struct crew *crew, crew_fn *run, void *arg, uint64_t bytes)
{
	return crew_start((struct shift){crew, run, arg, 1, bytes});
}

int crew_add_part(struct crew *crew, crew_fn *run, void *arg, uint64_t bytes)
{
	return crew_start((struct shift){crew, run, arg, 0, bytes});
}

int crew_end(struct crew *crew, int result, struct error *err)
{
	LOCKED(&crew->lock);
	crew_wait(crew, 0);
	return crew->failure ? error_set(err, crew->failure, "%s", crew->err.text) : result;
}
