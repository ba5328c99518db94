#include "external.h"

#include "base/clock.h"
#include "base/key.h"
#include "base/log.h"
#include "certainty.h"
#include "engine/files/file_table.h"
#include "engine/files/orphans.h"
#include "engine/state/change_watch.h"
#include "engine/state/check_budget.h"
#include "engine/state/cold_record.h"
#include "engine/state/conflicts.h"
#include "engine/state/content.h"
#include "engine/state/freshness.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/refusals.h"
#include "engine/state/shared_scope.h"
#include "engine/state/stale.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "listing.h"

#define TREE_PAGE 256

void external_import(struct engine *engine, struct inode *directory, const char *key,
		     const struct store_entry *found)
{
	struct index *index = engine->index;
	const struct object *object = &found->object;
	uint64_t id = index_new_id(index);
	struct inode inode;
	names_init_inode(&inode, id, &object->attributes);
	certainty_note_import(directory, &inode, object);

	if (S_ISDIR(object->attributes.mode)) {
		inode.unlisted = true;
		g_strlcpy(inode.text, key, sizeof(inode.text));
	} else if (S_ISLNK(object->attributes.mode)) {
		g_strlcpy(inode.text, found->target, sizeof(inode.text));
	} else {
		struct content content;
		content_init_from_cold(&content, id, id, key, object);
		inode.content = id;
		index_add_content(index, &content);
	}
	names_add(index, directory, found->name, names_cookie_found(id), &inode);
	index_add_inode(index, &inode);
	index_put_cold_record(index, key, &(struct cold_record){*object, id, GENERATION_IMPORTED});
}

/* For a directory whose names were changed outside. A stored mtime stands, so that all nodes show the same.
 */
static void external_put_directory(struct engine *engine, struct inode *directory)
{
	struct cold_record seen;
	g_autofree char *key = NULL;
	directory->ctime_ns = clock_wall_ns();
	if (names_key(engine->index, directory, &key) < 0 || !key[0] ||
	    index_get_cold_record(engine->index, key, &seen) < 0 || !seen.object.version[0])
		directory->attributes.mtime_ns = directory->ctime_ns;
	index_put_inode(engine->index, directory);
}

/* Takes a name away, queueing nothing. */
static void external_unlink(struct engine *engine, uint64_t parent, const char *name, GArray *orphans)
{
	struct inode directory, inode;
	struct entry entry;
	if (index_get_inode(engine->index, parent, &directory) < 0 ||
	    names_child(engine->index, parent, name, &entry, &inode) < 0)
		return;
	g_autofree char *key = NULL;
	if (S_ISREG(inode.attributes.mode) && inode.names == 1 && names_key(engine->index, &inode, &key) == 0)
		g_strlcpy(inode.text, key, sizeof(inode.text));
	names_remove(engine->index, &directory, &entry, &inode);
	index_put_inode(engine->index, &inode);
	external_put_directory(engine, &directory);
	stale_mark(engine, parent, name);
	stale_mark(engine, parent, "");
	stale_mark(engine, inode.ino, "");
	if (!inode.names)
		g_array_append_val(orphans, inode.ino);
}

/* Moves what has `name` out of the way of an outside object. */
static void external_rename_ours(struct engine *engine, struct inode *directory, const char *parent_key,
				 const char *name)
{
	struct index *index = engine->index;
	struct inode inode;
	struct entry entry;
	if (names_child(index, directory->ino, name, &entry, &inode) < 0)
		return;
	uint64_t id = index_new_id(index);
	g_autofree char *suffix = g_strdup_printf(CONFLICT_MARK "%.6s-%" PRIx64, engine->node, id);
	g_autofree char *new_name = NULL, *new_key = NULL;
	/* Shortened as far as it takes to be a name that the store accepts. */
	for (int kept = (int)MIN(strlen(name), NAME_MAX - strlen(suffix)); kept >= 0; kept--) {
		g_free(new_name);
		g_free(new_key);
		new_name = g_strdup_printf("%.*s%s", kept, name, suffix);
		new_key = key_child(parent_key, new_name, S_ISDIR(entry.type));
		if (engine->store->ops->accepts(engine->store, new_key) == 0)
			break;
	}
	names_remove(index, directory, &entry, &inode);
	names_add(index, directory, new_name, names_cookie_found(id), &inode);
	index_put_inode(index, &inode);
	stale_mark(engine, directory->ino, new_name);

	g_autofree char *old_key = key_child(parent_key, name, S_ISDIR(entry.type));
	if (strlen(new_key) < KEY_BYTES)
		queue_rename(engine, old_key, new_key);
	conflicts_note(engine, new_key);
	log_warning("%s was changed both here and outside; this node's version is now %s", old_key, new_key);
}

/* The content's bytes are no longer under its cold key. */
static void external_lose_source(struct engine *engine, struct content *content, GArray *orphans)
{
	struct index *index = engine->index;
	struct inode inode;
	g_autoptr(GPtrArray) keys = NULL;
	if (index_get_inode(index, content->ino, &inode) < 0 || names_keys(index, &inode, &keys) < 0 ||
	    !keys->len)
		return; /* Whoever has it open reads its local copy, or gets ESTALE. */
	if (cold_record_find_other_name(engine, content, keys))
		return;
	if (copy_is_whole(&content->copy)) {
		content_lose_cold(content);
		index_put_content(index, content);
		queue_inode(engine, &inode);
		return;
	}
	for (unsigned i = 0; i < keys->len; i++) {
		g_autofree char *parent_key = key_parent(keys->pdata[i]);
		g_autofree char *name = key_name(keys->pdata[i]);
		g_autofree char *text =
			g_strdup_printf("%s is gone: its bytes were still under %s, which was changed "
					"outside; flush a rename before other nodes reuse the old name",
					(char *)keys->pdata[i], content->cold_key);
		log_warning("%s", text);
		refusals_note_undone(engine, keys->pdata[i], content->cold_key, text); /* I12 */
		if (names_resolve(index, parent_key, &inode) == 0)
			external_unlink(engine, inode.ino, name, orphans);
	}
}

/* Whether the inode is just what was seen under its key, with no change of ours in it. */
static bool external_is_clean(struct engine *engine, const struct inode *inode,
			      const struct cold_record *seen)
{
	struct content content;
	if (S_ISDIR(inode->attributes.mode))
		return !inode->entries && !inode->unlisted;
	if (S_ISLNK(inode->attributes.mode))
		return seen->id == inode->ino;
	return seen->id == inode->content && index_get_content(engine->index, seen->id, &content) == 0 &&
	       seen->generation == content.generation;
}

/* Forgets what was seen under `key`, and removes its name unless that holds changes of ours. */
static void external_forget(struct engine *engine, const char *key, const struct cold_record *seen,
			    GArray *orphans)
{
	struct index *index = engine->index;
	struct inode inode, directory;
	struct content content;
	g_autofree char *parent_key = key_parent(key);
	g_autofree char *name = key_name(key);
	index_delete_cold_record(index, key);
	if (names_resolve(index, key, &inode) == 0 && names_resolve(index, parent_key, &directory) == 0) {
		if (external_is_clean(engine, &inode, seen))
			external_unlink(engine, directory.ino, name, orphans);
		else
			queue_key(engine, key);
	}
	if (S_ISREG(seen->object.attributes.mode) && index_get_content(index, seen->id, &content) == 0 &&
	    strcmp(content.cold_key, key) == 0)
		external_lose_source(engine, &content, orphans);
}

/* The kernel is not told of a new name needlessly: an old one would drop a directory that a job has just
 * entered, and so break its getcwd(). */
static bool external_may_be_kept_absent(struct engine *engine, uint64_t directory, const char *key,
					const char *name)
{
	return freshness_is_in_kernel(engine->freshness, directory) && !consistency_of_name(engine, key) &&
	       !check_budget_is_looked_up(engine->check_budget, (struct check_subject){directory, name});
}

/* Gives a new object its name. Returns whether it could. */
static bool external_place(struct engine *engine, const char *key, const struct store_entry *found,
			   GArray *orphans)
{
	struct index *index = engine->index;
	g_autofree char *parent_key = key_parent(key);
	g_autofree char *twin = key_twin(key);
	struct inode directory, inode;
	struct cold_record seen;
	if (index_get_cold_record(index, twin, &seen) == 0) {
		if (key_is_directory(twin))
			return false; /* That tree has to be found gone first. */
		external_forget(engine, twin, &seen, orphans);
	}
	if (names_resolve(index, parent_key, &directory) < 0 ||
	    (directory.unlisted && strcmp(directory.text, parent_key)))
		return false; /* Removed or renamed here; it comes back when its directory will not go. */
	if (key_is_directory(key) && names_resolve(index, key, &inode) == 0) {
		index_put_cold_record(index, key,
				      &(struct cold_record){found->object, inode.ino,
							    GENERATION_IMPORTED}); /* Made on both sides. */
		return true;
	}
	struct entry entry;
	if (external_may_be_kept_absent(engine, directory.ino, key, found->name) ||
	    index_get_entry(index, directory.ino, found->name, &entry) == 0)
		stale_mark(engine, directory.ino, found->name);
	external_rename_ours(engine, &directory, parent_key, found->name);
	external_import(engine, &directory, key, found);
	external_put_directory(engine, &directory);
	stale_mark(engine, directory.ino, "");
	return true;
}

enum outcome external_apply(struct engine *engine, const char *key, const struct store_entry *found,
			    GArray *orphans)
{
	struct cold_record seen;
	bool was_seen = index_get_cold_record(engine->index, key, &seen) == 0;
	if (was_seen && found &&
	    (key_is_directory(key) ||
	     (store_compare(engine->store, seen.object.version, found->object.version) == LIKENESS_SAME &&
	      (found->object.guessed || /* A listing does not show that it is another tool's symlink. */
	       S_ISLNK(seen.object.attributes.mode) == S_ISLNK(found->object.attributes.mode)))))
		return certainty_compare(engine, key, &seen, &found->object) ? OUTCOME_CHANGED : OUTCOME_NONE;
	if (was_seen)
		external_forget(engine, key, &seen, orphans);
	bool placed =
		found && !g_str_has_prefix(key, STORE_PRIVATE) && external_place(engine, key, found, orphans);
	if (was_seen || placed)
		change_watch_note(engine, CHANGE_COLD, key);
	return !was_seen ? placed ? OUTCOME_ADDED : OUTCOME_NONE : placed ? OUTCOME_CHANGED : OUTCOME_REMOVED;
}

bool external_differs(struct engine *engine, const char *key, const struct object *found)
{
	struct cold_record seen;
	if (index_get_cold_record(engine->index, key, &seen) < 0 ||
	    (!key_is_directory(key) &&
	     store_compare(engine->store, seen.object.version, found->version) != LIKENESS_SAME))
		return true;
	if (!found->guessed)
		return !attributes_equal(&seen.object.attributes, &found->attributes);
	/* A change of attributes alone keeps the version, but moves the store's own mtime. */
	return key_is_directory(key) || found->attributes.mtime_ns > certainty_as_of_ns(&seen.object);
}

void external_restore(struct engine *engine, const char *key, const struct object *object)
{
	g_autofree char *name = key_name(key);
	g_autoptr(GArray) none = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	external_place(engine, key, &(struct store_entry){name, NULL, *object}, none);
}

void external_reap(struct engine *engine, GArray *orphans)
{
	for (unsigned i = 0; i < orphans->len; i++) {
		AUTO_FILE struct file *file = file_find(engine, g_array_index(orphans, uint64_t, i));
		if (file)
			file->replaced_ns = clock_steady_ns();
		orphans_add(engine, g_array_index(orphans, uint64_t, i));
		orphans_reap(engine, g_array_index(orphans, uint64_t, i));
	}
	g_array_set_size(orphans, 0);
}

/* Forgets a page of what was seen in `key`, or `key` itself once that is all gone. *ret_next is the directory
 * to do next. */
static int external_remove_some(struct engine *engine, const char *key, GArray *orphans, uint64_t *removed,
				char **ret_next, struct error *err)
{
	g_autoptr(GPtrArray) page = g_ptr_array_new_with_free_func(g_free);
	TRY(listing_ensure_above(engine, key, err));
	TRANSACTION(engine->index);
	TRY(names_next_cold_keys(engine->index, key, page, TREE_PAGE));
	const char *next = key;
	for (unsigned i = 0; i < page->len && next == key; i++) {
		if (key_is_directory(page->pdata[i]))
			next = page->pdata[i];
		else
			*removed += external_apply(engine, page->pdata[i], NULL, orphans) == OUTCOME_REMOVED;
	}
	if (!page->len)
		*removed += external_apply(engine, key, NULL, orphans) == OUTCOME_REMOVED;
	*ret_next = page->len ? g_strdup(next) : key_parent(key);
	return index_commit(engine->index, err);
}

int external_remove_tree(struct engine *engine, const char *key, uint64_t *removed, struct error *err)
{
	g_autoptr(GArray) orphans = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autofree char *next = g_strdup(key);
	while (strlen(next) >= strlen(key)) {
		g_autofree char *current = g_steal_pointer(&next);
		TRY(engine->stopping ? -ECANCELED
				     : external_remove_some(engine, current, orphans, removed, &next, err));
		external_reap(engine, orphans);
	}
	return 0;
}
