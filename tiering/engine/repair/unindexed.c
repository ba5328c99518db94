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
#include "sweep.h"

#include <fcntl.h>

struct unindexed {
	struct engine *engine;
	struct progress *progress;
	struct error *err;
	GArray *places;
	const char *prefix; /* Of held objects. */
};

/* Of a copy that nothing names. */
struct place {
	struct drive *drive;
	struct local *from;
	struct local_name name;
	int64_t mtime_ns;
};

struct stray {
	struct place place;
	struct local_label label;
	struct stat status;
};

/* Through one folder of copies. */
struct search {
	struct unindexed *unindexed;
	struct drive *drive;
	struct local *from;
	uint64_t after_id;
};

static int unindexed_look(struct unindexed *unindexed, struct stray *stray)
{
	AUTO_CLOSE int fd = local_open_copy(stray->place.from, stray->place.name, O_RDONLY);
	if (fd < 0 || fstat(fd, &stray->status) < 0)
		return error_sys(unindexed->err, fd < 0 ? fd : -errno, "cannot read a copy in %s",
				 stray->place.from->path);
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

static void unindexed_note_found(const struct search *search, struct local_name name)
{
	struct place place = {search->drive, search->from, name};
	struct stat status;
	if (local_stat(place.from, name, &status) == 0)
		place.mtime_ns = clock_from_timespec(status.st_mtim);
	g_array_append_val(search->unindexed->places, place);
}

static bool unindexed_collect(void *arg, struct local_name name)
{
	struct search *search = arg;
	struct stray stray = {{search->drive, search->from, name}};
	bool live = search->from == search->drive->local;
	if (!(live && unindexed_is_named(search->unindexed->engine, name)) &&
	    (unindexed_look(search->unindexed, &stray) < 0 || !stray.label.flushed))
		unindexed_note_found(search, name);
	return true;
}

static int unindexed_search(struct search search, bool (*collect)(void *arg, struct local_name name))
{
	int r = local_scan(search.from, collect, &search);
	return r < 0 ? error_sys(search.unindexed->err, r, "cannot read %s", search.from->path) : 0;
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
	AUTO_CLOSE int fd = local_open_copy(stray->place.from, stray->place.name, O_RDONLY);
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
	struct copy copy = {COPY_PLAIN, stray->place.drive->number, id, id};
	content_init_created(&content, id, &copy, clock_from_timespec(stray->status.st_mtim));
	content_note_stat(&content, &stray->status);
	content_note_fsynced(&content);
	int r = local_move(stray->place.from, stray->place.name, content_local(engine, &content),
			   content_copy_name(&content));
	if (r < 0)
		return error_sys(unindexed->err, r, "cannot move a copy out of %s", stray->place.from->path);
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

static int unindexed_stray(struct unindexed *unindexed, struct place place)
{
	struct stray stray = {place};
	struct inode taken;
	const char *key = stray.label.key;
	TRY(unindexed_look(unindexed, &stray));
	if (key[0] && unindexed_is_copy(unindexed, &stray))
		return 0;
	if (!stray.status.st_size && names_resolve(unindexed->engine->index, key, &taken) == 0) {
		local_remove(place.from, place.name); /* It has neither bytes nor a name to give. */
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

/* Two have one name if a directory was renamed, and they may be on different drives. Ids alone would mislead:
 * a move gives an old file a new serial, and an overwrite keeps its content's id. */
static int unindexed_newest_first(const void *a, const void *b)
{
	const struct place *one = a, *other = b;
	if (one->mtime_ns != other->mtime_ns)
		return one->mtime_ns < other->mtime_ns ? 1 : -1;
	return (one->name.serial < other->name.serial) - (one->name.serial > other->name.serial);
}

static int unindexed_take_found(struct unindexed *unindexed)
{
	g_array_sort(unindexed->places, unindexed_newest_first);
	for (unsigned i = 0; i < unindexed->places->len; i++)
		TRY(unindexed_stray(unindexed, g_array_index(unindexed->places, struct place, i)));
	g_array_set_size(unindexed->places, 0);
	return 0;
}

/* Adds each folder that it opens to `folders`. */
static int unindexed_search_strays(struct unindexed *unindexed, struct drive *drive, GPtrArray *folders)
{
	g_autoptr(GDir) directory = g_dir_open(drive->path, 0, NULL);
	for (const char *name; directory && (name = g_dir_read_name(directory));) {
		struct local *strays;
		if (!g_str_has_prefix(name, RECOVER_STRAYS "-"))
			continue;
		TRY(local_open(drive->path, name, &strays, unindexed->err));
		g_ptr_array_add(folders, strays);
		TRY(unindexed_search((struct search){unindexed, drive, strays}, unindexed_collect));
	}
	return 0;
}

static void unindexed_close_folder(void *folder)
{
	local_close(folder);
}

int unindexed_recover_copies(struct engine *engine, bool resumed, struct progress *progress,
			     struct error *err)
{
	g_autoptr(GArray) places = g_array_new(FALSE, FALSE, sizeof(struct place));
	g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(unindexed_close_folder);
	struct unindexed unindexed = {engine, progress, err, places};
	/* What an interrupted run had moved was next in its order. */
	FOR_EACH_DRIVE (drive, engine)
		if (resumed)
			TRY(unindexed_search((struct search){&unindexed, drive, drive->local},
					     unindexed_collect));
	TRY(unindexed_take_found(&unindexed));
	FOR_EACH_DRIVE (drive, engine)
		TRY(unindexed_search_strays(&unindexed, drive, folders));
	return unindexed_take_found(&unindexed);
}

static bool unindexed_collect_created(void *arg, struct local_name name)
{
	struct search *search = arg;
	struct content content;
	if (name.content > search->after_id &&
	    index_get_content(search->unindexed->engine->index, name.content, &content) == -ENOENT)
		unindexed_note_found(search, name);
	return true;
}

int unindexed_recover_created(struct engine *engine, const uint64_t after_ids[DRIVES_MAX], bool by_name,
			      struct error *err)
{
	g_autoptr(GArray) places = g_array_new(FALSE, FALSE, sizeof(struct place));
	struct unindexed unindexed = {engine, NULL, err, places};
	FOR_EACH_DRIVE (drive, engine)
		if (after_ids[drive->number])
			TRY(unindexed_search(
				(struct search){&unindexed, drive, drive->local, after_ids[drive->number]},
				unindexed_collect_created));
	g_array_sort(places, unindexed_newest_first);
	bool lists = true;
	for (unsigned i = 0; i < places->len; i++) {
		struct stray stray = {g_array_index(places, struct place, i)};
		g_autofree char *key = NULL;
		if (unindexed_look(&unindexed, &stray) < 0 || stray.label.flushed || !stray.label.key[0] ||
		    !stray.status.st_size)
			continue;
		/* The listing of its directory may have been lost too. Without it, the name cannot be given.
		 */
		lists = lists && listing_ensure_above(engine, by_name ? stray.label.key : LOST_AND_FOUND "/",
						      err) == 0;
		TRY(unindexed_adopt(&unindexed, &stray, by_name, &key));
		log_info("%s was created just before the power was lost, and is now %s", stray.label.key,
			 key);
	}
	return 0;
}

int unindexed_move_to_lost(struct drive *drive, struct local_name name, char **ret_key, struct error *err)
{
	struct engine *engine = drive->engine;
	struct unindexed unindexed = {engine, .err = err};
	struct stray stray = {{drive, drive->local, name}};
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
