#include "tree_rename.h"

#include "base/clock.h"
#include "base/crash.h"
#include "base/key.h"
#include "base/log.h"
#include "base/pool.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/namespace/listing.h"
#include "engine/state/claim.h"
#include "engine/state/moved_trees.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/shared_scope.h"
#include "engine/versions/catalog.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "index/saved.h"
#include "tree_rekey.h"

/* For each rename under way: its step, its source and its destination. */
#define SAVED_INTENTS "tree-renames"
#define INTENT_TEXTS 3
#define STEP_BEGUN "begun"
#define STEP_MOVED "moved"

#define RETRY_US (250 * 1000)
/* For an upload in the tree to end, say. Meanwhile the tree holds up later removals (I12). */
#define PATIENCE_NS (60 * NS_PER_S)
#define FILE_BY_FILE (-EOPNOTSUPP)

/* It owns the claims on both trees. */
struct intent {
	struct engine *engine;
	char *from, *to;
	bool moved;
};

static struct intent *intent_new(struct engine *engine, const char *from, const char *to, bool moved)
{
	struct intent *intent = g_new(struct intent, 1);
	*intent = (struct intent){engine, g_strdup(from), g_strdup(to), moved};
	claim_tree(engine, from);
	claim_tree(engine, to);
	return intent;
}

/* One that is unfinished keeps its claims, as the engine is stopping. */
static void intent_free(struct intent *intent, bool finished)
{
	if (finished) {
		claim_release_tree(intent->engine, intent->from);
		claim_release_tree(intent->engine, intent->to);
	}
	g_free(intent->from);
	g_free(intent->to);
	g_free(intent);
}

/* A `step` of NULL deletes it. */
static int intent_save(const struct intent *intent, const char *step, struct error *err)
{
	struct index *index = intent->engine->index;
	g_auto(GStrv) saved = NULL;
	g_autoptr(GPtrArray) texts = g_ptr_array_new();
	TRANSACTION(index);
	unsigned count = index_get_saved(index, SAVED_INTENTS, &saved) < 0 ? 0 : g_strv_length(saved);
	for (unsigned i = 0; i < count - count % INTENT_TEXTS; i++)
		if (!g_str_equal(saved[i - i % INTENT_TEXTS + 1], intent->from))
			g_ptr_array_add(texts, saved[i]);
	g_ptr_array_add(texts, (char *)step);
	g_ptr_array_add(texts, intent->from);
	g_ptr_array_add(texts, intent->to);
	g_ptr_array_add(texts, NULL);
	index_put_saved(index, SAVED_INTENTS, (char **)texts->pdata);
	return index_commit(index, err);
}

/* The rename has given the cold directories at both ends its own time. */
static int intent_queue_parents(const struct intent *intent, struct error *err)
{
	struct engine *engine = intent->engine;
	const char *const keys[] = {intent->from, intent->to};
	TRANSACTION(engine->index);
	for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
		struct queued queued;
		if (index_get_queued(engine->index, keys[i], &queued) == 0)
			queue_parent_mtime(engine, keys[i], &queued);
	}
	return index_commit(engine->index, err);
}

/* Makes the index agree with the cold tier, whichever way the rename went. */
static int intent_finish(struct intent *intent, struct error *err)
{
	struct engine *engine = intent->engine;
	if (!intent->moved) {
		int moved = tree_has_moved(engine, intent->from, intent->to, err);
		if (moved <= 0)
			return moved ?: intent_save(intent, NULL, err);
		if (engine->store->ops->rename) /* The cold tier may have been relocated since. */
			TRY(engine->store->ops->rename(engine->store, intent->to, intent->to, err));
		intent->moved = true;
	}
	TRY(intent_save(intent, STEP_MOVED, err));
	TRY(tree_rekey(engine, intent->from, intent->to, err));
	CRASH_POINT("tree.rekeyed");
	TRY(intent_queue_parents(intent, err));
	return intent_save(intent, NULL, err);
}

/* Takes the intent, and tries until it is finished or the engine stops. */
static void intent_end(void *arg)
{
	struct intent *intent = arg;
	struct error err = {""};
	int r = intent_finish(intent, &err);
	if (r < 0 && !intent->engine->stopping)
		log_warning("%s and %s wait until their rename can be finished: %s", intent->from, intent->to,
			    err.text);
	while (r < 0 && !intent->engine->stopping) {
		g_usleep(RETRY_US);
		r = intent_finish(intent, &err);
	}
	intent_free(intent, r == 0);
}

/* A directory's cold record names its inode, which shows where it has gone. */
static bool rename_recall(void *arg, const char *key, const struct queued *queued)
{
	struct engine *engine = arg;
	struct cold_record seen;
	g_autofree char *now = NULL;
	if (queued->tree && index_get_cold_record(engine->index, key, &seen) == 0 && seen.id &&
	    names_key_of(engine->index, seen.id, &now) == 0 && key_is_directory(now) &&
	    !key_trees_overlap(key, now))
		moved_trees_add(engine, seen.id, key, now);
	return true;
}

int tree_rename_recover(struct engine *engine, struct pool *pool, struct error *err)
{
	g_auto(GStrv) saved = NULL;
	if (index_get_saved(engine->index, SAVED_INTENTS, &saved) < 0)
		return error_sys(err, -EIO, "cannot read the index");
	for (unsigned i = 0; i + INTENT_TEXTS <= g_strv_length(saved); i += INTENT_TEXTS) {
		struct intent *intent =
			intent_new(engine, saved[i + 1], saved[i + 2], g_str_equal(saved[i], STEP_MOVED));
		if (intent_finish(intent, &(struct error){""}) == 0)
			intent_free(intent, true);
		else
			pool_submit(pool, URGENCY_DEMAND, intent_end, intent);
	}
	index_scan_queued(engine->index, "", NULL, rename_recall, engine);
	return 0;
}

static bool rename_note_key(void *ret_key, const char *key, uint64_t ino)
{
	*(char **)ret_key = g_strdup(key);
	return false;
}

/* The first unlisted directory below `from`, or NULL. The caller frees it. */
static char *rename_find_unlisted(struct index *index, const char *from)
{
	g_autofree char *key = NULL;
	if (index_scan_unlisted(index, from, rename_note_key, &key) < 0)
		return g_strdup(from);
	return key && g_str_has_prefix(key, from) ? g_steal_pointer(&key) : NULL;
}

/* An unlisted directory is looked for under its old key. */
static int rename_list_all(struct engine *engine, const struct moved_tree *tree, struct error *err)
{
	TRY(listing_ensure_above(engine, tree->to, err));
	g_autofree char *key = g_strdup(tree->from);
	while (key) {
		g_autofree char *listed = g_steal_pointer(&key);
		TRY(engine->stopping ? -ECANCELED : listing_ensure_above(engine, listed, err));
		key = rename_find_unlisted(engine->index, tree->from);
		if (!g_strcmp0(key, listed))
			return FILE_BY_FILE;
	}
	return 0;
}

/* A version finds its bytes by key, so they would have to be kept, file by file (I2). */
static int rename_check_versions(struct engine *engine, const char *from, uint64_t *ret_changes,
				 struct error *err)
{
	TRY(catalog_sync(engine, CATALOG_VIEW_NS / 2, err));
	g_autoptr(GArray) listed = catalog_listed(engine, NULL, ret_changes);
	g_autofree struct version_header *header = g_new(struct version_header, 1);
	for (unsigned i = 0; i < listed->len; i++) {
		TRY(catalog_read_version_header(engine, &g_array_index(listed, struct listed, i), header,
						err));
		g_autofree char *key = g_strconcat(header->dataset, "/", NULL);
		if (key_trees_overlap(key, from))
			return FILE_BY_FILE;
	}
	return 0;
}

static bool rename_versions_are_unchanged(struct engine *engine, uint64_t changes)
{
	return catalog_check_unchanged(engine, changes, &(struct error){""}) == 0;
}

static bool rename_note_tried(void *ret_tried, const char *key, const struct queued *queued)
{
	return !(*(bool *)ret_tried = queued->tried);
}

/* Whether it is still to be expanded, and the index knows all that write-back has done in it. */
static bool rename_end_is_ready(struct engine *engine, const char *key)
{
	struct queued queued;
	bool tried = false;
	return index_get_queued(engine->index, key, &queued) == 0 && queued.tree &&
	       index_scan_queued(engine->index, key, NULL, rename_note_tried, &tried) == 0 && !tried &&
	       consistency_of(engine, key) == SHARED_NOWHERE;
}

static int rename_check(struct engine *engine, const struct moved_tree *tree, struct error *err)
{
	struct index *index = engine->index;
	g_autofree char *twin = key_twin(tree->to), *parent = key_parent(tree->to);
	struct cold_record seen;
	struct inode inode;
	TRANSACTION(index);
	if (index_get_cold_record(index, tree->from, &seen) < 0 || (seen.id && seen.id != tree->ino) ||
	    index_get_cold_record(index, tree->to, &seen) != -ENOENT ||
	    index_get_cold_record(index, twin, &seen) != -ENOENT || names_any_cold_key(index, tree->to) ||
	    index_totals(index).key_bytes_max + strlen(tree->to) >= KEY_BYTES + strlen(tree->from) ||
	    !rename_end_is_ready(engine, tree->from) || !rename_end_is_ready(engine, tree->to))
		return FILE_BY_FILE;
	/* One that has been removed since need not move first. */
	if (index_get_inode(index, tree->ino, &inode) < 0 || !inode.names)
		return FILE_BY_FILE;
	if (!parent[0] || index_get_cold_record(index, parent, &seen) == 0)
		return 0;

	struct queued queued;
	if (names_resolve(index, parent, &inode) < 0 || moved_trees_cover(engine, parent) ||
	    (index_get_queued(index, parent, &queued) == 0 && queued.attempts))
		return FILE_BY_FILE;
	queue_force(engine, parent, false);
	TRY(index_commit(index, err));
	return DEFERRED;
}

static int rename_begin(struct task *task, const struct moved_tree *tree, const struct intent *intent,
			struct error *err)
{
	struct engine *engine = task->engine;
	if (!claim_await_tree(engine, tree->from, task->key) ||
	    !claim_await_tree(engine, tree->to, task->key))
		return NOT_YET;
	TRY(rename_check(engine, tree, err));
	g_autofree char *unlisted = rename_find_unlisted(engine->index, tree->from);
	return unlisted ? NOT_YET : intent_save(intent, STEP_BEGUN, err);
}

/* NOT_YET or DEFERRED to be called again. After any other result, the index is in step with the cold tier. */
static int rename_follow(struct task *task, const struct moved_tree *tree)
{
	struct engine *engine = task->engine;
	struct error err = {""};
	uint64_t changes;
	if (claim_is_in_tree(engine, tree->from) || claim_is_in_tree(engine, tree->to))
		return NOT_YET;
	TRY(rename_list_all(engine, tree, &err));
	TRY(rename_check_versions(engine, tree->from, &changes, &err));

	struct intent *intent = intent_new(engine, tree->from, tree->to, false);
	int r = rename_begin(task, tree, intent, &err);
	if (r < 0) {
		intent_free(intent, true);
		return r;
	}
	r = index_sync_all(engine->index, &err); /* I8 */
	CRASH_POINT("tree.begun");
	if (r == 0 && !rename_versions_are_unchanged(engine, changes))
		r = NOT_YET;
	if (r == 0)
		r = engine->store->ops->rename(engine->store, tree->from, tree->to, &err);
	if ((r == NOT_YET || r == -EOPNOTSUPP) && intent_save(intent, NULL, &err) == 0) {
		intent_free(intent, true);
		return r;
	}
	intent->moved = r == 0;
	intent_end(intent);
	return engine->stopping ? NOT_YET : 0;
}

int tree_rename_settle(struct task *task)
{
	struct engine *engine = task->engine;
	struct moved_tree *tree;
	int r;
	while ((r = moved_trees_take(engine, task->key, &tree)) == 0) {
		r = rename_follow(task, tree);
		tree->tried_ns = tree->tried_ns ?: clock_steady_ns();
		bool again =
			(r == NOT_YET || r == DEFERRED) && clock_steady_ns() - tree->tried_ns < PATIENCE_NS;
		moved_trees_give_back(engine, tree, !again);
		if (again)
			return r;
	}
	return r == -ENOENT && !engine->stopping && !claim_is_in_tree(engine, task->key) ? 0 : NOT_YET;
}
