#include "undo.h"

#include "base/clock.h"
#include "base/key.h"
#include "base/log.h"
#include "engine/files/copy.h"
#include "engine/files/heat_table.h"
#include "engine/namespace/certainty.h"
#include "engine/namespace/external.h"
#include "engine/state/change_watch.h"
#include "engine/state/content.h"
#include "engine/state/flushes.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/refusals.h"
#include "engine/state/stale.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"

/* Each step needs the transaction. If one fails, nothing is committed. */
struct undo {
	struct engine *engine;
	struct task *task;
	bool has_seen;
	struct cold_record seen;      /* Of the task's key. */
	struct store_details details; /* If that is a symlink. */
	struct inode moved;           /* With ino 0, nothing was moved back. */
	const char *other_key;        /* A rename's other end. */
	struct error text;            /* "" if nobody would notice. */
};

static void undo_put_directory(struct engine *engine, const struct inode *directory, const char *name)
{
	index_put_inode(engine->index, directory);
	stale_mark(engine, directory->ino, name);
	stale_mark(engine, directory->ino, "");
}

/* It starts empty. Each key that was seen in it is queued, and goes or comes back by itself. */
static int undo_add_directory(struct engine *engine, struct inode *parent, const char *key, struct inode *ret)
{
	struct cold_record seen;
	g_autofree char *name = key_name(key);
	TRY(index_get_cold_record(engine->index, key, &seen));
	seen.id = index_new_id(engine->index);
	names_init_inode(ret, seen.id, &seen.object.attributes);
	names_add(engine->index, parent, name, names_cookie_found(seen.id), ret);
	index_add_inode(engine->index, ret);
	index_put_cold_record(engine->index, key, &seen);
	undo_put_directory(engine, parent, name);
	return 0;
}

/* Brings back the directories above `key`, and gives the last. -EEXIST if the key's name is taken. */
static int undo_make_way(struct engine *engine, const char *key, struct inode *ret_parent)
{
	TRY(index_get_inode(engine->index, ROOT_INO, ret_parent));
	for (const char *rest = key;;) {
		size_t bytes = strcspn(rest, "/");
		g_autofree char *name = g_strndup(rest, bytes);
		struct entry entry;
		struct inode child;
		int r = names_child(engine->index, ret_parent->ino, name, &entry, &child);
		rest += bytes + (rest[bytes] == '/');
		if (!*rest)
			return r == -ENOENT ? 0 : r == 0 ? -EEXIST : r;
		g_autofree char *above = g_strndup(key, (size_t)(rest - key));
		TRY(r == -ENOENT ? undo_add_directory(engine, ret_parent, above, &child) : r);
		if (!S_ISDIR(child.attributes.mode) || child.unlisted)
			return -EEXIST;
		*ret_parent = child;
	}
}

/* A key can be only one named content's source (I2). */
static int undo_release_source(struct undo *undo)
{
	struct index *index = undo->engine->index;
	struct content content;
	struct inode inode;
	if (!S_ISREG(undo->seen.object.attributes.mode) ||
	    index_get_content(index, undo->seen.id, &content) < 0 ||
	    strcmp(content.cold_key, undo->task->key) != 0 ||
	    index_get_inode(index, content.ino, &inode) < 0 || !inode.names)
		return 0;
	if (content_needs_cold_bytes(&content))
		return -EBUSY;
	content_lose_cold(&content);
	index_put_content(index, &content);
	return 0;
}

/* Gives the task's key back to what the cold tier has there. */
static int undo_restore(struct undo *undo)
{
	struct engine *engine = undo->engine;
	const char *key = undo->task->key;
	g_autofree char *name = key_name(key);
	struct inode parent, inode;
	TRY(undo_make_way(engine, key, &parent));
	if (key_is_directory(key)) {
		TRY(undo_add_directory(engine, &parent, key, &inode));
	} else {
		TRY(undo_release_source(undo));
		external_import(engine, &parent, key,
				&(struct store_entry){name, undo->details.target, undo->seen.object});
		undo_put_directory(engine, &parent, name);
		/* The record does not say whether its attributes had been doubted (I10). */
		if (engine->store->remote && names_resolve(engine->index, key, &inode) == 0 && inode.content)
			certainty_doubt_inode(engine, &inode);
	}
	index_delete_queued(engine->index, key);
	change_watch_note(engine, CHANGE_COLD, key);
	return 0;
}

/* Renames what is at `key` to `old_key`, as a job could. */
static int undo_move_back(struct undo *undo, const char *key, const char *old_key)
{
	struct engine *engine = undo->engine;
	g_autofree char *name = key_name(key);
	g_autofree char *old_name = key_name(old_key);
	g_autofree char *parent_key = key_parent(key);
	struct inode parent;
	struct entry entry;
	if (g_str_has_prefix(old_key, STORE_PRIVATE) ||
	    (key_is_directory(key) && g_str_has_prefix(old_key, key)))
		return -EINVAL;
	TRY(undo_make_way(engine, old_key, &parent));
	queue_rename(engine, key, old_key);

	TRY(names_resolve(engine->index, parent_key, &parent));
	TRY(names_child(engine->index, parent.ino, name, &entry, &undo->moved));
	if (undo->moved.names != 1)
		return -EMLINK;
	names_remove(engine->index, &parent, &entry, &undo->moved);
	undo_put_directory(engine, &parent, name);

	TRY(undo_make_way(engine, old_key, &parent));
	names_add(engine->index, &parent, old_name, names_cookie_found(index_new_id(engine->index)),
		  &undo->moved);
	index_put_inode(engine->index, &undo->moved);
	undo_put_directory(engine, &parent, old_name);
	return error_set(&undo->text, 0, "renaming %s to %s was undone", old_key, key);
}

static int undo_removal(struct undo *undo, char **ret_new_key)
{
	struct index *index = undo->engine->index;
	const char *key = undo->task->key;
	struct cold_record there;
	if (!undo->has_seen)
		return -ENOENT;
	if (key_is_directory(key) && undo->seen.id && names_key_of(index, undo->seen.id, ret_new_key) == 0 &&
	    index_get_cold_record(index, *ret_new_key, &there) == -ENOENT) {
		undo->other_key = *ret_new_key;
		return undo_move_back(undo, *ret_new_key, key);
	}
	error_set(&undo->text, 0, "removing %s was undone", key);
	return undo_restore(undo);
}

static int undo_attributes(struct undo *undo, struct inode *inode)
{
	const struct attributes *stored = &undo->seen.object.attributes, *wanted = &inode->attributes;
	if (inode->content || wanted->mode != stored->mode || wanted->uid != stored->uid ||
	    wanted->gid != stored->gid)
		error_set(&undo->text, 0, "changing the attributes of %s was undone", undo->task->key);
	inode->attributes = *stored;
	inode->ctime_ns = clock_wall_ns();
	index_put_inode(undo->engine->index, inode);
	stale_mark(undo->engine, inode->ino, "");
	index_delete_queued(undo->engine->index, undo->task->key);
	return 0;
}

static int undo_file(struct undo *undo, struct inode *inode, char **ret_old_key)
{
	struct content content;
	TRY(index_get_content(undo->engine->index, inode->content, &content));
	if (!content_flushed(&content))
		return -EBUSY;
	if (undo->has_seen && undo->seen.id == content.id)
		return undo->seen.generation == content.generation && inode->names == 1
			       ? undo_attributes(undo, inode)
			       : -EBUSY;
	undo->other_key = *ret_old_key = g_strdup(content.cold_key);
	TRY(undo_move_back(undo, undo->task->key, *ret_old_key));
	return undo->has_seen ? undo_restore(undo) : 0; /* Or what it replaced would be removed. */
}

struct origin_search {
	struct index *index;
	uint64_t ino;
	char *key;
};

static bool undo_note_origin(void *arg, const char *key, const struct queued *queued)
{
	struct origin_search *search = arg;
	struct cold_record seen;
	if (key_is_directory(key) && index_get_cold_record(search->index, key, &seen) == 0 &&
	    seen.id == search->ino)
		search->key = g_strdup(key);
	return !search->key;
}

/* The key that a renamed directory still has in the cold tier, or NULL. */
static char *undo_find_origin(struct task *task)
{
	struct inode inode;
	struct origin_search search = {task->engine->index};
	if (!task->queued.carried || names_resolve(search.index, task->key, &inode) < 0)
		return NULL;
	search.ino = inode.ino;
	index_scan_queued(search.index, "", NULL, undo_note_origin, &search);
	return search.key;
}

/* *other_key is a directory's origin, if it has one. */
static int undo_commit(struct undo *undo, char **other_key)
{
	struct index *index = undo->engine->index;
	struct task *task = undo->task;
	struct queued queued;
	struct inode inode;
	TRANSACTION(index);
	TRY(index_get_queued(index, task->key, &queued));
	if (queued.seq != task->queued.seq || queued.tree)
		return -EAGAIN; /* That is another change. */

	int r = names_resolve(index, task->key, &inode);
	if (r == -ENOENT && !*other_key)
		r = undo_removal(undo, other_key);
	else if (r == 0 && inode.content)
		r = undo_file(undo, &inode, other_key);
	else if (r == 0 && *other_key)
		r = undo_move_back(undo, task->key, undo->other_key = *other_key);
	else if (r == 0)
		r = undo->has_seen && key_is_directory(task->key) ? undo_attributes(undo, &inode) : -EBUSY;
	TRY(r);
	/* Before the key leaves the queue, or a flush could succeed in between. */
	if (undo->text.text[0]) {
		g_autofree char *text = g_strdup_printf("%s: %s", undo->text.text, task->err.text);
		refusals_note_undone(undo->engine, task->key, undo->other_key, text);
		flushes_note_undone(undo->engine->queue, task->key, undo->other_key, &task->queued, text);
	}
	TRY(index_commit(index, NULL));
	return 0;
}

bool undo_run(struct task *task)
{
	struct engine *engine = task->engine;
	g_autofree struct undo *undo = g_new(struct undo, 1);
	*undo = (struct undo){engine, task, .other_key = task->key};
	int r = index_get_cold_record(engine->index, task->key, &undo->seen);
	if (r == -EIO || g_str_has_prefix(task->key, STORE_PRIVATE))
		return false;
	undo->has_seen = r == 0;
	if (undo->has_seen && S_ISLNK(undo->seen.object.attributes.mode) &&
	    engine->store->ops->stat(engine->store, task->key, &undo->seen.object, &undo->details,
				     &(struct error){""}) < 0)
		return false;

	g_autofree char *other_key =
		key_is_directory(task->key) && !undo->has_seen ? undo_find_origin(task) : NULL;
	if (undo_commit(undo, &other_key) < 0)
		return false;
	if (undo->moved.ino) {
		heat_table_moved(engine, undo->moved.ino, undo->moved.parent);
		copy_relabel(engine, &undo->moved);
	}
	if (undo->text.text[0])
		log_error("%s: %s", undo->text.text, task->err.text);
	return true;
}
