#include "tree_expand.h"

#include "base/crash.h"
#include "base/key.h"
#include "engine/files/copy.h"
#include "engine/files/file_table.h"
#include "engine/namespace/listing.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/queued.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"

#define PAGE_KEYS 256

/* Whether the key holds just this file, and no change to it is under way. Any later change queues it. */
static bool expand_agrees(struct index *index, const char *key, uint64_t ino, GArray *cached)
{
	struct cold_record seen;
	struct queued queued;
	struct inode inode;
	struct content content;
	if (key_is_directory(key) || index_get_cold_record(index, key, &seen) < 0 ||
	    index_get_queued(index, key, &queued) != -ENOENT || index_get_inode(index, ino, &inode) < 0 ||
	    !attributes_equal(&inode.attributes, &seen.object.attributes))
		return false;
	if (!inode.content)
		return seen.id == ino;
	if (seen.id != inode.content || index_get_content(index, seen.id, &content) < 0 ||
	    !content_flushed(&content) || content.generation != seen.generation ||
	    !g_str_equal(content.cold_key, key))
		return false;
	if (copy_is_whole(&content.copy))
		g_array_append_val(cached, ino);
	return true;
}

static int expand_commit(struct task *task)
{
	return task->engine->stopping ? -ECANCELED : index_commit(task->engine->index, &task->err);
}

static int expand_wanted_page(struct task *task, GArray *page, GArray *cached)
{
	struct index *index = task->engine->index;
	TRANSACTION(index);
	for (unsigned i = 0; i < page->len; i++) {
		const struct entry *entry = &g_array_index(page, struct entry, i);
		g_autofree char *key = key_child(task->key, entry->name, S_ISDIR(entry->type));
		if (strlen(key) < KEY_BYTES && !expand_agrees(index, key, entry->ino, cached))
			queue_inherit(task->engine, key, &task->queued);
	}
	return expand_commit(task);
}

/* A copy's label names its cold key, which a rename of the tree has changed. */
static void expand_relabel(struct engine *engine, uint64_t ino)
{
	AUTO_FILE struct file *file = NULL;
	if (file_get(engine, ino, &file) < 0)
		return;
	LOCKED(&file->lock);
	copy_relabel_flushed(file);
}

static int expand_wanted(struct task *task, const struct inode *directory)
{
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	if (directory->unlisted)
		TRY(listing_ensure_above(task->engine, directory->text, &task->err));
	do {
		g_autoptr(GArray) cached = g_array_new(FALSE, FALSE, sizeof(uint64_t));
		TRY(names_next_page(task->engine->index, directory->ino, page, PAGE_KEYS));
		TRY(expand_wanted_page(task, page, cached));
		for (unsigned i = 0; i < cached->len; i++)
			expand_relabel(task->engine, g_array_index(cached, uint64_t, i));
	} while (page->len);
	return 0;
}

/* A name that the directory has was seen to above, or has been queued since. */
static bool expand_is_wanted(struct index *index, const struct inode *directory, const char *key)
{
	g_autofree char *name = key_name(key);
	struct entry entry;
	return directory && index_get_entry(index, directory->ino, name, &entry) == 0 &&
	       S_ISDIR(entry.type) == key_is_directory(key);
}

static int expand_seen_page(struct task *task, const struct inode *directory, GPtrArray *keys)
{
	TRANSACTION(task->engine->index);
	for (unsigned i = 0; i < keys->len; i++)
		if (!expand_is_wanted(task->engine->index, directory, keys->pdata[i]))
			queue_inherit(task->engine, keys->pdata[i], &task->queued);
	return expand_commit(task);
}

int tree_expand(struct task *task, const struct inode *directory)
{
	struct index *index = task->engine->index;
	if (directory)
		TRY(expand_wanted(task, directory));
	g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
	do {
		TRY(names_next_cold_keys(index, task->key, keys, PAGE_KEYS));
		TRY(expand_seen_page(task, directory, keys));
	} while (keys->len);
	CRASH_POINT("rename.expanded");

	TRANSACTION(index);
	struct queued queued;
	if (index_get_queued(index, task->key, &queued) == 0) {
		queued_note_expanded(&queued, task->queued.seq);
		index_put_queued(index, task->key, &queued);
	}
	return index_commit(index, &task->err);
}
