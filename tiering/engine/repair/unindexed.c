/* Nothing here replaces a cold object: a file whose name is taken goes to lost+found. */
#include "unindexed.h"

#include "base/clock.h"
#include "base/crash.h"
#include "base/key.h"
#include "base/log.h"
#include "engine/files/copy.h"
#include "engine/namespace/listing.h"
#include "engine/state/content.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "findings.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "lost_and_found.h"
#include "scrub_fix.h"

#include <fcntl.h>

struct unindexed {
	struct engine *engine;
	struct drive *drive;
	struct local *from;
	struct progress *progress;
	struct error *err;
	GArray *names;
	const char *prefix; /* Of held objects. */
};

/* One copy that nothing names. */
struct stray {
	struct local_name name;
	struct local_label label;
	struct stat status;
};

static int unindexed_look(struct unindexed *unindexed, struct stray *stray)
{
	AUTO_CLOSE int fd = local_open_copy(unindexed->from, stray->name, O_RDONLY);
	if (fd < 0 || fstat(fd, &stray->status) < 0)
		return error_sys(unindexed->err, fd < 0 ? fd : -errno, "cannot read a copy in %s",
				 unindexed->from->path);
	if (local_get_label(fd, &stray->label) < 0)
		stray->label = (struct local_label){.uid = getuid(), .gid = getgid()};
	return 0;
}

static bool unindexed_is_named(struct engine *engine, struct local_name name)
{
	struct content content;
	int r = index_get_content(engine->index, name.content, &content);
	return r == -EIO || (r == 0 && content.copy.form != COPY_NONE && content.copy.serial == name.serial);
}

static bool unindexed_collect(void *arg, struct local_name name)
{
	struct unindexed *unindexed = arg;
	struct stray stray = {name};
	bool live = unindexed->from == unindexed->drive->local;
	if (!(live && unindexed_is_named(unindexed->engine, name)) &&
	    (unindexed_look(unindexed, &stray) < 0 || !stray.label.flushed))
		g_array_append_val(unindexed->names, name);
	return true;
}

/* Whether the cold object under the stray's key has the same bytes. If so, labels it as a copy of that. */
static bool unindexed_is_copy(struct unindexed *unindexed, const struct stray *stray)
{
	struct engine *engine = unindexed->engine;
	struct inode inode;
	struct content content;
	if (names_resolve(engine->index, stray->label.key, &inode) < 0 ||
	    index_get_content(engine->index, inode.content, &content) < 0 || !content_flushed(&content) ||
	    content.size_bytes != (uint64_t)stray->status.st_size)
		return false;
	struct error ignored;
	AUTO_CLOSE int fd = local_open_copy(unindexed->from, stray->name, O_RDONLY);
	struct transfer transfer = {fd, -1, content.size_bytes, engine->budget};
	if (transfer_run(&transfer, &content.sum, &ignored) < 0 ||
	    scrub_fix_check_cold(&(struct scrub){engine, true, unindexed->progress}, &content, &ignored) < 0)
		return false;
	copy_label_flushed(fd, &content);
	return true;
}

/* Gives the inode the name `key`, making the directories that lead there. False if a name is in the way. */
static bool unindexed_name(struct engine *engine, const char *key, struct inode *inode)
{
	struct index *index = engine->index;
	struct inode parent, child;
	struct entry entry;
	if (key_is_directory(key) || key[0] == '/' || g_str_has_prefix(key, STORE_PRIVATE) ||
	    engine->store->ops->accepts(engine->store, key) < 0 ||
	    index_get_inode(index, ROOT_INO, &parent) < 0)
		return false;
	for (const char *rest = key;; parent = child) {
		g_autofree char *name = g_strndup(rest, strcspn(rest, "/"));
		rest += strlen(name);
		bool last = !*rest++, exists = names_child(index, parent.ino, name, &entry, &child) == 0;
		if (parent.unlisted || (exists && (last || !S_ISDIR(entry.type))))
			return false;
		if (exists)
			continue;
		if (!last) { /* Its own mode is lost, so it gets one that shows nothing to others. */
			names_init_inode(&child, index_new_id(index), &inode->attributes);
			child.attributes.mode = S_IFDIR | 0700;
		}
		struct inode *named = last ? inode : &child;
		names_add(index, &parent, name, names_cookie_found(named->ino), named);
		index_add_inode(index, named);
		names_put_modified(index, &parent);
		queue_inode(engine, named);
		if (last)
			return true;
	}
}

static int unindexed_adopt(struct unindexed *unindexed, const struct stray *stray, bool by_name,
			   char **ret_key)
{
	struct engine *engine = unindexed->engine;
	const struct local_label *label = &stray->label;
	uint64_t id = engine_new_id(engine);
	struct content content;
	struct copy copy = {COPY_PLAIN, unindexed->drive->number, id, id};
	content_init_created(&content, id, &copy, clock_from_timespec(stray->status.st_mtim));
	content_note_stat(&content, &stray->status);
	content_note_fsynced(&content);
	int r = local_move(unindexed->from, stray->name, content_local(engine, &content),
			   content_copy_name(&content));
	if (r < 0)
		return error_sys(unindexed->err, r, "cannot move a copy out of %s", unindexed->from->path);
	CRASH_POINT("salvage.moved"); /* The next run finds it among the copies that nothing names. */

	struct inode inode;
	/* A write may have taken its privileges away since it was labelled. */
	names_init_inode(&inode, id,
			 &(struct attributes){S_IFREG | (label->mode & ACCESSPERMS), label->uid, label->gid,
					      content.copy_mtime_ns});
	inode.content = id;
	{
		TRANSACTION(engine->index);
		g_autofree char *name = key_name(label->key);
		index_add_content(engine->index, &content);
		if (!by_name || !unindexed_name(engine, label->key, &inode))
			lost_and_found_add(engine, &inode, name);
		names_key(engine->index, &inode, ret_key);
		TRY(index_commit(engine->index, unindexed->err));
	}
	CRASH_POINT("salvage.named");
	copy_relabel(engine, &inode);
	return 0;
}

static int unindexed_stray(struct unindexed *unindexed, struct local_name name)
{
	struct stray stray = {name};
	struct inode taken;
	const char *key = stray.label.key;
	TRY(unindexed_look(unindexed, &stray));
	if (key[0] && unindexed_is_copy(unindexed, &stray))
		return 0;
	if (!stray.status.st_size && names_resolve(unindexed->engine->index, key, &taken) == 0) {
		local_remove(unindexed->from, name); /* It has neither bytes nor a name to give. */
		return 0;
	}
	g_autofree char *new_key = NULL;
	TRY(unindexed_adopt(unindexed, &stray, true, &new_key));
	g_autofree char *remedy = g_strconcat("it is now ", new_key, NULL);
	if (!key[0])
		finding_report(unindexed->progress, new_key, true, "it is kept here", "%s of unknown name",
			       units_size((uint64_t)stray.status.st_size).text);
	else if (g_strcmp0(key, new_key) == 0)
		finding_report(unindexed->progress, key, true, "it is back under its name",
			       "it was unflushed");
	else
		finding_report(unindexed->progress, key, true, remedy,
			       "it was unflushed, and its name is taken");
	unindexed->progress->added++;
	return 0;
}

static int unindexed_newest_first(const void *a, const void *b)
{
	uint64_t one = ((const struct local_name *)a)->serial, other = ((const struct local_name *)b)->serial;
	return (one < other) - (one > other);
}

int unindexed_recover_copies(struct drive *drive, struct local *from, struct progress *progress,
			     struct error *err)
{
	struct engine *engine = drive->engine;
	g_autoptr(GArray) names = g_array_new(FALSE, FALSE, sizeof(struct local_name));
	struct unindexed unindexed = {engine, drive, from, progress, err, names};
	int r = local_scan(from, unindexed_collect, &unindexed);
	if (r < 0)
		return error_sys(err, r, "cannot read %s", from->path);
	g_array_sort(names, unindexed_newest_first); /* Two have one name if a directory was renamed. */
	for (unsigned i = 0; i < names->len; i++)
		TRY(unindexed_stray(&unindexed, g_array_index(names, struct local_name, i)));
	return 0;
}

struct creations {
	struct unindexed unindexed;
	uint64_t after_id;
};

static bool unindexed_collect_created(void *arg, struct local_name name)
{
	struct creations *creations = arg;
	struct content content;
	if (name.content > creations->after_id &&
	    index_get_content(creations->unindexed.engine->index, name.content, &content) == -ENOENT)
		g_array_append_val(creations->unindexed.names, name);
	return true;
}

int unindexed_recover_created(struct drive *drive, uint64_t after_id, bool by_name, struct error *err)
{
	struct engine *engine = drive->engine;
	g_autoptr(GArray) names = g_array_new(FALSE, FALSE, sizeof(struct local_name));
	struct creations creations = {{engine, drive, drive->local, NULL, err, names}, after_id};
	int r = local_scan(creations.unindexed.from, unindexed_collect_created, &creations);
	if (r < 0)
		return error_sys(err, r, "cannot read %s", creations.unindexed.from->path);
	g_array_sort(names, unindexed_newest_first);
	bool lists = true;
	for (unsigned i = 0; i < names->len; i++) {
		struct stray stray = {g_array_index(names, struct local_name, i)};
		g_autofree char *key = NULL;
		if (unindexed_look(&creations.unindexed, &stray) < 0 || stray.label.flushed ||
		    !stray.label.key[0] || !stray.status.st_size)
			continue;
		/* The listing of its directory may have been lost too. Without it, the name cannot be given.
		 */
		lists = lists && listing_ensure_above(engine, by_name ? stray.label.key : LOST_AND_FOUND "/",
						      err) == 0;
		TRY(unindexed_adopt(&creations.unindexed, &stray, by_name, &key));
		log_info("%s was created just before the power was lost, and is now %s", stray.label.key,
			 key);
	}
	return 0;
}

int unindexed_move_to_lost(struct drive *drive, struct local_name name, char **ret_key, struct error *err)
{
	struct engine *engine = drive->engine;
	struct unindexed unindexed = {engine, drive, drive->local, .err = err};
	struct stray stray = {name};
	TRY(listing_ensure_above(engine, LOST_AND_FOUND "/", err));
	TRY(unindexed_look(&unindexed, &stray));
	TRY(unindexed_adopt(&unindexed, &stray, false, ret_key));
	return index_sync_all(engine->index, err);
}

static int unindexed_hold(struct unindexed *unindexed, const struct store_entry *found)
{
	struct engine *engine = unindexed->engine;
	g_autofree char *held = g_strconcat(HELD_PREFIX, found->name, NULL);
	g_autofree char *key = NULL;
	struct cold_record seen;
	struct inode inode;
	{
		TRANSACTION(engine->index);
		if (index_get_cold_record(engine->index, held, &seen) != -ENOENT)
			return 0;
		names_init_inode(&inode, index_new_id(engine->index), &found->object.attributes);
		seen = (struct cold_record){found->object};
		lost_and_found_point_at_cold(engine, &inode, held, &seen);
		lost_and_found_add(engine, &inode, "renamed");
		names_key(engine->index, &inode, &key);
		TRY(index_commit(engine->index, unindexed->err));
	}
	finding_report(unindexed->progress, key, true, "it is kept here",
		       "a file was being renamed, and its old name was reused");
	unindexed->progress->added++;
	return 0;
}

static int unindexed_held_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct unindexed *unindexed = arg;
	for (const struct store_entry *found = entries; found < entries + count; found++)
		if (g_str_has_prefix(found->name, unindexed->prefix) &&
		    S_ISREG(found->object.attributes.mode))
			TRY(unindexed_hold(unindexed, found));
	return 0;
}

int unindexed_recover_held(struct engine *engine, const char *node, struct progress *progress,
			   struct error *err)
{
	g_autofree char *prefix = g_strconcat(node, "-", NULL);
	struct unindexed unindexed = {engine, .progress = progress, .err = err, .prefix = prefix};
	return listing_read(engine, HELD_PREFIX, clock_steady_ns(), unindexed_held_page, &unindexed, err);
}
