/* Making a backup. It is no snapshot: each entry stands alone, and says which object it is about. */
#include "backup.h"

#include "backup_file.h"
#include "base/crash.h"
#include "base/key.h"
#include "engine/commands/walk.h"
#include "engine/core/health.h"
#include "engine/files/room.h"
#include "engine/files/writing.h"
#include "engine/state/cold_record.h"
#include "engine/state/names.h"
#include "engine/state/pin_table.h"
#include "engine/state/queue.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "index/saved.h"

#include <fcntl.h>

struct backup {
	struct engine *engine;
	struct backup_writer *writer;
	struct progress *progress;
	struct attributes root; /* As a new index would have them. */
	int result;
	/* The inode in hand. */
	struct inode inode;
	struct content content;
	bool is_pinned;
	struct pinned pinned;
};

/* What the cold tier has under `key`, if that is the inode in hand. */
static bool backup_find_cold(struct backup *backup, const char *key, struct cold_record *ret)
{
	const struct inode *inode = &backup->inode;
	int r = index_get_cold_record(backup->engine->index, key, ret);
	if (r == -EIO)
		backup->result = r;
	if (r < 0 || S_ISDIR(inode->attributes.mode))
		return r == 0;
	if (!inode->content)
		return ret->id == inode->ino;
	return ret->id == inode->content && ret->generation == backup->content.generation;
}

static void backup_set_attributes(json_t *line, const struct attributes *attributes)
{
	json_object_update_new(
		line, json_pack("{sI,sI,sI,sI}", "mode", (json_int_t)acl_mode_alone(attributes), "uid",
				(json_int_t)attributes->uid, "gid", (json_int_t)attributes->gid,
				"stored_mtime_ns", (json_int_t)attributes->mtime_ns));
	g_autofree char *acls = acl_format(attributes);
	if (acls) /* A release that knows no ACLs takes the narrow mode. */
		json_object_update_new(line, json_pack("{ss,sI}", "acls", acls, "mode_with_acls",
						       (json_int_t)attributes->mode));
}

static bool backup_add_xattr(void *arg, const char *name)
{
	struct backup *backup = arg;
	g_autoptr(GBytes) value = NULL;
	int r = index_get_xattr(backup->engine->index, backup->inode.ino, name, &value);
	if (r == 0) {
		g_autofree char *text =
			g_base64_encode(g_bytes_get_data(value, NULL), g_bytes_get_size(value));
		backup_write(backup->writer, json_pack("{so,ss}", "xattr", backup_text(name), "value", text));
	} else if (r == -EIO) {
		backup->result = r;
	}
	return true;
}

static bool backup_add_link(void *arg, uint64_t parent, const char *name)
{
	struct backup *backup = arg;
	g_autofree char *above = NULL;
	if (names_key_of(backup->engine->index, parent, &above) < 0)
		return true;
	g_autofree char *key = key_child(above, name, false);
	struct cold_record seen;
	json_t *version = backup_find_cold(backup, key, &seen) ? backup_text(seen.object.version) : NULL;
	backup_write(backup->writer, json_pack("{so,so*}", "link", backup_text(key), "version", version));
	return true;
}

/* The mode and owner, if a listing would not give them. `seen` is NULL if the cold tier lacks the inode. */
static const struct attributes *backup_attributes(struct backup *backup, const struct cold_record *seen)
{
	const struct attributes *own = &backup->inode.attributes, *root = &backup->root;
	if (backup->inode.ino == ROOT_INO)
		return attributes_grant_alike(own, root) ? NULL : own;
	if (seen)
		return backup->engine->store->remote && !seen->object.guessed &&
				       !seen->object.attributes.defaulted
			       ? &seen->object.attributes
			       : NULL;
	return backup->inode.content || S_ISLNK(own->mode) ? NULL : own; /* A copy's label has a file's. */
}

static int backup_add_entry(struct backup *backup, const char *name_key)
{
	struct index *index = backup->engine->index;
	const struct inode *inode = &backup->inode;
	const char *key = name_key;
	struct cold_record seen;
	bool stored = backup_find_cold(backup, key, &seen);
	/* A rename that is still queued would be lost with the index. */
	if (!stored && inode->content && content_flushed(&backup->content) &&
	    !g_str_has_prefix(backup->content.cold_key, HELD_PREFIX))
		stored = backup_find_cold(backup, key = backup->content.cold_key, &seen);
	const struct attributes *attributes = backup_attributes(backup, stored ? &seen : NULL);
	if (!attributes && !backup->is_pinned && !inode->has_xattrs && inode->names == 1)
		return 0;

	json_t *line = json_pack("{so}", "path", backup_text(key));
	if (stored && !key_is_directory(key))
		json_object_set_new(line, "version", backup_text(seen.object.version));
	if (inode->content)
		json_object_update_new(line, json_pack("{sI,sI}", "size_bytes",
						       (json_int_t)backup->content.size_bytes, "mtime_ns",
						       (json_int_t)inode->attributes.mtime_ns));
	if (attributes)
		backup_set_attributes(line, attributes);
	if (inode->rdev)
		json_object_set_new(line, "rdev", json_integer(inode->rdev));
	if (backup->is_pinned)
		json_object_update_new(line, json_pack("{ss,sI}", "pin", tier_name(backup->pinned.tier),
						       "pin_until_ns", (json_int_t)backup->pinned.until_ns));
	backup_write(backup->writer, line);
	backup->progress->files++;
	if (inode->has_xattrs)
		TRY(index_scan_xattrs(index, inode->ino, backup_add_xattr, backup));
	return inode->names > 1 ? index_scan_links(index, inode->ino, backup_add_link, backup) : 0;
}

static int backup_visit(void *arg, const struct inode *inode)
{
	struct backup *backup = arg;
	struct engine *engine = backup->engine;
	int r = pin_table_any(engine) ? index_get_pin(engine->index, inode->ino, &backup->pinned) : -ENOENT;
	if (r == -EIO)
		return r;
	backup->is_pinned = r == 0;
	bool listed_in_full =
		!engine->store->remote && inode->content && !inode->has_xattrs && inode->names == 1;
	if (!inode->names || (listed_in_full && !backup->is_pinned))
		return 0;
	backup->inode = *inode;
	g_autofree char *key = NULL;
	r = names_key(engine->index, inode, &key);
	if (r == 0 && inode->content &&
	    (r = index_get_content(engine->index, inode->content, &backup->content)) == 0)
		writing_look(engine, &backup->inode, &backup->content);
	if (r == 0)
		r = backup_add_entry(backup, key);
	return r == -EIO ? r : backup->result;
}

static int backup_fill(const struct drive *drive, int fd, struct progress *progress, struct error *err)
{
	struct engine *engine = drive->engine;
	const struct config *config = engine->config;
	g_autoptr(compressor_t) compressor = compressor_new(fd);
	struct backup_writer *writer = &(struct backup_writer){compressor};
	g_autofree struct backup *backup = g_new0(struct backup, 1);
	struct object root = {
		.attributes = {S_IFDIR | config->cold.directory_mode, config->cold.uid, config->cold.gid, 0}};
	if (!engine->store->remote)
		engine->store->ops->stat(engine->store, "", &root, NULL, err);
	backup->engine = engine;
	backup->writer = writer;
	backup->progress = progress;
	backup->root = root.attributes;

	backup_write(writer,
		     json_pack("{si,ss,so,so,sI}", "format", BACKUP_FORMAT, "node", engine->node, "host",
			       backup_text(g_get_host_name()), "index", backup_text(config->index_path),
			       "time_ns", (json_int_t)clock_wall_ns()));
	int r = walk_inodes(engine, backup_visit, backup, progress, err);
	if (r < 0)
		return r == -EIO ? error_sys(err, r, "cannot read the index") : r;
	r = backup_writer_end(writer);
	if (r == 0 && fsync(fd) < 0)
		r = -errno;
	return r < 0 ? error_sys(err, r, "cannot write to %s", drive->path) : 0;
}

static int backup_upload(struct engine *engine, int fd, struct progress *progress, struct error *err)
{
	struct store *store = engine->store;
	g_autofree char *key = backup_key(engine->node);
	struct object present, made;
	if (health_is_failing(engine, TIER_COLD, err))
		return -EHOSTUNREACH;
	if (!store->remote)
		TRY(health_check_cold(engine, err));
	int r = store->ops->stat(store, key, &present, NULL, err);
	if (r < 0 && r != -ENOENT)
		return r;
	struct write_id write_id = cold_record_write_id(engine, key, engine_new_id(engine), 0);
	/* It names files whatever their directories' modes. */
	struct store_change change = {key,
				      {S_IFREG | 0600, geteuid(), getegid(), clock_wall_ns()},
				      write_id.text,
				      NULL,
				      r == 0 ? &present : NULL};
	return store->ops->put(store, &change, &(struct store_source){fd, progress->bytes, NULL}, &made, err);
}

/* A hot drive that is well and has room, and if possible one that the index does not die with. */
static const struct drive *backup_choose_drive(struct engine *engine)
{
	const struct drive *best = NULL;
	FOR_EACH_DRIVE_OF (drive, engine, TIER_HOT)
		if (!drive->drained && room_disk_bytes(drive) > 0 &&
		    (!best || (best->holds_index && !drive->holds_index)))
			best = drive;
	return best ? best : drive_from(engine, TIER_HOT, LOCAL_TIERS);
}

int backup_make(struct engine *engine, struct progress *progress, struct error *err)
{
	const struct drive *drive = backup_choose_drive(engine);
	g_autofree char *path = backup_path_on(drive, engine->node);
	g_autofree char *latest = backup_local_path(engine, engine->node);
	g_autofree char *draft = g_strconcat(drive->path, "/backup.new", NULL);
	AUTO_CLOSE int fd = open(draft, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (fd < 0)
		return error_sys(err, -errno, "cannot create %s", draft);
	int r = backup_fill(drive, fd, progress, err);
	/* A node that only reads leaves nothing in the cold tier. */
	bool needless = r == 0 && !progress->files && access(latest, F_OK) < 0;
	if (r == 0 && !needless && rename(draft, path) < 0)
		r = error_sys(err, -errno, "cannot create %s", path);
	if (r < 0 || needless) {
		unlink(draft);
		return r;
	}
	CRASH_POINT("backup.written");
	progress->bytes = (uint64_t)lseek(fd, 0, SEEK_END);
	if (!engine->read_only)
		return backup_upload(engine, fd, progress, err);
	return error_set(&progress->note, 0, "the mount is read-only, so the backup is only in %s", path);
}
