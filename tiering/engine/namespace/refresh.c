#include "refresh.h"

#include "base/clock.h"
#include "base/key.h"
#include "engine/core/health.h"
#include "engine/state/change_watch.h"
#include "engine/state/claim.h"
#include "engine/state/freshness.h"
#include "engine/state/names.h"
#include "engine/state/rights.h"
#include "external.h"
#include "external_check.h"
#include "follow.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "listing.h"
#include "restamp.h"
#include "scan.h"

#include <xxhash.h>

#define COLD_PAGE 256
/* A listing is believed once so many of its new directories have proved real, and none has not. */
#define PROOFS_ENOUGH 8

/* One directory's listing. */
struct refresh {
	struct engine *engine;
	uint64_t ino;
	const char *key;
	GHashTable *changed; /* Keys in it that have changed, or below which something has, since it began. */
	GArray *found; /* Hashes of the keys listed, which is all that a huge directory costs in memory. */
	GArray *orphans;
	bool again; /* A file has taken a directory's name, and gets it once that is found gone. */
	struct progress *progress;
	struct error *err;
	unsigned real_prefixes, empty_prefixes;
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
	if (outcome != OUTCOME_NONE)
		freshness_note_changed(refresh->engine->freshness, refresh->ino, clock_steady_ns());
	refresh->progress->added += outcome == OUTCOME_ADDED;
	refresh->progress->changed += outcome == OUTCOME_CHANGED;
	refresh->progress->removed += outcome == OUTCOME_REMOVED;
}

/* Keeps the inode of a file that is the same after all, or has only grown. */
static int refresh_restamp(struct refresh *refresh, const struct store_entry *found)
{
	struct queued queued;
	g_autofree char *key = key_child(refresh->key, found->name, false);
	if (S_ISDIR(found->object.attributes.mode) || strlen(key) >= KEY_BYTES ||
	    index_get_queued(refresh->engine->index, key, &queued) != -ENOENT)
		return 0;
	if (follow_if_grown(refresh->engine, key, &found->object)) {
		freshness_note_changed(refresh->engine->freshness, refresh->ino, clock_steady_ns());
		refresh->progress->changed++;
		return 0;
	}
	return restamp_if_same(refresh->engine, key, &found->object, refresh->err);
}

static int refresh_take_in(struct refresh *refresh, const GPtrArray *news)
{
	struct engine *engine = refresh->engine;
	for (unsigned i = 0; i < news->len; i++)
		TRY(refresh_restamp(refresh, news->pdata[i]));
	{
		TRANSACTION(engine->index);
		for (unsigned i = 0; i < news->len; i++) {
			const struct store_entry *found = news->pdata[i];
			g_autofree char *key =
				key_child(refresh->key, found->name, S_ISDIR(found->object.attributes.mode));
			refresh_apply(refresh, key, found);
		}
		TRY(index_commit(engine->index, refresh->err));
	}
	external_reap(engine, refresh->orphans);
	return 0;
}

/* MinIO and SeaweedFS can go on listing a prefix whose objects are deleted, which would bring a removed
 * directory back. */
static bool refresh_is_empty_prefix(struct refresh *refresh, const char *key, const struct object *listed)
{
	struct store *store = refresh->engine->store;
	struct cold_record seen;
	struct object object;
	struct store_details details;
	if (!store->remote || !key_is_directory(key) || listed->version[0] ||
	    (refresh->real_prefixes >= PROOFS_ENOUGH && !refresh->empty_prefixes) ||
	    index_get_cold_record(refresh->engine->index, key, &seen) == 0)
		return false;
	bool empty = store->ops->stat(store, key, &object, &details, &(struct error){""}) == -ENOENT;
	++*(empty ? &refresh->empty_prefixes : &refresh->real_prefixes);
	return empty;
}

/* Most entries are as they were, and are passed over without holding up any change to the index. */
static int refresh_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct refresh *refresh = arg;
	g_autoptr(GPtrArray) news = g_ptr_array_new();
	for (const struct store_entry *found = entries; found < entries + count; found++) {
		g_autofree char *key =
			key_child(refresh->key, found->name, S_ISDIR(found->object.attributes.mode));
		uint64_t hash = XXH3_64bits(key, strlen(key));
		g_array_append_val(refresh->found, hash);
		if (strlen(key) < KEY_BYTES && external_differs(refresh->engine, key, &found->object) &&
		    !refresh_is_empty_prefix(refresh, key, &found->object))
			g_ptr_array_add(news, (void *)found);
	}
	TRY(news->len ? refresh_take_in(refresh, news) : 0);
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
	freshness_note_changed(engine->freshness, refresh->ino, clock_steady_ns());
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

/* Returns 1 if it has to be listed once more. */
static int refresh_once(struct engine *engine, uint64_t ino, const char *key, GQueue *pending,
			struct progress *progress, struct error *err)
{
	g_autoptr(GHashTable) changed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autoptr(GArray) orphans = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct refresh refresh = {engine, ino, key, changed, found, orphans, false, progress, err};
	struct change_watch watch = {CHANGE_COLD, key, refresh_note_change, &refresh};
	refresh_watch(engine, &watch, true);
	int r = listing_take_in(engine, key, clock_steady_ns(), refresh_page, &refresh, err);
	if (r == 0)
		r = refresh_sweep(&refresh, pending);
	refresh_watch(engine, &watch, false);
	return r < 0 ? r : refresh.again;
}

bool refresh_is_possible(struct engine *engine, const struct inode *directory)
{
	struct cold_record seen;
	g_autofree char *key = NULL;
	return (!directory->unlisted || directory->entries) &&
	       names_key(engine->index, directory, &key) == 0 &&
	       (!key[0] || index_get_cold_record(engine->index, key, &seen) == 0);
}

int refresh_directory(struct engine *engine, const char *key, GQueue *pending, struct progress *progress,
		      struct error *err)
{
	struct inode directory;
	int64_t began_ns = clock_steady_ns();
	if (names_resolve(engine->index, key, &directory) < 0 ||
	    !rights_may_read(progress->user, &directory.attributes))
		return 0;
	if (refresh_is_possible(engine, &directory)) {
		TRY(listing_ensure_above(engine, key, err));
		int r = refresh_once(engine, directory.ino, key, pending, progress, err);
		if (r > 0) {
			GQueue again = G_QUEUE_INIT;
			r = refresh_once(engine, directory.ino, key, &again, progress, err);
			g_queue_clear_full(&again, g_free);
		}
		TRY(r);
	}
	if (index_get_inode(engine->index, directory.ino, &directory) == 0)
		freshness_note_listed(engine->freshness, directory.ino, directory.entries, began_ns);
	return 0;
}

bool refresh_is_unmade(struct engine *engine, const char *key)
{
	struct queued queued;
	struct cold_record seen;
	struct inode directory;
	return key_is_directory(key) && index_get_queued(engine->index, key, &queued) == 0 && !queued.tree &&
	       index_get_cold_record(engine->index, key, &seen) == -ENOENT &&
	       names_resolve(engine->index, key, &directory) == 0 && !directory.unlisted;
}

struct unmade_scan {
	const char *key;
	GQueue directories;
};

static bool refresh_note_subdirectory(void *arg, const char *key, const struct queued *queued)
{
	struct unmade_scan *scan = arg;
	const char *slash = strchr(key + strlen(scan->key), '/');
	if (slash && !slash[1])
		g_queue_push_tail(&scan->directories, g_strdup(key));
	return true;
}

int refresh_leaving(struct engine *engine, const char *key, GQueue *pending, struct progress *progress,
		    struct error *err)
{
	struct cold_record seen;
	/* What is under this key may belong to a directory that was renamed away before it had been listed.
	 */
	TRY(refresh_is_unmade(engine, key) ? listing_ensure_above(engine, key, err) : 0);
	if (refresh_is_unmade(engine, key))
		TRY(external_check_in_turn(engine, key, err));
	if (index_get_cold_record(engine->index, key, &seen) < 0)
		return 0;
	TRY(refresh_directory(engine, key, pending, progress, err));
	struct unmade_scan scan = {key, G_QUEUE_INIT};
	int r = index_scan_queued(engine->index, key, NULL, refresh_note_subdirectory, &scan);
	for (char *below; (below = g_queue_pop_head(&scan.directories));) {
		if (refresh_is_unmade(engine, below))
			g_queue_push_tail(pending, below);
		else
			g_free(below);
	}
	return r;
}

int refresh_key(struct engine *engine, const char *key, struct error *err)
{
	struct queued queued;
	struct inode directory;
	g_autofree char *parent = key_parent(key);
	/* While this node has a change of its own there, that stands. Write-back finds any conflict. */
	if (strlen(key) >= KEY_BYTES || g_str_has_prefix(key, STORE_PRIVATE) ||
	    engine->store->ops->accepts(engine->store, key) < 0 ||
	    index_get_queued(engine->index, key, &queued) != -ENOENT ||
	    names_resolve(engine->index, parent, &directory) < 0)
		return 0;
	/* The object may belong to a directory that was renamed away before it had been listed. */
	uint64_t unlisted;
	if (index_get_unlisted(engine->index, parent, &unlisted) == 0 && unlisted != directory.ino)
		return 0;
	return external_check_in_turn(engine, key, err);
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
