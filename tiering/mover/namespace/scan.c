/* The background scan: keeps a few listings going until no directory is unlisted. */
#include "base/log.h"
#include "mover/health.h"
#include "mover/namespace/listing.h"

struct scan {
	struct tiers *tiers;
	pthread_mutex_t lock;
	pthread_cond_t ended;
	GHashTable *running, *failed; /* Of inode numbers. */
	uint64_t ends;
	/* The next directory, and the place in the table to go on from. */
	uint64_t ino;
	char *key;
};

struct scan_ticket {
	struct waiter waiter;
	struct ticket ticket;
	struct scan *scan;
	uint64_t ino;
};

static struct ticket *scan_park(struct waiter *waiter)
{
	return &((struct scan_ticket *)waiter)->ticket;
}

static void scan_wake(struct ticket *ticket, int result, const struct error *err)
{
	g_autofree struct scan_ticket *own =
		(struct scan_ticket *)((char *)ticket - offsetof(struct scan_ticket, ticket));
	struct scan *scan = own->scan;
	bool outage = health_is_failing(scan->tiers, TIER_COLD, NULL);
	if (result < 0 && result != -ECANCELED && !outage)
		log_warning("the scan leaves out a directory until it is used: %s", err->text);

	LOCKED(&scan->lock);
	g_hash_table_remove(scan->running, GSIZE_TO_POINTER(own->ino));
	if (result < 0 && !(outage && scan->tiers->store->remote))
		g_hash_table_add(scan->failed, GSIZE_TO_POINTER(own->ino));
	scan->ends++;
	pthread_cond_signal(&scan->ended);
}

static bool scan_pick(void *arg, const char *key, uint64_t ino)
{
	struct scan *scan = arg;
	LOCKED(&scan->lock);
	if (g_hash_table_contains(scan->running, GSIZE_TO_POINTER(ino)) ||
	    g_hash_table_contains(scan->failed, GSIZE_TO_POINTER(ino)))
		return true;
	g_hash_table_add(scan->running, GSIZE_TO_POINTER(ino));
	scan->ino = ino;
	g_free(scan->key);
	scan->key = g_strdup(key);
	return false;
}

/* Starts one more listing, if there is one to start. */
static bool scan_step(struct scan *scan)
{
	g_autofree char *after = g_steal_pointer(&scan->key);
	scan->ino = 0;
	index_scan_unlisted(scan->tiers->index, after, scan_pick, scan);
	if (!scan->ino && after)
		index_scan_unlisted(scan->tiers->index, NULL, scan_pick, scan);
	if (!scan->ino)
		return false;
	struct scan_ticket *ticket = g_new(struct scan_ticket, 1);
	*ticket = (struct scan_ticket){{.park = scan_park}, {.wake = scan_wake}, scan, scan->ino};
	listing_await(scan->tiers, scan->ino, PRIORITY_BACKGROUND, &ticket->waiter);
	return true;
}

static void scan_all(struct scan *scan)
{
	unsigned width = MAX(scan->tiers->store->parallelism / 2, 1);
	LOCKED(&scan->lock);
	for (;;) {
		uint64_t ends = scan->ends;
		bool started = false;
		/* Upkeep finds out when a failing bucket is back. Until then, each listing would fail at
		 * once. */
		bool paused = scan->tiers->store->remote && health_is_failing(scan->tiers, TIER_COLD, NULL) &&
			      index_totals(scan->tiers->index).unlisted && !scan->tiers->stopping;
		if (g_hash_table_size(scan->running) < width && !scan->tiers->stopping && !paused) {
			pthread_mutex_unlock(&scan->lock);
			started = scan_step(scan);
			pthread_mutex_lock(&scan->lock);
		}
		if (started || scan->ends != ends)
			continue;
		if (!g_hash_table_size(scan->running) && !paused)
			return;
		/* A long listing adds directories as it goes. */
		clock_wait(&scan->ended, &scan->lock, 100 * NS_PER_MS);
	}
}

static int scan_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	g_autoptr(GHashTable) running = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) failed = g_hash_table_new(NULL, NULL);
	struct scan scan = {tiers, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, running, failed};
	scan_all(&scan);
	g_free(scan.key);
	tiers->listings->scanning = false;
	return 0;
}

void scan_start(struct tiers *tiers)
{
	if (!tiers->config->scan || atomic_exchange(&tiers->listings->scanning, true))
		return;
	/* A new id each time, or this could join a job that is just ending. */
	job_start(
		tiers,
		&(struct job){.run = scan_job, .id = (uint64_t)clock_steady_ns(), .pool = tiers->move_pool});
}

bool scan_is_running(struct tiers *tiers)
{
	return tiers->listings->scanning;
}
