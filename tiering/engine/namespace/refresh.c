#include "refresh.h"

#include "base/clock.h"
#include "base/key.h"
#include "engine/core/health.h"
#include "engine/state/change_watch.h"
#include "engine/state/claim.h"
#include "engine/state/names.h"
#include "engine/state/rights.h"
#include "external.h"
#include "external_check.h"
#include "index/pending.h"
#include "listing.h"
#include "restamp.h"
#include "scan.h"

#include <xxhash.h>

#define COLD_PAGE 256

/* One directory's listing. */
struct refresh {
	struct engine *engine;
	const char *key;
	GHashTable *changed; /* Keys in it that have changed, or below which something has, since it began. */
	GArray *found; /* Hashes of the keys listed, which is all that a huge directory costs in memory. */
	GArray *orphans;
	bool again; /* A file has taken a directory's name, and gets it once that is found gone. */
	struct progress *progress;
	struct error *err;
};

static void refresh_note_change(void *arg, const char *key)
{
	struct refresh *refresh = arg;
	const char *slash = strchr(key + strlen(refresh->key), '/');
	g_hash_table_add(refresh->changed, slash ? g_strndup(key, (size_t)(slash - key) + 1) : g_strdup(key));
}

static bool refresh_note_queued(void *any, const char *key, const struct queued *queued)
{
	*(bool *)any = true;
	return false;
}

/* Whether write-back, and not this listing, has the last word on `key`. Needs a transaction. */
static bool refresh_skips(struct refresh *refresh, const char *key)
{
	struct queued queued;
	return g_hash_table_contains(refresh->changed, key) || claim_is_in_tree(refresh->engine, key) ||
	       index_get_queued(refresh->engine->index, key, &queued) != -ENOENT;
}

static void refresh_apply(struct refresh *refresh, const char *key, const struct store_entry *found)
{
	/* MinIO lists a file that is being put or removed as a directory. */
	g_autofree char *twin = found && key_is_directory(key) ? key_twin(key) : NULL;
	if (refresh_skips(refresh, key) || (twin && refresh_skips(refresh, twin)))
		return;
	enum outcome outcome = external_apply(refresh->engine, key, found, refresh->orphans);
	g_hash_table_remove(refresh->changed, key);
	refresh->progress->added += outcome == OUTCOME_ADDED;
	refresh->progress->changed += outcome == OUTCOME_CHANGED;
	refresh->progress->removed += outcome == OUTCOME_REMOVED;
}

static int refresh_restamp(struct refresh *refresh, const struct store_entry *found)
{
	struct queued queued;
	g_autofree char *key = key_child(refresh->key, found->name, false);
	if (S_ISDIR(found->object.attributes.mode) || strlen(key) >= KEY_BYTES ||
	    index_get_queued(refresh->engine->index, key, &queued) != -ENOENT)
		return 0;
	return restamp_if_same(refresh->engine, key, &found->object, refresh->err);
}

static int refresh_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct refresh *refresh = arg;
	struct index *index = refresh->engine->index;
	for (size_t i = 0; i < count && !refresh->engine->store->remote; i++)
		TRY(refresh_restamp(refresh, &entries[i]));
	{
		TRANSACTION(index);
		for (const struct store_entry *found = entries; found < entries + count; found++) {
			g_autofree char *key =
				key_child(refresh->key, found->name, S_ISDIR(found->object.attributes.mode));
			uint64_t hash = XXH3_64bits(key, strlen(key));
			g_array_append_val(refresh->found, hash);
			if (strlen(key) < KEY_BYTES - 1)
				refresh_apply(refresh, key, found);
		}
		TRY(index_commit(index, refresh->err));
	}
	external_reap(refresh->engine, refresh->orphans);
	refresh->progress->total_files = refresh->progress->files += count;
	return refresh->engine->stopping || !refresh->progress->report(refresh->progress) ? -ECANCELED : 0;
}

static int refresh_compare(const void *a, const void *b)
{
	return *(const uint64_t *)a < *(const uint64_t *)b ? -1 : *(const uint64_t *)a > *(const uint64_t *)b;
}

static bool refresh_found(struct refresh *refresh, const char *key)
{
	uint64_t hash = XXH3_64bits(key, strlen(key));
	return g_array_binary_search(refresh->found, &hash, refresh_compare, NULL);
}

static int refresh_remove(struct refresh *refresh, const char *key)
{
	struct engine *engine = refresh->engine;
	bool gone_tree;
	{
		TRANSACTION(engine->index);
		gone_tree = key_is_directory(key) && !refresh_skips(refresh, key);
		if (!key_is_directory(key))
			refresh_apply(refresh, key, NULL);
		TRY(index_commit(engine->index, refresh->err));
	}
	external_reap(engine, refresh->orphans);

	/* With work queued below it, write-back finds out for itself. */
	bool busy = false;
	if (!gone_tree || index_scan_queued(engine->index, key, NULL, refresh_note_queued, &busy) < 0 || busy)
		return 0;
	g_autofree char *twin = key_twin(key);
	refresh->again |= refresh_found(refresh, twin);
	uint64_t removed = 0;
	int r = external_remove_tree(engine, key, &removed, refresh->err);
	refresh->progress->removed +=
		refresh->progress->user ? MIN(removed, 1) : removed; /* Some may be private. */
	return r;
}

/* Removes what the listing lacked, and adds the directories that remain to `pending`. */
static int refresh_sweep(struct refresh *refresh, GQueue *pending)
{
	g_array_sort(refresh->found, refresh_compare);
	if (!refresh->engine->store->remote)
		TRY(health_check_cold(refresh->engine, refresh->err));
	g_autoptr(GPtrArray) page = g_ptr_array_new_with_free_func(g_free);
	do {
		TRY(names_next_cold_keys(refresh->engine->index, refresh->key, page, COLD_PAGE));
		for (unsigned i = 0; i < page->len; i++) {
			const char *key = page->pdata[i];
			if (!refresh_found(refresh, key))
				TRY(refresh_remove(refresh, key));
			if (key_is_directory(key))
				g_queue_push_tail(pending, g_strdup(key));
		}
	} while (page->len);
	return 0;
}

static void refresh_watch(struct engine *engine, struct change_watch *watch, bool add)
{
	TRANSACTION(engine->index);
	(add ? change_watch_add : change_watch_remove)(engine, watch);
}

int refresh_directory(struct engine *engine, const char *key, GQueue *pending, struct progress *progress,
		      struct error *err)
{
	struct inode directory;
	struct cold_record seen;
	/* One that has yet to be listed, or to be put, has nothing to compare. */
	if (names_resolve(engine->index, key, &directory) < 0 ||
	    (key[0] && index_get_cold_record(engine->index, key, &seen) < 0))
		return 0;
	if ((directory.unlisted && !directory.entries) ||
	    !rights_may_read(progress->user, &directory.attributes))
		return 0;
	TRY(listing_ensure_above(engine, key, err));

	g_autoptr(GHashTable) changed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autoptr(GArray) orphans = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct refresh refresh = {engine, key, changed, found, orphans, false, progress, err};
	struct change_watch watch = {CHANGE_COLD, key, refresh_note_change, &refresh};
	refresh_watch(engine, &watch, true);
	int r = listing_read(engine, key, clock_steady_ns(), refresh_page, &refresh, err);
	if (r == 0)
		r = refresh_sweep(&refresh, pending);
	refresh_watch(engine, &watch, false);
	if (refresh.again)
		g_queue_push_tail(pending, g_strdup(key));
	return r;
}

int refresh_run(struct engine *engine, const char *key, struct progress *progress, struct error *err)
{
	TRY(health_check_cold(engine, err));
	GQueue pending = G_QUEUE_INIT;
	struct queued queued;
	int r = listing_ensure_above(engine, key, err);
	/* Its parent's listing would show whether it is itself changed or gone; one question is cheaper. */
	if (r == 0 && key[0] && index_get_queued(engine->index, key, &queued) == -ENOENT)
		progress->changed += external_check_when_free(engine, key);
	if (key_is_directory(key))
		g_queue_push_tail(&pending, g_strdup(key));
	while (r == 0 && pending.length) {
		g_autofree char *next = g_queue_pop_tail(&pending);
		r = refresh_directory(engine, next, &pending, progress, err);
	}
	g_queue_clear_full(&pending, g_free);
	scan_start(engine);
	return r;
}
