#include "copy.h"

#include "base/crash.h"
#include "base/log.h"
#include "engine/core/health.h"
#include "engine/state/content.h"
#include "engine/state/names.h"
#include "engine/state/queue_status.h"
#include "engine/state/quota.h"
#include "file_table.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "sync.h"
#include "trash.h"
#include "usage.h"

#include <fcntl.h>

static void copy_label(int fd, struct local_label *label, const char *key)
{
	if (strlen(key) < sizeof(label->key))
		g_strlcpy(label->key, key, sizeof(label->key));
	local_set_label(fd, label);
}

void copy_label_flushed(int fd, const struct content *content)
{
	struct local_label label = {
		.flushed = true,
		.compressed = content->copy.form == COPY_FRAMES,
		.version_hash = local_version_hash(content->cold_version),
		.sum = content->sum,
	};
	copy_label(fd, &label, content->cold_key);
}

void copy_label_unflushed(int fd, const char *key, const struct attributes *attributes)
{
	struct local_label label = {
		.mode = acl_mode_alone(attributes), .uid = attributes->uid, .gid = attributes->gid};
	copy_label(fd, &label, key);
}

bool copy_relabel_flushed(struct file *file)
{
	struct content content;
	if (index_get_content(file->engine->index, file->content, &content) < 0 ||
	    !content_flushed(&content) || !copy_is_whole(&content.copy))
		return false;
	AUTO_CLOSE int fd =
		local_open_copy(content_local(file->engine, &content), content_copy_name(&content), O_RDONLY);
	if (fd >= 0)
		copy_label_flushed(fd, &content);
	return true;
}

void copy_relabel(struct engine *engine, const struct inode *changed)
{
	struct content content;
	AUTO_FILE struct file *file = NULL;
	if (!changed->content || index_get_content(engine->index, changed->content, &content) < 0 ||
	    content_flushed(&content) || file_get(engine, changed->ino, &file) < 0)
		return;
	LOCKED(&file->lock);
	struct inode inode;
	g_autofree char *key = NULL;
	if (index_get_inode(engine->index, file->ino, &inode) < 0 ||
	    index_get_content(engine->index, file->content, &content) < 0 || content_flushed(&content) ||
	    !file->plain)
		return;
	names_key(engine->index, &inode, &key);
	AUTO_CLOSE int fd =
		local_open_copy(content_local(engine, &content), content_copy_name(&content), O_RDONLY);
	if (fd >= 0)
		copy_label_unflushed(fd, key ? key : "", &inode.attributes);
}

/* Removes a copy that the index no longer names. */
static int copy_remove(struct engine *engine, const struct content *content, struct error *err)
{
	if (!copy_is_whole(&content->copy) || health_drive_is_failing(content_drive(engine, content), NULL)) {
		trash_discard(engine, content);
		return 0;
	}
	/* I8: if this node wrote it, the index must not go back to calling it the only copy. */
	if (!content_flushed(content))
		TRY(index_sync_all(engine->index, err));
	else if (content_was_written_here(content))
		TRY(index_sync(engine->index, queue_flushed_position(engine), err));
	local_remove(content_local(engine, content), content_copy_name(content));
	return 0;
}

int copy_replace(struct file *file, uint64_t serial, const struct copy *new_copy, bool durable,
		 struct error *err)
{
	struct engine *engine = file->engine;
	struct content old, content;
	{
		TRANSACTION(engine->index);
		if (index_get_content(engine->index, file->content, &old) < 0 || old.copy.form == COPY_NONE ||
		    old.copy.serial != serial || !(content_flushed(&old) || durable))
			return error_set(err, -EBUSY, "it was changed meanwhile");
		content = old;
		content.copy = *new_copy;
		if (new_copy->form != COPY_NONE)
			content.copy.stamp = durable ? old.copy.stamp : index_new_id(engine->index);
		index_put_content(engine->index, &content);
		TRY(index_commit(engine->index, err));
	}
	CRASH_POINT("move.relocated"); /* The sweep finds the old copy, which nothing names. */
	file_note_content(file, &content);
	enum tier from = copy_tier(&old.copy),
		  to = new_copy->form == COPY_NONE ? TIER_COLD : copy_tier(new_copy);
	if (to > from)
		usage_note_demoted(engine, copy_is_whole(&old.copy) ? old.size_bytes : old.copy.disk_bytes);
	else if (to < from)
		usage_note_promoted(file, old.size_bytes);
	uint64_t kept_bytes = to == from ? new_copy->disk_bytes : 0;
	for (enum tier tier = TIER_HOT; tier < LOCAL_TIERS; tier++) {
		uint64_t bytes = copy_tier_bytes(&old.copy, tier);
		if (bytes > kept_bytes)
			quota_note_freed(engine, file->ino, tier, bytes - kept_bytes);
	}
	if (new_copy->form != COPY_NONE)
		sync_note_needed(engine);
	if (!file->handles)
		file_release_copy(file);
	struct error removal;
	if (copy_remove(engine, &old, &removal) < 0)
		log_warning("%s", removal.text);
	return 0;
}

int copy_forget(struct file *file, uint64_t serial, struct error *err)
{
	return copy_replace(file, serial, &(struct copy){COPY_NONE}, false, err);
}
