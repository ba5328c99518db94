#include "removal.h"

#include "base/crash.h"
#include "base/key.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/namespace/certainty.h"
#include "engine/namespace/external.h"
#include "engine/namespace/external_check.h"
#include "engine/namespace/restamp.h"
#include "engine/state/change_watch.h"
#include "engine/state/cold_record.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/queue_status.h"
#include "engine/state/queued.h"
#include "engine/state/shared_scope.h"
#include "engine/versions/kept.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"

static int removal_finish(struct task *task)
{
	TRANSACTION(task->engine->index);
	reconcile_dequeue(task, false);
	return index_commit(task->engine->index, &task->err);
}

static bool removal_note_tried(void *ret_key, const char *key, const struct queued *queued)
{
	if (queued->tried)
		*(char **)ret_key = g_strdup(key);
	return !queued->tried;
}

/* What a worker made just before it died is in the directory, though it has not been seen. */
static int removal_await_unrecorded(struct task *task)
{
	g_autofree char *key = NULL;
	TRY(index_scan_queued(task->engine->index, task->key, task->key, removal_note_tried, &key));
	if (key && task->queued.forced) {
		queue_force(task->engine, key, false);
		TRY(index_commit(task->engine->index, &task->err));
	}
	return key ? DEFERRED : 0;
}

/* Such a directory bears no mark of ours; but only an empty one can be removed (I7). */
static int removal_find_unrecorded(struct task *task, struct cold_record *ret)
{
	struct store *store = task->engine->store;
	struct store_details details;
	*ret = (struct cold_record){0};
	return health_note_cold(task->engine,
				store->ops->stat(store, task->key, &ret->object, &details, &task->err),
				&task->err);
}

/* Makes sure that what is left in a directory is on its way out. DEFERRED while anything is. */
static int removal_await_children(struct task *task)
{
	struct engine *engine = task->engine;
	g_autoptr(GPtrArray) first = g_ptr_array_new_with_free_func(g_free);
	TRANSACTION(engine->index);
	TRY(names_next_cold_keys(engine->index, task->key, first, 1));
	if (!first->len)
		return removal_await_unrecorded(task);
	struct queued child, queued;
	if ((index_get_queued(engine->index, first->pdata[0], &child) < 0 ||
	     (task->queued.forced && !child.forced)) &&
	    index_get_queued(engine->index, task->key, &queued) == 0) {
		queued_mark_tree(&queued);
		index_put_queued(engine->index, task->key, &queued);
		TRY(index_commit(engine->index, &task->err));
		queue_wake(engine, 0);
	}
	return DEFERRED;
}

/* Finds what the key holds. -ENOENT if there is nothing there to remove. */
static int removal_find(struct task *task, struct cold_record *ret)
{
	struct index *index = task->engine->index;
	struct content content;
	int r = index_get_cold_record(index, task->key, ret);
	if (r == -ENOENT && task->queued.tried && key_is_directory(task->key))
		return removal_find_unrecorded(task, ret);
	if (r == 0 && g_str_has_prefix(task->key, HELD_PREFIX)) {
		r = index_get_content(index, ret->id, &content);
		if (r != -EIO)
			return r == 0 && strcmp(content.cold_key, task->key) == 0 ? -ENOENT : 0;
	}
	return r == -EIO ? error_sys(&task->err, r, "cannot read the index") : r;
}

/* Sets *ret_ready if the key is to be removed now. */
static int removal_prepare(struct task *task, struct cold_record *seen, struct kept_check *kept,
			   bool *ret_ready)
{
	struct inode inode;
	uint64_t cleared_seq = task->queued.seq;
	int r = reconcile_prepare(task);
	if (r < 0)
		return r == -ENOENT ? 0 : r;
	/* A later change has not been weighed against the uploads before it. */
	if (task->queued.seq != cleared_seq ||
	    names_resolve(task->engine->index, task->key, &inode) != -ENOENT)
		return 0;
	if ((r = removal_find(task, seen)) < 0)
		return r == -ENOENT ? removal_finish(task) : r;

	/* Every removal passes all three (I2, I7). */
	if (key_is_directory(task->key))
		TRY(removal_await_children(task));
	TRY(reconcile_preserve_source(task, seen, 0, !task->queued.forced));
	TRY(kept_secure(task->engine, task->key, &seen->object, kept, &task->err));
	*ret_ready = true;
	return 0;
}

static int removal_record(struct task *task, int result)
{
	struct engine *engine = task->engine;
	if (result == -ESTALE) /* I7 */
		return external_check(engine, task->key, &task->err) > 0 ? OUTDATED : -ESTALE;
	if (result < 0 && result != -ENOTEMPTY)
		return result;
	restamp_after_unlink(engine, task->key);

	TRANSACTION(engine->index);
	struct cold_record seen, parent_seen;
	bool was_seen = index_get_cold_record(engine->index, task->key, &seen) == 0;
	index_delete_cold_record(engine->index, task->key);
	change_watch_note(engine, CHANGE_COLD, task->key);
	reconcile_dequeue(task, false);
	TRY(index_commit(engine->index, &task->err));

	g_autofree char *parent = key_parent(task->key);
	if (result == -ENOTEMPTY && was_seen) /* Someone else has put something in it, so it comes back. */
		external_restore(engine, task->key, &seen.object);
	else if (index_get_cold_record(engine->index, parent, &parent_seen) == 0 &&
		 !parent_seen.object.version[0] && !names_any_cold_key(engine->index, parent))
		queue_inherit(engine, parent, &task->queued); /* It has to exist on its own now. */
	else if (result == 0)
		queue_parent_mtime(engine, task->key, &task->queued);
	return index_commit(engine->index, &task->err);
}

static bool removal_has_moved(const struct task *task, const struct cold_record *seen)
{
	g_autofree char *key = NULL;
	return task->engine->store->remote && key_is_directory(task->key) && seen->id &&
	       names_key_of(task->engine->index, seen->id, &key) == 0 && key_is_directory(key);
}

/* What others changed under a renamed directory's old key follows it (I10). */
static int removal_pass_on(struct task *task, const struct store_removal *removal)
{
	struct engine *engine = task->engine;
	struct cold_record seen, own;
	struct inode inode;
	g_autofree char *key = NULL;
	TRANSACTION(engine->index);
	if (index_get_cold_record(engine->index, task->key, &seen) < 0)
		return OUTDATED;
	if (!cold_record_recognise(engine, task->key, removal->write_id, &own) &&
	    index_get_inode(engine->index, seen.id, &inode) == 0 &&
	    names_key(engine->index, &inode, &key) == 0) {
		certainty_take_over(engine, &inode, &seen.object.attributes, &removal->expected.attributes);
		queue_follow(engine, key, &task->queued);
	}
	seen.object.attributes = removal->expected.attributes;
	index_put_cold_record(engine->index, task->key, &seen);
	TRY(index_commit(engine->index, &task->err));
	return OUTDATED;
}

/* The file that another node saved again is news, although its version is the one that was seen (I7). */
static int removal_spare(struct task *task)
{
	struct engine *engine = task->engine;
	g_autoptr(GArray) orphans = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	{
		TRANSACTION(engine->index);
		external_apply(engine, task->key, NULL, orphans);
		TRY(index_commit(engine->index, &task->err));
	}
	external_reap(engine, orphans);
	TRY(external_check(engine, task->key, &task->err));
	return OUTDATED;
}

void removal_run(struct task **tasks, size_t count)
{
	struct engine *engine = tasks[0]->engine;
	g_autofree struct store_removal *removals = g_new(struct store_removal, count);
	g_autofree struct task **owners = g_new(struct task *, count);
	g_autofree struct kept_check *checks = g_new0(struct kept_check, count);
	size_t ready = 0;
	for (size_t i = 0; i < count; i++) {
		struct cold_record seen;
		bool goes = false;
		int r = engine->stopping ? -ECANCELED
					 : removal_prepare(tasks[i], &seen, &checks[ready], &goes);
		if (r == -ESTALE)
			r = removal_record(tasks[i], r);
		tasks[i]->result = r;
		if (goes) {
			removals[ready] =
				(struct store_removal){tasks[i]->key, seen.object,
						       .contended = consistency_of(engine, tasks[i]->key)};
			removals[ready].moved = removal_has_moved(tasks[i], &seen);
			/* After a try that was not recorded, the later save may be this node's own. */
			removals[ready].spares_resave =
				!tasks[i]->queued.tried && !g_str_has_prefix(tasks[i]->key, STORE_PRIVATE);
			owners[ready++] = tasks[i];
		}
	}
	if (!ready)
		return;

	struct error err = {""};
	int r = reconcile_commit_to(owners, ready, &err);
	CRASH_POINT("remove.ready");
	for (size_t i = 0; r == 0 && i < ready; i++)
		if (!kept_still_secure(engine, owners[i]->key, &checks[i]))
			r = OUTDATED;
	if (r == 0)
		engine->store->ops->remove(engine->store, removals, ready, &err);
	CRASH_POINT("remove.sent");
	for (size_t i = 0; i < ready; i++) {
		owners[i]->err = err;
		int result = health_note_cold(engine, r < 0 ? r : removals[i].result, &err);
		owners[i]->result = !removals[i].changed ? removal_record(owners[i], result)
				    : key_is_directory(owners[i]->key)
					    ? removal_pass_on(owners[i], &removals[i])
					    : removal_spare(owners[i]);
	}
}
