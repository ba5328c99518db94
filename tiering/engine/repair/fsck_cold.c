#include "fsck_cold.h"

#include "base/clock.h"
#include "base/key.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/namespace/external_check.h"
#include "engine/namespace/listing.h"
#include "engine/state/change_watch.h"
#include "engine/state/claim.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "scrub_fix.h"

#include <xxhash.h>

#define COLD_PAGE 256

struct cold_check {
	struct fsck *fsck;
	const char *key;
	GHashTable *listed; /* Hashes of keys, which is all that a huge directory costs in memory. */
};

static void *fsck_hash(const char *key)
{
	return GSIZE_TO_POINTER(XXH3_64bits(key, strlen(key)));
}

static bool fsck_same(struct fsck *fsck, const char *key, const struct object *one,
		      const struct object *other)
{
	return key_is_directory(key) || store_matches(fsck->engine->store, one->version, other->version);
}

static int fsck_make_again(struct fsck *fsck, const char *key)
{
	TRANSACTION(fsck->engine->index);
	index_delete_cold_record(fsck->engine->index, key);
	change_watch_note(fsck->engine, CHANGE_COLD, key);
	queue_key(fsck->engine, key);
	return index_commit(fsck->engine->index, fsck->err);
}

/* Puts back what this node still has, as forgetting it would remove the last copy (I2). */
static int fsck_missing(struct fsck *fsck, const char *key, const struct cold_record *seen)
{
	struct engine *engine = fsck->engine;
	struct inode inode;
	struct content content;
	struct error ignored;
	if (names_resolve(engine->index, key, &inode) < 0)
		return 0; /* It is being renamed or removed. */
	bool is_source = inode.content && index_get_content(engine->index, inode.content, &content) == 0 &&
			 strcmp(content.cold_key, key) == 0;
	bool local = is_source ? copy_is_whole(&content.copy) : !inode.unlisted;
	if (local && is_source && fsck->repair)
		local = scrub_fix_check_local(&(struct scrub){engine, false, fsck->progress}, &content,
					      &ignored) == 0;
	bool repair = fsck->repair && !(local && engine->read_only);
	int r = 0;
	if (repair && !local && is_source && copy_is_whole(&content.copy))
		repair = false; /* A damaged copy is still more than nothing. */
	else if (repair && !local)
		r = external_check(engine, key, fsck->err);
	else if (repair)
		r = is_source ? scrub_fix_upload_again(engine, &content, true, fsck->err)
			      : fsck_make_again(fsck, key);
	if (r < 0)
		return r == OUTDATED ? 0 : r;
	const char *remedy =
		repair ? local ? "queued to be written again" : "forgotten, as this node has no copy"
		: fsck->repair
			? "this node's copy is kept, but cannot be written back; 'tierfs refresh' drops it"
		: local ? "--repair writes it again from this node, and 'tierfs refresh' drops it"
			: "this node has no copy; --repair forgets it";
	finding_report(fsck->progress, key, repair, remedy, "it is gone from the cold tier");
	return 0;
}

/* The caller has the key's claim, so write-back is not changing it. */
static int fsck_confirm(struct fsck *fsck, const char *key)
{
	struct engine *engine = fsck->engine;
	struct object object;
	struct cold_record seen;
	struct queued queued;
	struct inode inode;
	int r = health_note_cold(
		engine, engine->store->ops->stat(engine->store, key, &object, NULL, fsck->err), fsck->err);
	if (r < 0 && r != -ENOENT)
		return r;
	if (index_get_queued(engine->index, key, &queued) != -ENOENT)
		return 0;
	bool was_seen = index_get_cold_record(engine->index, key, &seen) == 0;
	if (r < 0) {
		/* A directory that stood only through its files is queued once the last is recorded as gone.
		 */
		bool implied = was_seen && key_is_directory(key) && !seen.object.version[0] &&
			       names_resolve(engine->index, key, &inode) == 0 && !inode.entries &&
			       !inode.unlisted;
		TRY(engine->store->remote ? 0 : health_check_cold(engine, fsck->err));
		return was_seen && !implied ? fsck_missing(fsck, key, &seen) : 0;
	}
	if (was_seen && fsck_same(fsck, key, &seen.object, &object))
		return 0;
	if (fsck->repair)
		TRY(r = external_check(engine, key, fsck->err));
	finding_report(fsck->progress, key, r > 0,
		       r > 0          ? "taken in"
		       : fsck->repair ? "run 'tierfs refresh'"
				      : "--repair takes that in",
		       "it was %s outside", was_seen ? "changed" : "added");
	return 0;
}

static int fsck_examine(struct fsck *fsck, const char *key)
{
	if (!claim_try(fsck->engine, key))
		return 0;
	int r = fsck_confirm(fsck, key);
	claim_release(fsck->engine, key);
	return r;
}

static int fsck_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct cold_check *check = arg;
	struct fsck *fsck = check->fsck;
	for (const struct store_entry *found = entries; found < entries + count; found++) {
		g_autofree char *key =
			key_child(check->key, found->name, S_ISDIR(found->object.attributes.mode));
		struct cold_record seen;
		if (strlen(key) >= KEY_BYTES || !g_hash_table_add(check->listed, fsck_hash(key)))
			continue;
		if (index_get_cold_record(fsck->engine->index, key, &seen) < 0 ||
		    !fsck_same(fsck, key, &seen.object, &found->object))
			TRY(fsck_examine(fsck, key));
	}
	return fsck->engine->stopping || !fsck->progress->report(fsck->progress) ? -ECANCELED : 0;
}

int fsck_cold(struct fsck *fsck, const char *directory_key)
{
	struct engine *engine = fsck->engine;
	g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
	struct cold_check check = {fsck, directory_key, listed};
	uint64_t ino;
	if (index_get_unlisted(engine->index, directory_key, &ino) == 0)
		return 0; /* The cold directory of that name has been renamed here. */
	TRY(listing_read(engine, directory_key, clock_steady_ns(), fsck_page, &check, fsck->err));
	g_autoptr(GPtrArray) page = g_ptr_array_new_with_free_func(g_free);
	do {
		TRY(names_next_cold_keys(engine->index, directory_key, page, COLD_PAGE));
		for (unsigned i = 0; i < page->len; i++)
			if (!g_hash_table_contains(listed, fsck_hash(page->pdata[i])))
				TRY(fsck_examine(fsck, page->pdata[i]));
	} while (page->len);
	return 0;
}
