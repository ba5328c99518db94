#include "comeback.h"

#include "base/log.h"
#include "disk_life.h"
#include "engine/files/file_table.h"
#include "engine/files/writing.h"
#include "engine/state/content.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/stale.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "lost_and_found.h"
#include "recover.h"

/* Under a live mount a content must keep its inode, so the name gets a new one. */
static int comeback_set_aside(struct engine *engine, struct inode *torn, struct content *content,
			      const char *key, struct cold_record *seen)
{
	struct index *index = engine->index;
	struct inode parent, inode;
	struct entry entry;
	TRY(index_get_inode(index, torn->parent, &parent));
	TRY(index_get_entry(index, torn->parent, torn->name, &entry));
	content_lose_cold(content);
	names_init_inode(&inode, index_new_id(index), &torn->attributes);
	inode.certainty = torn->certainty;
	lost_and_found_point_at_cold(engine, &inode, key, seen);
	names_remove(index, &parent, &entry, torn);
	names_add(index, &parent, entry.name, entry.cookie, &inode);
	index_add_inode(index, &inode);
	index_put_inode(index, &parent);
	stale_mark(engine, parent.ino, entry.name);
	stale_mark(engine, parent.ino, "");
	stale_mark(engine, torn->ino, "");
	lost_and_found_add(engine, torn, entry.name);
	log_warning(
		"changes to %s were never synced before its disk went away, so they do not replace the cold "
		"copy; they are in " LOST_AND_FOUND "/%s",
		entry.name, torn->name);
	return queue_inode(engine, &inode);
}

struct comeback {
	struct drive *drive;
	struct local *local;
	struct error *err;
	int result;
};

/* A sealed copy has a checksum, which its upload checks. */
static bool comeback_judge(void *arg, uint64_t id)
{
	struct comeback *comeback = arg;
	struct engine *engine = comeback->drive->engine;
	struct content content;
	struct stat copy;
	AUTO_FILE struct file *file = NULL;
	if (index_get_content(engine->index, id, &content) < 0 || !content.open ||
	    content.copy.drive != comeback->drive->number ||
	    local_stat(comeback->local, content_copy_name(&content), &copy) < 0 ||
	    file_get(engine, content.ino, &file) < 0)
		return true;

	uint64_t serial = content.copy.serial;
	struct inode inode;
	struct cold_record seen;
	g_autofree char *key = NULL;
	LOCKED(&file->lock);
	TRANSACTION(engine->index);
	if (writing_load(file, &inode, &content, comeback->err) < 0 || !content.open || !inode.names ||
	    content.copy.serial != serial || !recover_find_original(engine, &inode, &content, &key, &seen))
		return true;
	enum content_fate fate = content_judge_power_loss(&content, &copy, true);
	if (fate == FATE_KEPT)
		return true;
	if (fate == FATE_KEPT_WITH_OLD || inode.names > 1)
		recover_keep_original(engine, &inode, &content, key, &seen);
	else if (comeback_set_aside(engine, &inode, &content, key, &seen) < 0)
		comeback->result = error_set(comeback->err, -EIO, "cannot read the index");
	if (comeback->result < 0)
		return false;
	content_resume_write(&content, &copy);
	index_put_content(engine->index, &content);
	if ((comeback->result = index_commit(engine->index, comeback->err)) == 0)
		file_note_content(file, &content);
	return comeback->result == 0;
}

int comeback_recover(struct drive *drive, struct local *local, struct error *err)
{
	struct index *index = drive->engine->index;
	struct comeback comeback = {drive, local, err};
	struct meta meta;
	if (index_scan_unflushed(index, comeback_judge, &comeback) < 0)
		return error_set(err, -EIO, "cannot read the index");
	TRY(comeback.result);
	if (!drive->disk) { /* The mount's record of its disks lacks this one. */
		TRANSACTION(index);
		if (index_get_meta(index, &meta) < 0)
			return error_set(err, -EIO, "cannot read the index");
		disk_life_forget(meta.boot, sizeof(meta.boot));
		index_put_meta(index, &meta);
		TRY(index_commit(index, err));
	}
	return index_sync_all(index, err);
}
