#include "mover/jobs.h"

#include "base/log.h"

struct jobs {
	pthread_mutex_t lock;
	GHashTable *running;
};

struct running {
	struct job job;
	struct tiers *tiers;
	struct ticket *tickets;
};

int waiter_park(struct waiter *waiter, enum wait_reason reason, struct ticket **list)
{
	waiter->waited |= reason;
	struct ticket *ticket = waiter->park(waiter);
	ticket->next = *list;
	*list = ticket;
	return PARKED;
}

void tickets_wake(struct ticket *list, int result, const struct error *err)
{
	while (list) {
		struct ticket *ticket = list;
		list = ticket->next;
		ticket->wake(ticket, result, err);
	}
}

static struct ticket *sleeper_park(struct waiter *waiter)
{
	return &((struct sleeper *)waiter)->ticket;
}

static void sleeper_wake(struct ticket *ticket, int result, const struct error *err)
{
	struct sleeper *sleeper = (struct sleeper *)((char *)ticket - offsetof(struct sleeper, ticket));
	LOCKED(&sleeper->lock);
	sleeper->done = true;
	sleeper->result = result;
	if (result < 0)
		sleeper->err = *err;
	pthread_cond_signal(&sleeper->woken);
}

void sleeper_init(struct sleeper *sleeper)
{
	*sleeper = (struct sleeper){
		.waiter.park = sleeper_park,
		.ticket.wake = sleeper_wake,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.woken = PTHREAD_COND_INITIALIZER,
	};
}

bool sleeper_again(struct sleeper *sleeper, int *result, struct error *err)
{
	if (*result != PARKED)
		return false;
	LOCKED(&sleeper->lock);
	while (!sleeper->done)
		pthread_cond_wait(&sleeper->woken, &sleeper->lock);
	sleeper->done = false;
	*result = sleeper->result;
	if (*result < 0)
		*err = sleeper->err;
	return *result == 0;
}

static guint job_hash(const void *key)
{
	const struct job *job = key;
	return g_int64_hash(&job->id) ^ (job->name ? g_str_hash(job->name) : 0);
}

static gboolean job_equal(const void *a, const void *b)
{
	const struct job *one = a, *other = b;
	return one->run == other->run && one->id == other->id && g_strcmp0(one->name, other->name) == 0;
}

struct jobs *jobs_new(void)
{
	struct jobs *jobs = g_new0(struct jobs, 1);
	pthread_mutex_init(&jobs->lock, NULL);
	jobs->running = g_hash_table_new(job_hash, job_equal);
	return jobs;
}

void jobs_free(struct jobs *jobs)
{
	g_hash_table_unref(jobs->running);
	g_free(jobs);
}

static void job_run(void *arg)
{
	g_autofree struct running *running = arg;
	struct tiers *tiers = running->tiers;
	struct error err = {""};
	int r = tiers->stopping ? -ECANCELED : running->job.run(tiers, &running->job, &err);

	pthread_mutex_lock(&tiers->jobs->lock);
	g_hash_table_remove(tiers->jobs->running, running);
	pthread_mutex_unlock(&tiers->jobs->lock);

	if (r < 0 && !running->tickets && err.text[0] && !tiers->stopping)
		log_warning("%s", err.text);
	tickets_wake(running->tickets, MIN(r, 0), &err);
	g_free((char *)running->job.name);
}

static struct running *job_join(struct tiers *tiers, const struct job *job)
{
	struct running *running = g_hash_table_lookup(tiers->jobs->running, job);
	if (!running) {
		running = g_new(struct running, 1);
		*running = (struct running){.job = *job, .tiers = tiers};
		running->job.name = g_strdup(job->name);
		running->job.since_ns = clock_steady_ns();
		g_hash_table_add(tiers->jobs->running, running);
		pool_submit(job->pool, job->priority, job_run, running);
	} else if (job->priority < running->job.priority) {
		pool_hasten(job->pool, job->priority, running);
	}
	return running;
}

void job_start(struct tiers *tiers, const struct job *job)
{
	LOCKED(&tiers->jobs->lock);
	job_join(tiers, job);
}

int job_await(struct tiers *tiers, const struct job *job, struct waiter *waiter, enum wait_reason reason)
{
	LOCKED(&tiers->jobs->lock);
	return waiter_park(waiter, reason, &job_join(tiers, job)->tickets);
}
