/* The steps that uploads and removals share. */
#include "mover/writeback/settle.h"

#include "base/crash.h"
#include "mover/health.h"
#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/namespace/outside.h"
#include "mover/writeback/queue.h"

#include <stdio.h>
#include <xxhash.h>

/* It names the node and the key, so that it means nothing on an object that someone has moved. */
struct write_id settle_write_id(struct tiers *tiers, const char *key, uint64_t id, uint64_t generation)
{
	struct write_id write_id;
	uint64_t owner = XXH3_64bits_withSeed(key, strlen(key), g_ascii_strtoull(tiers->node, NULL, 16));
	snprintf(write_id.text, sizeof(write_id.text), "%" PRIx64 "-%" PRIx64 "-%" PRIx64, owner, id,
		 generation);
	return write_id;
}

bool settle_recognise(struct tiers *tiers, const char *key, const char *write_id, struct seen *seen)
{
	g_auto(GStrv) parts = g_strsplit(write_id, "-", 3);
	if (g_strv_length(parts) != 3)
		return false;
	seen->id = g_ascii_strtoull(parts[1], NULL, 16);
	seen->generation = g_ascii_strtoull(parts[2], NULL, 16);
	return strcmp(settle_write_id(tiers, key, seen->id, seen->generation).text, write_id) == 0;
}

uint64_t settle_link_mark(const char *target)
{
	return XXH3_64bits(target, strlen(target)) | 1;
}

static void settle_point_at(struct tiers *tiers, struct content *content, const char *key,
			    const struct seen *seen)
{
	if (strcmp(content->cold_key, key) != 0)
		queue_leave_cold_key(tiers, content);
	g_strlcpy(content->cold_key, key, sizeof(content->cold_key));
	g_strlcpy(content->cold_version, seen->object.version, sizeof(content->cold_version));
	content->cold_generation = seen->generation;
	content->fsynced &= !content_flushed(content);
	index_put_content(tiers->index, content);
}

void settle_record(struct tiers *tiers, const char *key, const struct seen *seen)
{
	struct content content;
	index_put_seen(tiers->index, key, seen);
	listing_note_change(tiers, key);
	bool alive = S_ISREG(seen->object.attributes.mode) &&
		     index_get_content(tiers->index, seen->id, &content) == 0;
	if (alive && (seen->generation >= content.cold_generation || !content_flushed(&content)))
		settle_point_at(tiers, &content, key, seen);
	else if (g_str_has_prefix(key, HELD_PREFIX))
		queue_key(tiers, key);
}

void settle_dequeue(struct task *task, bool unfinished)
{
	struct index *index = task->tiers->index;
	struct queued queued;
	if (index_get_queued(index, task->key, &queued) < 0)
		return;
	if (queued.seq == task->queued.seq && !unfinished) {
		index_delete_queued(index, task->key);
		return;
	}
	/* What changed before the task began has gone out, unless a rename has brought in something older. */
	if (queued.seq != task->queued.seq && queued.carried) {
		queued.first_seq = MIN(task->began_seq, queued.carried_seq);
	} else if (queued.seq == task->queued.seq || !queued.tree) {
		queued.first_seq = task->began_seq;
		queued.since_ns = clock_wall_ns();
		queued.forced = false;
	}
	queued.carried = false;
	queued.attempts = 0;
	queued.tried = false;
	index_put_queued(index, task->key, &queued);
}

int settle_prepare(struct task *task)
{
	struct tiers *tiers = task->tiers;
	TRY(listing_ensure_above(tiers, task->key, &task->err));
	task->began_seq = tiers_new_id(tiers);
	TRY(index_get_queued(tiers->index, task->key, &task->queued));
	/* An earlier try may have changed the key without living to say so. */
	if (!key_is_directory(task->key) && task->queued.tried)
		TRY(outside_check(tiers, task->key, &task->err));
	return 0;
}

int settle_commit_to(struct task **tasks, size_t count, struct error *err)
{
	struct index *index = tasks[0]->tiers->index;
	{
		TRANSACTION(index);
		for (size_t i = 0; i < count; i++) {
			struct queued queued;
			if (index_get_queued(index, tasks[i]->key, &queued) < 0 ||
			    (queued.tried && queued.tried_link == tasks[i]->link))
				continue;
			queued.tried = true;
			queued.tried_link = tasks[i]->link;
			index_put_queued(index, tasks[i]->key, &queued);
		}
		TRY(index_commit(index, err));
	}
	return index_sync(index, index_position(index), err);
}

static bool content_depends_on(const struct content *content, const char *key)
{
	/* An open content may yet turn out unchanged. */
	return strcmp(content->cold_key, key) == 0 &&
	       (content->cold_generation == content->generation ||
		(content->open && content->cold_generation + 1 == content->generation));
}

bool settle_find_other_name(struct tiers *tiers, struct content *content, GPtrArray *keys)
{
	for (unsigned i = 0; i < keys->len; i++) {
		const char *key = keys->pdata[i];
		struct seen seen;
		if (index_get_seen(tiers->index, key, &seen) == 0 && seen.id == content->id &&
		    seen.generation == content->cold_generation && !writeback_is_claimed(tiers, key)) {
			settle_point_at(tiers, content, key, &seen);
			return true;
		}
	}
	return false;
}

/* Returns 1 if the content's bytes have to be copied aside. */
static int settle_release_key(struct task *task, uint64_t id, bool may_wait, struct content *content)
{
	struct tiers *tiers = task->tiers;
	TRANSACTION(tiers->index);
	struct inode inode;
	g_autoptr(GPtrArray) keys = NULL;
	if (index_get_content(tiers->index, id, content) < 0 || strcmp(content->cold_key, task->key) != 0 ||
	    index_get_inode(tiers->index, content->ino, &inode) < 0)
		return index_commit(tiers->index, &task->err);
	TRY(names_keys(tiers->index, &inode, &keys));
	if (settle_find_other_name(tiers, content, keys))
		return index_commit(tiers->index, &task->err);

	if (may_wait && keys->len) {
		queue_force(tiers, keys->pdata[0], false); /* A rename's source waits for its destination. */
		TRY(index_commit(tiers->index, &task->err));
		return -EAGAIN;
	}
	/* Even an earlier generation is all that the cold tier has of the file: `mv log log.1; touch log`. */
	if (keys->len || content_depends_on(content, task->key))
		return 1;
	content->cold_key[0] = '\0';
	content->cold_generation = 0;
	index_put_content(tiers->index, content);
	return index_commit(tiers->index, &task->err);
}

int settle_spare_dependant(struct task *task, const struct seen *seen, uint64_t wanted_content, bool may_wait)
{
	struct tiers *tiers = task->tiers;
	struct content content;
	if (!S_ISREG(seen->object.attributes.mode) || seen->id == wanted_content)
		return 0;
	int r = settle_release_key(task, seen->id, may_wait, &content);
	if (r <= 0)
		return r;

	/* A name of its own each time: an earlier one may still be on its way out. */
	g_autofree char *held = g_strdup_printf(HELD_PREFIX "%s-%" PRIx64, tiers->node, tiers_new_id(tiers));
	struct write_id write_id = settle_write_id(tiers, held, seen->id, seen->generation);
	struct store_change change = {held, seen->object.attributes, write_id.text};
	struct task holding = {.tiers = tiers, .key = held};
	writeback_claim(tiers, held);
	{
		TRANSACTION(tiers->index); /* If this task dies, settling `held` finds what it left. */
		queue_key(tiers, held);
		r = index_commit(tiers->index, &holding.err);
	}
	struct seen copy = *seen;
	if (r == 0)
		r = settle_commit_to(&(struct task *){&holding}, 1, &holding.err);
	if (r == 0)
		r = tiers->store->ops->copy(tiers->store, &change, task->key, &seen->object, true,
					    &copy.object, &holding.err);
	CRASH_POINT("hold.copied");
	if (health_note_cold(tiers, r, &holding.err) == 0) {
		TRANSACTION(tiers->index);
		if (index_get_content(tiers->index, seen->id, &content) == 0 &&
		    !strcmp(content.cold_key, task->key))
			settle_point_at(tiers, &content, held, &copy);
		index_put_seen(tiers->index, held, &copy);
		r = index_commit(tiers->index, &holding.err);
	}
	writeback_unclaim(tiers, held);
	task->err = holding.err;
	return r;
}
