#include "certainty.h"

#include "base/clock.h"
#include "base/key.h"
#include "engine/state/content.h"
#include "engine/state/corrections.h"
#include "engine/state/names.h"
#include "engine/state/stale.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"

/* So many more files in a directory are worth a new sample. */
#define NEWCOMERS_MAX 8

int64_t certainty_as_of_ns(const struct object *seen)
{
	return MAX(seen->as_of_ns, seen->guessed ? seen->attributes.mtime_ns : 0);
}

struct attributes certainty_of_original(const char *key, const struct object *object)
{
	struct attributes original = object->attributes;
	if (g_str_has_prefix(key, STORE_PRIVATE)) {
		original.defaulted |= !(original.mode & CERTAINTY_AS_ORIGINAL);
		original.mode &= ~(uint32_t)CERTAINTY_AS_ORIGINAL;
	}
	return original;
}

void certainty_note_import(struct inode *directory, struct inode *inode, const struct object *object)
{
	struct sampling *sampling = &directory->sampling;
	if (!object->guessed)
		return;
	inode->certainty = ATTRIBUTES_ASSUMED;
	if (S_ISREG(object->attributes.mode) && sampling->done && ++sampling->newcomers >= NEWCOMERS_MAX)
		sampling->done = false;
}

int certainty_find_inode(struct engine *engine, const char *key, const struct cold_record *seen,
			 struct inode *ret)
{
	struct content content = {.ino = seen->id};
	if (!seen->id)
		return key_is_directory(key) ? names_resolve(engine->index, key, ret) : -ENOENT;
	if (S_ISREG(seen->object.attributes.mode))
		TRY(index_get_content(engine->index, seen->id, &content));
	TRY(index_get_inode(engine->index, content.ino, ret));
	return (ret->attributes.mode ^ seen->object.attributes.mode) & S_IFMT ? -ENOENT : 0;
}

/* What to record of an object, given what was recorded before. */
static struct attributes certainty_refine(const struct object *seen, const struct object *found)
{
	const struct attributes *before = &seen->attributes;
	if (!found->attributes.defaulted)
		return found->attributes;
	/* An object that says nothing takes nothing back: this node may know better, as after a move of the
	 * cold tier. The first release did not mark defaults as such. */
	struct attributes refined = *before;
	refined.defaulted |= seen->guessed && attributes_grant_alike(before, &found->attributes);
	/* A listing may have the same time more exactly, and a directory with no marker has none. */
	int64_t listed_s = before->mtime_ns / NS_PER_S;
	if (found->version[0] && found->attributes.mtime_ns != listed_s * NS_PER_S)
		refined.mtime_ns = found->attributes.mtime_ns;
	return refined;
}

static void certainty_merge(struct attributes *ours, const struct attributes *seen,
			    const struct attributes *now, bool queued)
{
	store_merge(ours, seen, now);
	if (ours->defaulted == seen->defaulted && attributes_grant_alike(ours, now))
		ours->defaulted = now->defaulted;
	/* A directory's own moves with each name that is made in it, and that alone is not stored. */
	if (!S_ISREG(ours->mode) && now->mtime_ns != seen->mtime_ns && !queued)
		ours->mtime_ns = now->mtime_ns;
}

static bool certainty_take(struct engine *engine, const char *key, struct cold_record *seen,
			   struct inode *inode, const struct object *found)
{
	struct queued queued;
	bool is_queued = index_get_queued(engine->index, key, &queued) != -ENOENT;
	bool was_full = certainty_is_full(engine, inode);
	struct attributes shown = inode->attributes, now = certainty_refine(&seen->object, found);
	/* What is found under a queued key may be an upload of ours that is not recorded yet. */
	if (was_full && (is_queued || (attributes_equal(&seen->object.attributes, &now) &&
				       found->as_of_ns <= seen->object.as_of_ns)))
		return false;

	certainty_merge(&inode->attributes, &seen->object.attributes, &now, is_queued);
	inode->certainty = ATTRIBUTES_KNOWN;
	bool changed = !attributes_grant_alike(&shown, &inode->attributes);
	if (changed)
		inode->corrected_ns = clock_wall_ns();
	if (changed && S_ISDIR(shown.mode))
		corrections_note_directory(engine, inode->corrected_ns);
	if ((changed |= shown.mtime_ns != inode->attributes.mtime_ns)) {
		inode->ctime_ns = seen->object.guessed ? inode->attributes.mtime_ns : clock_wall_ns();
		stale_mark(engine, inode->ino, "");
	}
	index_put_inode(engine->index, inode);

	seen->object.attributes = now;
	seen->object.guessed = false;
	seen->object.as_of_ns = found->as_of_ns;
	if (key_is_directory(key))
		g_strlcpy(seen->object.version, found->version, sizeof(seen->object.version));
	index_put_cold_record(engine->index, key, seen);
	return changed;
}

void certainty_take_over(struct engine *engine, struct inode *inode, const struct attributes *seen,
			 const struct attributes *now)
{
	struct attributes before = inode->attributes;
	store_merge(&inode->attributes, seen, now);
	if (attributes_equal(&inode->attributes, &before))
		return;
	inode->ctime_ns = clock_wall_ns();
	if (!attributes_grant_alike(&inode->attributes, &before)) {
		inode->corrected_ns = inode->ctime_ns;
		if (S_ISDIR(before.mode))
			corrections_note_directory(engine, inode->corrected_ns);
	}
	index_put_inode(engine->index, inode);
	stale_mark(engine, inode->ino, "");
}

void certainty_doubt_inode(struct engine *engine, struct inode *inode)
{
	inode->certainty = ATTRIBUTES_DOUBTED;
	index_put_inode(engine->index, inode);
	stale_mark(engine, inode->ino, "");
}

static void certainty_doubt(struct engine *engine, const char *key, struct cold_record *seen,
			    struct inode *inode, int64_t listed_ns)
{
	struct queued queued;
	if (index_get_queued(engine->index, key, &queued) != -ENOENT)
		return;
	seen->object.as_of_ns = listed_ns;
	index_put_cold_record(engine->index, key, seen);
	certainty_doubt_inode(engine, inode);
}

bool certainty_compare(struct engine *engine, const char *key, struct cold_record *seen,
		       const struct object *found)
{
	struct inode inode;
	int64_t listed_ns = found->attributes.mtime_ns;
	bool as_before = found->guessed ? !found->version[0] || listed_ns <= certainty_as_of_ns(&seen->object)
					: !engine->store->remote && attributes_equal(&seen->object.attributes,
										     &found->attributes);
	if (as_before || certainty_find_inode(engine, key, seen, &inode) < 0)
		return false;
	if (!found->guessed)
		return certainty_take(engine, key, seen, &inode, found);
	certainty_doubt(engine, key, seen, &inode, listed_ns);
	return false;
}

void certainty_reveal_link(struct engine *engine, const char *key, const struct inode *file,
			   const struct store_entry *found, GArray *orphans)
{
	struct index *index = engine->index;
	struct inode directory, old = *file, link;
	struct entry entry;
	if (index_get_inode(index, file->parent, &directory) < 0 ||
	    index_get_entry(index, file->parent, file->name, &entry) < 0)
		return;
	names_init_inode(&link, index_new_id(index), &found->object.attributes);
	g_strlcpy(link.text, found->target, sizeof(link.text));
	names_remove(index, &directory, &entry, &old);
	names_add(index, &directory, entry.name, entry.cookie, &link);
	index_put_inode(index, &old);
	index_add_inode(index, &link);
	index_put_inode(index, &directory);
	index_put_cold_record(index, key,
			      &(struct cold_record){found->object, link.ino, GENERATION_IMPORTED});
	stale_mark(engine, directory.ino, entry.name);
	stale_mark(engine, directory.ino, "");
	g_array_append_val(orphans, old.ino);
}

static bool certainty_mark_entry_stale(void *engine, const struct entry *entry)
{
	if (S_ISREG(entry->type))
		stale_mark(engine, entry->ino, "");
	return true;
}

void certainty_note_described(struct engine *engine, uint64_t ino, bool by_others)
{
	struct inode directory;
	struct sampling *sampling = &directory.sampling;
	if (index_get_inode(engine->index, ino, &directory) < 0 ||
	    (sampling->described && (sampling->by_others || !by_others)))
		return;
	/* Its other files may have been shown as they are no longer presumed to be. */
	if (!sampling->described && !directory.unlisted && directory.files <= CERTAINTY_FEW_FILES)
		index_scan_entries(engine->index, ino, 0, certainty_mark_entry_stale, engine);
	sampling->described = true;
	sampling->by_others |= by_others;
	index_put_inode(engine->index, &directory);
}
