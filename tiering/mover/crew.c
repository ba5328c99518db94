#include "mover/crew.h"

#include "mover/health.h"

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

bool crew_count(struct crew *crew, uint64_t files, uint64_t bytes)
{
	LOCKED(&crew->lock);
	crew->files += files;
	crew->bytes += bytes;
	return !crew->failure;
}

/* Needs the lock, and lets go of it to report. */
static void crew_wait(struct crew *crew, unsigned running_max)
{
	struct progress *progress = crew->progress;
	for (bool done = false; !done;) {
		if (crew->running > running_max)
			clock_wait(&crew->changed, &crew->lock, REPORT_NS);
		progress->files += crew->files;
		progress->bytes += crew->bytes;
		crew->files = crew->bytes = 0;
		done = crew->running <= running_max;
		pthread_mutex_unlock(&crew->lock);
		if (!health_is_failing(crew->tiers, TIER_COLD, &progress->note))
			progress->note.text[0] = '\0';
		bool wanted = !crew->tiers->stopping && progress->report(progress);
		pthread_mutex_lock(&crew->lock);
		if (!wanted && !crew->failure)
			crew->failure = -ECANCELED;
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

void crew_cancel(struct crew *crew)
{
	LOCKED(&crew->lock);
	crew->failure = crew->failure ?: -ECANCELED;
	crew_wait(crew, 0);
}
