/* Nothing here replaces a cold object: a file whose name is taken goes to lost+found. */
#include "base/crash.h"
#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/namespace/outside.h"
#include "mover/placement/move.h"
#include "mover/repair/rebuild.h"
#include "mover/repair/recover.h"
#include "mover/repair/scrub.h"
#include "mover/writeback/queue.h"

#include <fcntl.h>

struct salvage {
	struct tiers *tiers;
	enum tier tier;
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

static int salvage_look(struct salvage *salvage, struct stray *stray)
{
	AUTO_CLOSE int fd = local_open_copy(salvage->from, stray->name, O_RDONLY);
	if (fd < 0 || fstat(fd, &stray->status) < 0)
		return error_sys(salvage->err, fd < 0 ? fd : -errno, "cannot read a copy in %s",
				 salvage->from->path);
	if (local_get_label(fd, &stray->label) < 0)
		stray->label = (struct local_label){.uid = getuid(), .gid = getgid()};
	return 0;
}

static bool salvage_is_named(struct tiers *tiers, struct local_name name)
{
	struct content content;
	int r = index_get_content(tiers->index, name.content, &content);
	return r == -EIO || (r == 0 && content.copy.form != COPY_NONE && content.copy.serial == name.serial);
}

static bool salvage_collect(void *arg, struct local_name name)
{
	struct salvage *salvage = arg;
	struct stray stray = {name};
	bool live = salvage->from == salvage->tiers->tier[salvage->tier].local;
	if (!(live && salvage_is_named(salvage->tiers, name)) &&
	    (salvage_look(salvage, &stray) < 0 || !stray.label.flushed))
		g_array_append_val(salvage->names, name);
	return true;
}

/* Whether the cold object under the stray's key has the same bytes. If so, labels it as a copy of that. */
static bool salvage_is_copy(struct salvage *salvage, const struct stray *stray)
{
	struct tiers *tiers = salvage->tiers;
	struct inode inode;
	struct content content;
	if (names_resolve(tiers->index, stray->label.key, &inode) < 0 ||
	    index_get_content(tiers->index, inode.content, &content) < 0 || !content_flushed(&content) ||
	    content.size_bytes != (uint64_t)stray->status.st_size)
		return false;
	struct error ignored;
	AUTO_CLOSE int fd = local_open_copy(salvage->from, stray->name, O_RDONLY);
	struct transfer transfer = {fd, -1, content.size_bytes, tiers->budget};
	if (transfer_run(&transfer, &content.sum, &ignored) < 0 ||
	    mend_check_cold(&(struct scrub){tiers, true, salvage->progress}, &content, &ignored) < 0)
		return false;
	move_label_flushed(fd, &content);
	return true;
}

/* Gives the inode the name `key`, making the directories that lead there. False if a name is in the way. */
static bool salvage_name(struct tiers *tiers, const char *key, struct inode *inode)
{
	struct index *index = tiers->index;
	struct inode parent, child;
	struct entry entry;
	if (key_is_directory(key) || key[0] == '/' || g_str_has_prefix(key, STORE_PRIVATE) ||
	    tiers->store->ops->accepts(tiers->store, key) < 0 ||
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
		queue_inode(tiers, named);
		if (last)
			return true;
	}
}

static int salvage_adopt(struct salvage *salvage, const struct stray *stray, bool by_name, char **ret_key)
{
	struct tiers *tiers = salvage->tiers;
	const struct local_label *label = &stray->label;
	uint64_t id = tiers_new_id(tiers);
	struct content content = {
		.id = id,
		.ino = id,
		.size_bytes = (uint64_t)stray->status.st_size,
		.generation = 2,
		.open = true, /* Sealing it will take its checksum. */
		.suspect = true,
		.fsynced = true,
		.copy_mtime_ns = clock_from_timespec(stray->status.st_mtim),
		.copy = {COPY_PLAIN, salvage->tier, id, id, (uint64_t)stray->status.st_blocks * 512},
	};
	int r = local_move(salvage->from, stray->name, tiers_local(tiers, &content),
			   content_copy_name(&content));
	if (r < 0)
		return error_sys(salvage->err, r, "cannot move a copy out of %s", salvage->from->path);
	CRASH_POINT("salvage.moved"); /* The next run finds it among the copies that nothing names. */

	struct inode inode;
	/* A write may have taken its privileges away since it was labelled. */
	names_init_inode(&inode, id,
			 &(struct attributes){S_IFREG | (label->mode & ACCESSPERMS), label->uid, label->gid,
					      content.copy_mtime_ns});
	inode.content = id;
	{
		TRANSACTION(tiers->index);
		g_autofree char *name = key_name(label->key);
		index_add_content(tiers->index, &content);
		if (!by_name || !salvage_name(tiers, label->key, &inode))
			recover_name_lost(tiers, &inode, name);
		names_key(tiers->index, &inode, ret_key);
		TRY(index_commit(tiers->index, salvage->err));
	}
	CRASH_POINT("salvage.named");
	move_relabel(tiers, &inode);
	return 0;
}

static int salvage_stray(struct salvage *salvage, struct local_name name)
{
	struct stray stray = {name};
	struct inode taken;
	const char *key = stray.label.key;
	TRY(salvage_look(salvage, &stray));
	if (key[0] && salvage_is_copy(salvage, &stray))
		return 0;
	if (!stray.status.st_size && names_resolve(salvage->tiers->index, key, &taken) == 0) {
		local_remove(salvage->from, name); /* It has neither bytes nor a name to give. */
		return 0;
	}
	g_autofree char *new_key = NULL;
	TRY(salvage_adopt(salvage, &stray, true, &new_key));
	g_autofree char *remedy = g_strconcat("it is now ", new_key, NULL);
	if (!key[0])
		finding_report(salvage->progress, new_key, true, "it is kept here", "%s of unknown name",
			       units_size((uint64_t)stray.status.st_size).text);
	else if (g_strcmp0(key, new_key) == 0)
		finding_report(salvage->progress, key, true, "it is back under its name", "it was unflushed");
	else
		finding_report(salvage->progress, key, true, remedy,
			       "it was unflushed, and its name is taken");
	salvage->progress->added++;
	return 0;
}

static int salvage_newest_first(const void *a, const void *b)
{
	uint64_t one = ((const struct local_name *)a)->serial, other = ((const struct local_name *)b)->serial;
	return (one < other) - (one > other);
}

int salvage_copies(struct tiers *tiers, enum tier tier, struct local *from, struct progress *progress,
		   struct error *err)
{
	g_autoptr(GArray) names = g_array_new(FALSE, FALSE, sizeof(struct local_name));
	struct salvage salvage = {tiers, tier, from, progress, err, names};
	int r = local_scan(from, salvage_collect, &salvage);
	if (r < 0)
		return error_sys(err, r, "cannot read %s", from->path);
	g_array_sort(names, salvage_newest_first); /* Two have one name if a directory was renamed. */
	for (unsigned i = 0; i < names->len; i++)
		TRY(salvage_stray(&salvage, g_array_index(names, struct local_name, i)));
	return 0;
}

int salvage_to_lost(struct tiers *tiers, enum tier tier, struct local_name name, char **ret_key,
		    struct error *err)
{
	struct salvage salvage = {tiers, tier, tiers->tier[tier].local, .err = err};
	struct stray stray = {name};
	TRY(listing_ensure_above(tiers, RECOVER_LOST_AND_FOUND "/", err));
	TRY(salvage_look(&salvage, &stray));
	TRY(salvage_adopt(&salvage, &stray, false, ret_key));
	return index_sync(tiers->index, index_position(tiers->index), err);
}

static int salvage_hold(struct salvage *salvage, const struct store_entry *found)
{
	struct tiers *tiers = salvage->tiers;
	g_autofree char *held = g_strconcat(HELD_PREFIX, found->name, NULL);
	g_autofree char *key = NULL;
	struct seen seen;
	struct inode inode;
	{
		TRANSACTION(tiers->index);
		if (index_get_seen(tiers->index, held, &seen) != -ENOENT)
			return 0;
		names_init_inode(&inode, index_new_id(tiers->index), &found->object.attributes);
		seen = (struct seen){found->object};
		recover_point_at_cold(tiers, &inode, held, &seen);
		recover_name_lost(tiers, &inode, "renamed");
		names_key(tiers->index, &inode, &key);
		TRY(index_commit(tiers->index, salvage->err));
	}
	finding_report(salvage->progress, key, true, "it is kept here",
		       "a file was being renamed, and its old name was reused");
	salvage->progress->added++;
	return 0;
}

static int salvage_held_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct salvage *salvage = arg;
	for (const struct store_entry *found = entries; found < entries + count; found++)
		if (g_str_has_prefix(found->name, salvage->prefix) && S_ISREG(found->object.attributes.mode))
			TRY(salvage_hold(salvage, found));
	return 0;
}

int salvage_held(struct tiers *tiers, const char *node, struct progress *progress, struct error *err)
{
	g_autofree char *prefix = g_strconcat(node, "-", NULL);
	struct salvage salvage = {tiers, .progress = progress, .err = err, .prefix = prefix};
	return listing_read(tiers, HELD_PREFIX, clock_steady_ns(), salvage_held_page, &salvage, err);
}
