#include "scan.h"

#include "base/clock.h"
#include "base/log.h"
#include "engine/core/health.h"
#include "engine/core/work.h"
#include "index/namespace.h"
#include "listing.h"

struct scanner {
	atomic_bool running;
};

struct scanner *scanner_new(void)
{
	return g_new0(struct scanner, 1);
}

struct scan {
	struct engine *engine;
	struct lock lock;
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
	bool outage = health_is_failing(scan->engine, TIER_COLD, NULL);
	if (result < 0 && result != -ECANCELED && !outage)
		log_warning("the scan leaves out a directory until it is used: %s", err->text);

	LOCKED(&scan->lock);
	g_hash_table_remove(scan->running, GSIZE_TO_POINTER(own->ino));
	if (result < 0 && !(outage && scan->engine->store->remote))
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
	index_scan_unlisted(scan->engine->index, after, scan_pick, scan);
	if (!scan->ino && after)
		index_scan_unlisted(scan->engine->index, NULL, scan_pick, scan);
	if (!scan->ino)
		return false;
	struct scan_ticket *ticket = g_new(struct scan_ticket, 1);
	*ticket = (struct scan_ticket){{.park = scan_park}, {.wake = scan_wake}, scan, scan->ino};
	listing_await(scan->engine, scan->ino, URGENCY_BACKGROUND, &ticket->waiter);
	return true;
}

static void scan_all(struct scan *scan)
{
	unsigned width = MAX(scan->engine->store->parallelism / 2, 1);
	LOCKED(&scan->lock);
	for (;;) {
		uint64_t ends = scan->ends;
		bool started = false;
		/* The tick finds out when a failing bucket is back. Until then, each listing would fail at
		 * once. */
		bool paused = scan->engine->store->remote &&
			      health_is_failing(scan->engine, TIER_COLD, NULL) &&
			      index_totals(scan->engine->index).unlisted && !scan->engine->stopping;
		if (g_hash_table_size(scan->running) < width && !scan->engine->stopping && !paused) {
			lock_release(&scan->lock);
			started = scan_step(scan);
			lock_take(&scan->lock);
		}
		if (started || scan->ends != ends)
			continue;
		if (!g_hash_table_size(scan->running) && !paused)
			return;
		/* A long listing adds directories as it goes. */
		clock_wait(&scan->ended, &scan->lock.mutex, 100 * NS_PER_MS);
	}
}

static int scan_work(struct engine *engine, const struct work *work, struct error *err)
{
	g_autoptr(GHashTable) running = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) failed = g_hash_table_new(NULL, NULL);
	struct scan scan = {engine, LOCK_OF_RANK(RANK_MODULE), PTHREAD_COND_INITIALIZER, running, failed};
	scan_all(&scan);
	g_free(scan.key);
	engine->scanner->running = false;
	return 0;
}

void scan_start(struct engine *engine)
{
	if (!engine->config->scan || atomic_exchange(&engine->scanner->running, true))
		return;
	/* A new id each time, or this could join work that is just ending. */
	work_start(engine, &(struct work){.run = scan_work,
					  .id = (uint64_t)clock_steady_ns(),
					  .pool = engine->move_pool});
}

bool scan_is_running(struct engine *engine)
{
	return engine->scanner->running;
}
