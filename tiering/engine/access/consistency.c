#include "consistency.h"

#include "base/key.h"
#include "engine/core/health.h"
#include "engine/core/work.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/namespace/refresh.h"
#include "engine/state/freshness.h"
#include "engine/state/names.h"
#include "engine/state/shared_scope.h"
#include "engine/state/stale.h"
#include "engine/writeback/flush.h"
#include "index/namespace.h"
#include "index/pending.h"

#define RELEASE_POLL_US 500
#define PAGE_ENTRIES 1024

/* A flush that somebody waits for, for no longer than an outage is waited out. */
struct timed_flush {
	struct progress progress;
	struct engine *engine;
	int64_t reached_ns;
	struct error outage;
};

static bool timed_flush_go_on(struct progress *progress)
{
	struct timed_flush *timed_flush = (struct timed_flush *)progress;
	if (!health_is_failing(timed_flush->engine, TIER_COLD, &timed_flush->outage))
		timed_flush->reached_ns = clock_steady_ns();
	return clock_steady_ns() - timed_flush->reached_ns <= timed_flush->engine->config->cold.outage_ns;
}

static int consistency_flush(struct engine *engine, const char *key, struct error *err)
{
	struct timed_flush timed_flush = {{.report = timed_flush_go_on}, engine, clock_steady_ns()};
	int r = writeback_flush(engine, key, &timed_flush.progress, err);
	if (r == -ECANCELED && !engine->stopping)
		return error_set(err, -EIO, "%s is not in the cold tier yet, and stays queued: %s", key,
				 timed_flush.outage.text);
	return r == 0 || r == -ECANCELED || r == -ENOSPC || r == -EDQUOT ? r : -EIO;
}

/* Whether a job is still writing it. The kernel tells of a close a moment after close() has returned. */
static bool consistency_is_written(struct engine *engine, const char *key)
{
	struct inode inode;
	if (names_resolve(engine->index, key, &inode) < 0)
		return false;
	AUTO_FILE struct file *file = file_find(engine, inode.ino);
	while (file && file->writers && file->open && clock_steady_ns() - file->closing_ns < RELEASE_GRACE_NS)
		g_usleep(RELEASE_POLL_US);
	return file && file->writers && file->open;
}

struct closed_search {
	struct engine *engine;
	GPtrArray *keys;
};

static bool consistency_note_closed(void *arg, const char *key, const struct queued *queued)
{
	struct closed_search *search = arg;
	if (!queued->attempts && !key_is_directory(key) && consistency_of(search->engine, key))
		g_ptr_array_add(search->keys, g_strdup(key));
	return true;
}

/* A file that was published at its close stays queued until it is sealed. Until then it would pass for a
 * change of ours, and come back after another node had renamed it. */
static void consistency_finish_closed(struct engine *engine, const char *key)
{
	g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
	struct closed_search search = {engine, keys};
	struct queued queued;
	if (key_is_directory(key))
		index_scan_queued(engine->index, key, NULL, consistency_note_closed, &search);
	else if (index_get_queued(engine->index, key, &queued) == 0)
		consistency_note_closed(&search, key, &queued);
	for (unsigned i = 0; i < keys->len; i++)
		if (!consistency_is_written(engine, keys->pdata[i]))
			consistency_flush(engine, keys->pdata[i], &(struct error){""});
}

static int consistency_check_once(struct engine *engine, const char *key, struct error *err)
{
	struct cold_record seen;
	struct store_details details;
	if (key_is_directory(key) && index_get_cold_record(engine->index, key, &seen) == 0) {
		int r = health_note_cold(
			engine, engine->store->ops->stat(engine->store, key, &seen.object, &details, err),
			err);
		if (r != -ENOENT)
			return r;
	}
	consistency_finish_closed(engine, key);
	return refresh_key(engine, key, err);
}

static int consistency_check_key(struct engine *engine, const char *key, int64_t since_ns, struct error *err)
{
	enum shared_scope scope = consistency_of(engine, key);
	if (!scope || strlen(key) >= KEY_BYTES)
		return 0;
	int r;
	struct cold_wait wait = {since_ns};
	do
		r = consistency_check_once(engine, key, err);
	while (scope == SHARED_HERE && health_retry_cold(engine, &r, &wait, err));
	return r >= 0 || scope == SHARED_BELOW ? 0 : r == -ECANCELED || r == -EACCES ? r : -EIO;
}

static int consistency_check_work(struct engine *engine, const struct work *work, struct error *err)
{
	struct inode inode;
	g_autofree char *directory = key_twin(work->name);
	bool was_file = names_resolve(engine->index, work->name, &inode) == 0;
	const char *first = was_file ? work->name : directory, *second = was_file ? directory : work->name;
	TRY(consistency_check_key(engine, first, work->since_ns, err));
	if (names_resolve(engine->index, first, &inode) == 0)
		return 0;
	return consistency_check_key(engine, second, work->since_ns, err);
}

static int consistency_list_work(struct engine *engine, const struct work *work, struct error *err)
{
	GQueue below = G_QUEUE_INIT;
	consistency_finish_closed(engine, work->name);
	int r = refresh_directory(engine, work->name, &below,
				  &(struct progress){.report = progress_unwatched}, err);
	g_queue_clear_full(&below, g_free);
	return r;
}

static int consistency_list_tree_work(struct engine *engine, const struct work *work, struct error *err)
{
	consistency_finish_closed(engine, work->name);
	int r = refresh_run(engine, work->name, &(struct progress){.report = progress_unwatched}, err);
	return r == 0 || r == -ECANCELED ? r : -EIO;
}

static int consistency_publish_work(struct engine *engine, const struct work *work, struct error *err)
{
	return consistency_flush(engine, work->name, err);
}

static int consistency_await(struct engine *engine, enum shared_scope scope, work_fn *run, const char *key,
			     struct waiter *waiter, enum wait_reason step)
{
	static atomic_uint_fast64_t last_id;
	if (!scope || waiter->waited & step ||
	    (scope == SHARED_BELOW && health_is_failing(engine, TIER_COLD, NULL)))
		return 0;
	/* Long uploads must leave threads for lookups. */
	enum urgency urgency = run == consistency_publish_work ? URGENCY_PREFETCH : URGENCY_DEMAND;
	return work_await(engine, &(struct work){run, ++last_id, key, engine->consistency_pool, urgency},
			  waiter, step);
}

int consistency_check(struct engine *engine, const char *key, struct waiter *waiter)
{
	struct inode inode;
	bool is_file = names_resolve(engine->index, key, &inode) == 0;
	return consistency_await(engine,
				 is_file ? consistency_of(engine, key) : consistency_of_name(engine, key),
				 consistency_check_work, key, waiter, WAIT_CHECK);
}

int consistency_relist(struct engine *engine, const char *key, bool deep, struct waiter *waiter,
		       enum wait_reason step)
{
	return consistency_await(engine, consistency_of(engine, key),
				 deep ? consistency_list_tree_work : consistency_list_work, key, waiter,
				 step);
}

int consistency_publish(struct engine *engine, const char *key, struct waiter *waiter, enum wait_reason step)
{
	return consistency_await(engine, consistency_of(engine, key), consistency_publish_work, key, waiter,
				 step);
}

int consistency_check_rules(struct engine *engine, const struct config *config, struct error *err)
{
	for (unsigned i = 0; i < config->rule_count && !engine->handover->hears_closes; i++)
		if (config->rules[i]->settings.consistency == CONSISTENCY_SHARED)
			return error_set(
				err, -EINVAL,
				"rule %s cannot take effect on this mount, whose kernel no longer reports "
				"closes, as before Linux 5.16; put the rule in the config file, and mount "
				"again",
				config->rules[i]->name);
	return 0;
}

/* Adds to `pending` the directories in which the kernel may keep more. */
static int consistency_expire_page(struct engine *engine, uint64_t ino, const char *key, const GArray *page,
				   GArray *pending, struct error *err)
{
	TRANSACTION(engine->index);
	for (unsigned i = 0; i < page->len; i++) {
		const struct entry *entry = &g_array_index(page, struct entry, i);
		g_autofree char *below = key_child(key, entry->name, S_ISDIR(entry->type));
		if (!consistency_of(engine, below))
			continue;
		stale_mark(engine, ino, entry->name);
		if (S_ISDIR(entry->type) && freshness_is_in_kernel(engine->freshness, entry->ino))
			g_array_append_val(pending, entry->ino);
	}
	return index_commit(engine->index, err);
}

int consistency_expire_names(struct engine *engine, struct error *err)
{
	g_autoptr(GArray) pending = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	uint64_t ino = ROOT_INO;
	if (consistency_of(engine, ""))
		g_array_append_val(pending, ino);
	while (pending->len) {
		ino = g_array_index(pending, uint64_t, pending->len - 1);
		g_array_set_size(pending, pending->len - 1);
		g_autofree char *key = NULL;
		g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
		if (names_key_of(engine->index, ino, &key) < 0)
			continue;
		while (names_next_page(engine->index, ino, page, PAGE_ENTRIES) == 0 && page->len)
			TRY(consistency_expire_page(engine, ino, key, page, pending, err));
	}
	return 0;
}
