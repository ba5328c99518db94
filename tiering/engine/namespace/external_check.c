#include "external_check.h"

#include "base/key.h"
#include "duplicate.h"
#include "engine/core/health.h"
#include "engine/state/claim.h"
#include "engine/state/cold_record.h"
#include "engine/state/content.h"
#include "engine/state/freshness.h"
#include "engine/state/names.h"
#include "engine/state/queue_status.h"
#include "external.h"
#include "follow.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "restamp.h"

/* Whether the object is this node's own doing, whose reply or record was lost. Fills in `seen` if so. */
static bool check_is_ours(struct engine *engine, const char *key, const struct store_details *details,
			  struct cold_record *seen)
{
	struct queued queued;
	struct inode inode;
	if (index_get_queued(engine->index, key, &queued) < 0 || !queued.tried)
		return false;
	if (!S_ISLNK(seen->object.attributes.mode) ||
	    queued.tried_link != cold_record_link_mark(details->target))
		return cold_record_recognise(engine, key, details->write_id, seen);
	bool wanted =
		names_resolve(engine->index, key, &inode) == 0 && g_str_equal(inode.text, details->target);
	seen->id = wanted ? inode.ino : 0;
	return true;
}

/* Whether recovery has gone back to the bytes that were under `key`, which our own upload had replaced. */
static bool check_overtook(struct engine *engine, const char *key, const struct cold_record *own)
{
	struct cold_record before;
	struct content content;
	return index_get_cold_record(engine->index, key, &before) == 0 && before.id != own->id &&
	       S_ISREG(before.object.attributes.mode) &&
	       index_get_content(engine->index, before.id, &content) == 0 && content_flushed(&content) &&
	       strcmp(content.cold_key, key) == 0;
}

/* A write id outlives a rewrite in place that keeps the size and mtime. */
static bool check_was_rewritten(struct engine *engine, const char *key, const struct cold_record *own)
{
	struct cold_record before;
	return index_get_cold_record(engine->index, key, &before) == 0 && before.id == own->id &&
	       before.generation == own->generation && before.generation != GENERATION_SNAPSHOT &&
	       store_compare(engine->store, before.object.version, own->object.version) == LIKENESS_REWRITTEN;
}

static int check_apply(struct engine *engine, const char *key, const struct store_entry *found,
		       const struct store_details *details, GArray *orphans, struct error *err)
{
	TRANSACTION(engine->index);
	struct cold_record before, own = {0};
	if (found)
		own.object = found->object;
	bool changed = true;
	if (!found || !check_is_ours(engine, key, details, &own) || check_overtook(engine, key, &own) ||
	    check_was_rewritten(engine, key, &own))
		changed = external_apply(engine, key, found, orphans) != OUTCOME_NONE;
	else if (index_get_cold_record(engine->index, key, &before) < 0 || before.id != own.id ||
		 before.generation != own.generation ||
		 store_compare(engine->store, before.object.version, own.object.version) != LIKENESS_SAME)
		cold_record_store(engine, key, &own);
	else
		changed = false;
	TRY(index_commit(engine->index, err));
	queue_note_flushed(engine);
	return changed;
}

/* Returns 1 if the object has the bytes that are queued here, and is now recorded as having them. */
static int check_adopt(struct engine *engine, const char *key, const struct store_entry *found,
		       const struct store_details *details, GArray *orphans, struct error *err)
{
	struct cold_record same = {found->object};
	struct inode inode;
	int r = check_is_ours(engine, key, details, &same) ? 0
							   : duplicate_find(engine, key, found, &same, err);
	if (r <= 0)
		return r;
	TRANSACTION(engine->index);
	if (names_resolve(engine->index, key, &inode) < 0 || (inode.content ?: inode.ino) != same.id)
		return 0;
	external_apply(engine, key, NULL, orphans);
	cold_record_store(engine, key, &same);
	TRY(index_commit(engine->index, err));
	queue_note_flushed(engine);
	return 1;
}

int external_check(struct engine *engine, const char *key, struct error *err)
{
	g_autofree char *name = key_name(key);
	struct store_details details;
	struct store_entry found = {name, details.target};
	int r = health_note_cold(
		engine, engine->store->ops->stat(engine->store, key, &found.object, &details, err), err);
	if (r < 0 && r != -ENOENT)
		return r;
	if (r < 0 && !engine->store->remote)
		TRY(health_check_cold(engine, err)); /* A disk that has gone has not lost its files. */

	struct cold_record seen;
	uint64_t removed = 0;
	if (r < 0 && key_is_directory(key) && index_get_cold_record(engine->index, key, &seen) == 0) {
		TRY(external_remove_tree(engine, key, &removed, err));
		return 1;
	}
	bool exists = r == 0;
	if (exists && follow_if_grown(engine, key, &found.object))
		return 1;
	int restamped = exists ? restamp_if_same(engine, key, &found.object, err) : 0;
	TRY(restamped);
	g_autoptr(GArray) orphans = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	TRY(r = exists ? check_adopt(engine, key, &found, &details, orphans, err) : 0);
	if (!r)
		TRY(r = check_apply(engine, key, exists ? &found : NULL, &details, orphans, err));
	external_reap(engine, orphans);
	return r || restamped;
}

int external_check_in_turn(struct engine *engine, const char *key, struct error *err)
{
	TRY(claim_wait(engine, key, RANK_CLAIM));
	int r = external_check(engine, key, err);
	claim_end(engine, key, RANK_CLAIM);
	return r;
}

bool external_check_is_removed(struct engine *engine, const char *key)
{
	struct index *index = engine->index;
	struct queued queued;
	struct cold_record seen;
	struct content content;
	struct inode inode;
	if (strlen(key) >= KEY_BYTES || index_get_queued(index, key, &queued) < 0 || queued.tried ||
	    index_get_cold_record(index, key, &seen) < 0 || names_resolve(index, key, &inode) != -ENOENT)
		return false;
	/* If it was only renamed, the newer object is all that has the bytes which that meant to keep. */
	uint64_t ino = index_get_content(index, seen.id, &content) == 0 ? content.ino : seen.id;
	if (index_get_inode(index, ino, &inode) == 0 && inode.names)
		return false;
	/* In a sticky directory, the newer object may be another user's. */
	g_autofree char *parent = key_parent(key);
	return names_resolve(index, parent, &inode) == 0 && !(inode.attributes.mode & S_ISVTX);
}

static int check_supersede(struct engine *engine, const char *key, struct error *err)
{
	struct object found;
	struct store_details details;
	struct cold_record seen;
	int r = health_note_cold(engine, engine->store->ops->stat(engine->store, key, &found, &details, err),
				 err);
	if (r < 0)
		return r == -ENOENT ? 0 : r;
	g_autoptr(GArray) none = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	TRANSACTION(engine->index);
	if (external_check_is_removed(engine, key) && index_get_cold_record(engine->index, key, &seen) == 0 &&
	    store_compare(engine->store, seen.object.version, found.version) != LIKENESS_SAME) {
		external_apply(engine, key, NULL, none);
		index_put_cold_record(
			engine->index, key,
			&(struct cold_record){found, index_new_id(engine->index), GENERATION_IMPORTED});
	}
	return index_commit(engine->index, err);
}

int external_check_supersede(struct engine *engine, const char *key, struct error *err)
{
	TRY(claim_wait(engine, key, RANK_CLAIM));
	int r = check_supersede(engine, key, err);
	claim_end(engine, key, RANK_CLAIM);
	return r;
}

bool external_check_if_free(struct engine *engine, const char *key)
{
	if (!claim_try(engine, key))
		return false;
	int r = external_check(engine, key, &(struct error){""});
	claim_release(engine, key);
	return r > 0;
}

void external_check_suspect_neighbours(struct engine *engine, const char *key)
{
	struct inode directory;
	g_autofree char *parent = key_parent(key);
	if (names_resolve(engine->index, parent, &directory) < 0)
		return;
	freshness_note_changed(engine->freshness, directory.ino, clock_steady_ns());
	freshness_suspect(engine->freshness, directory.ino);
}

bool external_check_when_free(struct engine *engine, const char *key)
{
	bool changed = external_check_in_turn(engine, key, &(struct error){""}) > 0;
	if (changed)
		external_check_suspect_neighbours(engine, key);
	return changed;
}
