#include "relocate_keys.h"

#include "base/clock.h"
#include "base/crash.h"
#include "base/key.h"
#include "engine/core/task_group.h"
#include "engine/namespace/certainty.h"
#include "engine/namespace/listing.h"
#include "engine/namespace/restamp.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"

#include <xxhash.h>

#define COLD_PAGE 256
/* Some filesystems keep times to two seconds. */
#define MTIME_GRAIN_NS (2 * NS_PER_S)

enum match {
	MATCH_SAME,
	MATCH_REMADE,   /* A directory or symlink that the copy lacks. Write-back makes it. */
	MATCH_UNWANTED, /* Missing, and about to be removed anyway. */
	MATCH_MISSING,
	MATCH_SIZE,
	MATCH_OLDER,
	MATCH_BYTES,
};

static const char *const faults[] = {
	[MATCH_MISSING] = "the copy lacks it",
	[MATCH_SIZE] = "the copy has another size or type",
	[MATCH_OLDER] = "the copy is older",
	[MATCH_BYTES] = "the copy has other bytes",
};

struct survey {
	struct engine *engine;
	const struct relocation_check *check;
	struct task_group task_group;
	int spool_fd;
	atomic_uint_fast64_t spool_bytes;
	/* Of the directory that is being listed. */
	const char *key;
	GHashTable *listed;
};

/* The spool holds these, each as far as the end of its key. */
struct found_key {
	struct survey *survey;
	enum match match;
	bool to_read;
	struct object object;
	size_t key_bytes;
	char key[];
};

static struct found_key *found_key_new(struct survey *survey, const char *key, enum match match)
{
	struct found_key *found = g_malloc0(sizeof(*found) + strlen(key) + 1);
	found->survey = survey;
	found->match = match;
	found->key_bytes = strlen(key);
	memcpy(found->key, key, found->key_bytes + 1);
	return found;
}

static int spool_add(const struct found_key *found, struct error *err)
{
	size_t bytes = sizeof(*found) + found->key_bytes;
	int r = transfer_write(found->survey->spool_fd, found, bytes,
			       atomic_fetch_add(&found->survey->spool_bytes, bytes));
	return r < 0 ? error_sys(err, r, "cannot write a temporary file in the index directory") : 0;
}

static int spool_read(int fd, int (*visit)(void *arg, const struct found_key *found, struct error *err),
		      void *arg, struct error *err)
{
	g_autofree struct found_key *found = g_malloc(sizeof(*found) + KEY_BYTES);
	for (off_t at = 0, end = lseek(fd, 0, SEEK_END); at < end;
	     at += (off_t)(sizeof(*found) + found->key_bytes)) {
		int r = transfer_read(fd, found, sizeof(*found), at);
		if (r == 0)
			r = found->key_bytes < KEY_BYTES
				    ? transfer_read(fd, found->key, found->key_bytes, at + sizeof(*found))
				    : -EIO;
		if (r < 0)
			return error_sys(err, r, "cannot read a temporary file in the index directory");
		found->key[found->key_bytes] = '\0';
		TRY(visit(arg, found, err));
	}
	return 0;
}

static int survey_file(struct engine *engine, void *arg, struct error *err)
{
	struct found_key *found = arg;
	int same =
		found->to_read ? restamp_has_known_bytes(engine, found->key, &found->object, err) : -ENODATA;
	TRY(same == -ENODATA ? 0 : same);
	if (same >= 0)
		found->match = same ? MATCH_SAME : MATCH_BYTES;
	return spool_add(found, err);
}

/* Going by what a listing shows. */
static enum match survey_compare(struct engine *engine, const struct cold_record *seen,
				 const struct store_entry *entry)
{
	const struct object *old = &seen->object, *copy = &entry->object;
	struct inode inode;
	if ((old->attributes.mode ^ copy->attributes.mode) & S_IFMT)
		return MATCH_SIZE;
	if (S_ISLNK(old->attributes.mode))
		return index_get_inode(engine->index, seen->id, &inode) < 0 ||
				       g_str_equal(inode.text, entry->target)
			       ? MATCH_SAME
			       : MATCH_BYTES;
	if (!S_ISREG(old->attributes.mode))
		return MATCH_SAME;
	if (old->size_bytes != copy->size_bytes)
		return MATCH_SIZE;
	/* A copy has the original's mtime, or the time of copying. A guess may be the time of an upload. */
	bool older = !old->guessed && old->attributes.mtime_ns <= clock_wall_ns() &&
		     copy->attributes.mtime_ns < old->attributes.mtime_ns - MTIME_GRAIN_NS;
	return older ? MATCH_OLDER : MATCH_SAME;
}

static void *survey_hash(const char *key)
{
	return GSIZE_TO_POINTER(XXH3_64bits(key, strlen(key)));
}

static int survey_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct survey *survey = arg;
	for (const struct store_entry *entry = entries; entry < entries + count; entry++) {
		const struct object *copy = &entry->object;
		g_autofree char *key = key_child(survey->key, entry->name, S_ISDIR(copy->attributes.mode));
		struct cold_record seen;
		if (strlen(key) >= KEY_BYTES)
			continue;
		int r = index_get_cold_record(survey->engine->index, key, &seen);
		if (r == -ENOENT || !g_hash_table_add(survey->listed, survey_hash(key)))
			continue;
		TRY(r);
		struct found_key *found =
			found_key_new(survey, key, survey_compare(survey->engine, &seen, entry));
		found->object = *copy;
		bool trusted =
			survey->check->quick && seen.object.attributes.mtime_ns == copy->attributes.mtime_ns;
		found->to_read = S_ISREG(copy->attributes.mode) && found->match != MATCH_SIZE && !trusted;
		TRY((S_ISDIR(copy->attributes.mode) ? task_group_add_part : task_group_add)(
			&survey->task_group, survey_file, found, copy->size_bytes));
	}
	return 0;
}

static enum match survey_judge_missing(struct engine *engine, const char *key)
{
	struct cold_record seen;
	struct content content;
	struct inode inode;
	if (index_get_cold_record(engine->index, key, &seen) < 0)
		return MATCH_MISSING;
	if (!S_ISREG(seen.object.attributes.mode))
		return MATCH_REMADE;
	bool wanted = names_resolve(engine->index, key, &inode) != -ENOENT ||
		      index_get_content(engine->index, seen.id, &content) != -ENOENT;
	return wanted ? MATCH_MISSING : MATCH_UNWANTED;
}

static int survey_directory(struct survey *survey, const char *key, GQueue *pending, struct error *err)
{
	struct engine *engine = survey->engine;
	g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
	g_autoptr(GPtrArray) page = g_ptr_array_new_with_free_func(g_free);
	survey->key = key;
	survey->listed = listed;
	if (!names_any_cold_key(engine->index, key))
		return 0;
	TRY(listing_read(engine, key, clock_steady_ns(), survey_page, survey, err));
	do {
		TRY(names_next_cold_keys(engine->index, key, page, COLD_PAGE));
		for (unsigned i = 0; i < page->len; i++) {
			const char *child = page->pdata[i];
			if (key_is_directory(child))
				g_queue_push_tail(pending, g_strdup(child));
			if (g_hash_table_contains(listed, survey_hash(child)))
				continue;
			g_autofree struct found_key *found =
				found_key_new(survey, child, survey_judge_missing(engine, child));
			TRY(spool_add(found, err));
		}
	} while (page->len);
	return 0;
}

static int survey_report(void *arg, const struct found_key *found, struct error *err)
{
	const struct survey *survey = arg;
	if (faults[found->match])
		survey->check->fault(survey->check->arg, found->key, faults[found->match]);
	return 0;
}

int relocate_keys_check(struct engine *engine, const struct relocation_check *check, int spool_fd,
			struct error *err)
{
	struct survey survey = {engine, check, task_group_begin(engine, check->progress), spool_fd};
	GQueue pending = G_QUEUE_INIT;
	g_queue_push_tail(&pending, g_strdup(""));
	g_queue_push_tail(&pending, g_strdup(HELD_PREFIX));
	int r = 0;
	while (r == 0 && pending.length) {
		g_autofree char *key = g_queue_pop_tail(&pending);
		r = survey_directory(&survey, key, &pending, err);
	}
	g_queue_clear_full(&pending, g_free);
	TRY(task_group_end(&survey.task_group, r, err));
	return spool_read(spool_fd, survey_report, &survey, err);
}

static int relocate_keys_remake(struct engine *engine, const char *key, struct error *err)
{
	TRANSACTION(engine->index);
	index_delete_cold_record(engine->index, key);
	queue_key(engine, key);
	return index_commit(engine->index, err);
}

static int relocate_keys_record(void *engine, const struct found_key *found, struct error *err)
{
	CRASH_POINT("relocate.key");
	if (found->match == MATCH_REMADE)
		return relocate_keys_remake(engine, found->key, err);
	return restamp_move(engine, found->key, found->match == MATCH_SAME ? &found->object : NULL, err);
}

int relocate_keys_apply(struct engine *engine, int spool_fd, struct error *err)
{
	return spool_read(spool_fd, relocate_keys_record, engine, err);
}

static int relocate_keys_restore(void *arg, const struct found_key *found, struct error *err)
{
	struct engine *engine = arg;
	struct cold_record seen;
	struct inode inode;
	TRANSACTION(engine->index);
	if (found->match != MATCH_SAME || index_get_cold_record(engine->index, found->key, &seen) < 0)
		return 0;
	seen.object.attributes = found->object.attributes;
	seen.object.as_of_ns = found->object.as_of_ns;
	index_put_cold_record(engine->index, found->key, &seen);
	if (certainty_find_inode(engine, found->key, &seen, &inode) < 0 ||
	    attributes_grant_alike(&inode.attributes, &seen.object.attributes))
		return index_commit(engine->index, err);
	if (!inode.attributes.defaulted && !engine->read_only) {
		queue_key(engine, found->key);
	} else if (inode.attributes.defaulted && !engine->store->remote) {
		/* Nothing would correct a guess later (I10). */
		int64_t mtime_ns = inode.attributes.mtime_ns;
		inode.attributes = seen.object.attributes;
		inode.attributes.mtime_ns = mtime_ns;
		index_put_inode(engine->index, &inode);
	}
	return index_commit(engine->index, err);
}

int relocate_keys_restore_attributes(struct engine *engine, int spool_fd, struct error *err)
{
	return spool_read(spool_fd, relocate_keys_restore, engine, err);
}
