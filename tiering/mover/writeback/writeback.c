#include "base/text.h"
#include "mover/health.h"
#include "mover/writeback/settle.h"

#define CONFLICTS_SHOWN 20
#define ROUND_PAUSE_NS_MIN (2 * NS_PER_MS)
#define ROUND_PAUSE_NS_MAX (200 * NS_PER_MS)
/* How long writers wait on uploads that fail although the cold tier answers. */
#define FAILING_PATIENCE_NS (10 * NS_PER_S)

struct writeback *writeback_new(struct tiers *tiers)
{
	struct writeback *writeback = g_new0(struct writeback, 1);
	writeback->tiers = tiers;
	writeback->pool = pool_new("writeback", tiers->store->parallelism);
	writeback->flushed_position = index_position(tiers->index);
	pthread_mutex_init(&writeback->lock, NULL);
	pthread_cond_init(&writeback->wake, NULL);
	pthread_cond_init(&writeback->settled, NULL);
	writeback->claims = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	writeback->failing = json_array();
	writeback->recent_conflicts = json_array();
	return writeback;
}

void writeback_wake_by(struct writeback *writeback, int64_t when_ns)
{
	if (when_ns >= writeback->wake_ns)
		return;
	writeback->wake_ns = when_ns;
	pthread_cond_signal(&writeback->wake);
}

void writeback_reconsider(struct tiers *tiers)
{
	LOCKED(&tiers->writeback->lock);
	writeback_wake_by(tiers->writeback, 0);
}

static void *writeback_thread(void *arg)
{
	struct writeback *writeback = arg;
	pthread_setname_np(pthread_self(), "queue");
	int64_t rested_ns = 0;
	LOCKED(&writeback->lock);
	while (!writeback->tiers->stopping) {
		int64_t wait_ns = MAX(writeback->wake_ns - clock_wall_ns(), rested_ns - clock_steady_ns());
		if (wait_ns > 0) {
			clock_wait(&writeback->wake, &writeback->lock, MIN(wait_ns, 3600 * NS_PER_S));
			continue;
		}
		writeback->wake_ns = INT64_MAX;
		pthread_mutex_unlock(&writeback->lock);
		int64_t began_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
		writeback_round(writeback);
		/* A long queue must not keep a core busy with reading it. */
		int64_t work_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
		rested_ns = clock_steady_ns() +
			    CLAMP(4 * work_ns, ROUND_PAUSE_NS_MIN, MAX(work_ns, ROUND_PAUSE_NS_MAX));
		pthread_mutex_lock(&writeback->lock);
	}
	return NULL;
}

void writeback_start(struct tiers *tiers)
{
	struct writeback *writeback = tiers->writeback;
	writeback->started = !tiers->read_only &&
			     pthread_create(&writeback->thread, NULL, writeback_thread, writeback) == 0;
}

void writeback_stop(struct tiers *tiers)
{
	struct writeback *writeback = tiers->writeback;
	pthread_mutex_lock(&writeback->lock);
	pthread_cond_broadcast(&writeback->wake);
	pthread_cond_broadcast(&writeback->settled);
	pthread_mutex_unlock(&writeback->lock);
	if (writeback->started)
		pthread_join(writeback->thread, NULL);
	writeback->started = false;
	pool_drain(writeback->pool);
}

void writeback_free(struct writeback *writeback)
{
	pool_free(writeback->pool);
	g_hash_table_unref(writeback->claims);
	json_decref(writeback->failing);
	json_decref(writeback->recent_conflicts);
	g_free(writeback);
}

bool writeback_claim(struct tiers *tiers, const char *key)
{
	LOCKED(&tiers->writeback->lock);
	return !g_hash_table_contains(tiers->writeback->claims, key) &&
	       g_hash_table_add(tiers->writeback->claims, g_strdup(key));
}

void writeback_unclaim(struct tiers *tiers, const char *key)
{
	struct writeback *writeback = tiers->writeback;
	LOCKED(&writeback->lock);
	g_hash_table_remove(writeback->claims, key);
	writeback_wake_by(writeback,
			  clock_wall_ns() + ROUND_PAUSE_NS_MAX); /* A round may have passed it over. */
	pthread_cond_broadcast(&writeback->settled);
}

bool writeback_is_claimed(struct tiers *tiers, const char *key)
{
	LOCKED(&tiers->writeback->lock);
	return g_hash_table_contains(tiers->writeback->claims, key);
}

int writeback_await_upload(struct tiers *tiers, struct error *err)
{
	struct writeback *writeback = tiers->writeback;
	uint64_t seq = index_last_id(tiers->index);
	LOCKED(&writeback->lock);
	uint64_t uploads = writeback->uploads, rounds = writeback->rounds;
	int64_t stuck_ns = clock_steady_ns();
	writeback->hurry_seq = seq;
	while (writeback->uploads == uploads) {
		if (tiers->stopping)
			return -ECANCELED;
		if (writeback->rounds >= rounds + 2 && !writeback->uploads_waiting)
			return -ENOENT;
		bool unreachable = tiers->store->remote && health_is_failing(tiers, TIER_COLD, NULL);
		int64_t patience_ns = tiers->config->cold.outage_ns;
		if (!writeback->failing_count ||
		    (!unreachable && writeback->tasks > writeback->failing_count))
			stuck_ns = clock_steady_ns();
		else if (clock_steady_ns() - stuck_ns >
			 (unreachable ? patience_ns : MIN(patience_ns, FAILING_PATIENCE_NS)))
			return error_set(err, -EIO, "%s", writeback->last_failure.text);
		if (writeback->rounds < rounds + 2)
			writeback_wake_by(writeback, 0);
		clock_wait(&writeback->settled, &writeback->lock, ROUND_PAUSE_NS_MAX);
	}
	return 0;
}

void writeback_note_conflict(struct tiers *tiers, const char *key)
{
	struct writeback *writeback = tiers->writeback;
	g_autofree char *path = text_escape(key);
	LOCKED(&writeback->lock);
	writeback->conflicts++;
	json_array_append_new(writeback->recent_conflicts, json_string(path));
	if (json_array_size(writeback->recent_conflicts) > CONFLICTS_SHOWN)
		json_array_remove(writeback->recent_conflicts, 0);
}

void writeback_describe(struct tiers *tiers, json_t *status, bool names)
{
	struct writeback *writeback = tiers->writeback;
	bool queued = index_totals(tiers->index).queued;
	LOCKED(&writeback->lock);
	int64_t age_ns = queued && writeback->oldest_ns ? MAX(clock_wall_ns() - writeback->oldest_ns, 0) : 0;
	json_object_set_new(status, "unflushed_age_s", json_real((double)age_ns / NS_PER_S));
	json_object_set_new(status, "conflicts", json_integer((json_int_t)writeback->conflicts));
	json_object_set_new(status, "failing_count",
			    json_integer(queued ? (json_int_t)writeback->failing_count : 0));
	if (!names)
		return;
	json_object_set_new(status, "recent_conflicts", json_deep_copy(writeback->recent_conflicts));
	json_object_set_new(status, "failing", queued ? json_deep_copy(writeback->failing) : json_array());
}
