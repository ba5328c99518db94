#include "reconcile.h"

#include "base/clock.h"
#include "base/crash.h"
#include "base/key.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/namespace/external_check.h"
#include "engine/namespace/listing.h"
#include "engine/state/claim.h"
#include "engine/state/cold_record.h"
#include "engine/state/content.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/queued.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"

void reconcile_dequeue(struct task *task, bool unfinished)
{
	struct index *index = task->engine->index;
	struct queued queued;
	if (index_get_queued(index, task->key, &queued) < 0)
		return;
	if (queued_finish(&queued, task->queued.seq, task->began_seq, unfinished, clock_wall_ns()))
		index_delete_queued(index, task->key);
	else
		index_put_queued(index, task->key, &queued);
}

int reconcile_prepare(struct task *task)
{
	struct engine *engine = task->engine;
	TRY(listing_ensure_above(engine, task->key, &task->err));
	task->began_seq = engine_new_id(engine);
	TRY(index_get_queued(engine->index, task->key, &task->queued));
	/* An earlier try may have changed the key without living to say so. */
	if (!key_is_directory(task->key) && task->queued.tried)
		TRY(external_check(engine, task->key, &task->err));
	return 0;
}

int reconcile_commit_to(struct task **tasks, size_t count, struct error *err)
{
	struct index *index = tasks[0]->engine->index;
	{
		TRANSACTION(index);
		for (size_t i = 0; i < count; i++) {
			struct queued queued;
			if (index_get_queued(index, tasks[i]->key, &queued) == 0 &&
			    queued_note_tried(&queued, tasks[i]->link))
				index_put_queued(index, tasks[i]->key, &queued);
		}
		TRY(index_commit(index, err));
	}
	TRY(index_sync_all(index, err));
	for (size_t i = 0; i < count; i++)
		tasks[i]->committed = true;
	return 0;
}

/* Sets *ret_needed if the content's bytes have to be copied aside. */
static int reconcile_release_key(struct task *task, uint64_t id, bool may_wait, struct content *content,
				 bool *ret_needed)
{
	struct engine *engine = task->engine;
	TRANSACTION(engine->index);
	struct inode inode;
	g_autoptr(GPtrArray) keys = NULL;
	if (index_get_content(engine->index, id, content) < 0 || strcmp(content->cold_key, task->key) != 0 ||
	    index_get_inode(engine->index, content->ino, &inode) < 0)
		return index_commit(engine->index, &task->err);
	TRY(names_keys(engine->index, &inode, &keys));
	if (cold_record_find_other_name(engine, content, keys))
		return index_commit(engine->index, &task->err);

	if (may_wait && keys->len) {
		queue_force(engine, keys->pdata[0], false); /* A rename's source waits for its destination. */
		TRY(index_commit(engine->index, &task->err));
		return DEFERRED;
	}
	/* Even an earlier generation is all that the cold tier has of the file: `mv log log.1; touch log`. */
	if ((*ret_needed = keys->len || content_needs_cold_bytes(content)))
		return 0;
	content_lose_cold(content);
	index_put_content(engine->index, content);
	return index_commit(engine->index, &task->err);
}

int reconcile_preserve_source(struct task *task, const struct cold_record *seen, uint64_t wanted_content,
			      bool may_wait)
{
	struct engine *engine = task->engine;
	struct content content;
	if (!S_ISREG(seen->object.attributes.mode) || seen->id == wanted_content)
		return 0;
	bool needed = false;
	int r = reconcile_release_key(task, seen->id, may_wait, &content, &needed);
	if (!needed)
		return r;

	/* A name of its own each time: an earlier one may still be on its way out. */
	g_autofree char *held =
		g_strdup_printf(HELD_PREFIX "%s-%" PRIx64, engine->node, engine_new_id(engine));
	struct write_id write_id = cold_record_write_id(engine, held, seen->id, seen->generation);
	struct store_former former = {task->key, &seen->object, .merge = true};
	struct store_change change = {held, seen->object.attributes, write_id.text, .former = &former};
	struct task holding = {.engine = engine, .key = held};
	claim_try(engine, held);
	{
		TRANSACTION(engine->index); /* If this task dies, reconciling `held` finds what it left. */
		queue_key(engine, held);
		r = index_commit(engine->index, &holding.err);
	}
	struct cold_record copy = *seen;
	if (r == 0)
		r = cold_record_expect_link(engine, task->key, &holding.err);
	if (r == 0)
		r = reconcile_commit_to(&(struct task *){&holding}, 1, &holding.err);
	if (r == 0)
		r = engine->store->ops->copy(engine->store, &change, task->key, &seen->object, true,
					     &copy.object, &holding.err);
	CRASH_POINT("hold.copied");
	if (former.changed) { /* The copy to its new name will find that again, and tell the inode. */
		copy.object.attributes = seen->object.attributes;
		copy.object.guessed = seen->object.guessed;
	}
	if (health_note_cold(engine, r, &holding.err) == 0) {
		TRANSACTION(engine->index);
		if (index_get_content(engine->index, seen->id, &content) == 0 &&
		    !strcmp(content.cold_key, task->key))
			cold_record_link(engine, &content, held, &copy);
		index_put_cold_record(engine->index, held, &copy);
		r = index_commit(engine->index, &holding.err);
	}
	claim_release(engine, held);
	task->err = holding.err;
	/* Credentials may not reach HELD_PREFIX. Once the file is under its new name, they need not. */
	if ((r == -EACCES || r == -EROFS) && !may_wait &&
	    reconcile_release_key(task, seen->id, true, &content, &needed) == DEFERRED &&
	    !task->queued.forced)
		return DEFERRED;
	return r;
}
