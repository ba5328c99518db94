#include "durability.h"

#include "base/crash.h"
#include "descriptor.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/state/content.h"
#include "engine/state/names.h"
#include "file_table.h"
#include "index/contents.h"
#include "index/pending.h"
#include "sync.h"
#include "tier_recorder.h"
#include "writing.h"

#include <fcntl.h>

static int durability_mark_fsynced(struct file *file, uint64_t serial, struct error *err)
{
	LOCKED(&file->lock);
	TRY(writing_record_stat(file, false, err));
	TRANSACTION(file->engine->index);
	struct inode inode;
	struct content content;
	TRY(writing_load(file, &inode, &content, err));
	if (content.fsynced || content_flushed(&content))
		return 0;
	if (content.copy.serial != serial)
		return OUTDATED;
	content_note_fsynced(&content);
	return writing_store(file, &inode, &content, err);
}

/* OUTDATED if the file has another copy by now. */
static int durability_try_sync(struct file *file, struct error *err)
{
	struct engine *engine = file->engine;
	struct inode inode;
	struct content content;
	TRY(writing_load(file, &inode, &content, err));
	if (!content_flushed(&content)) {
		struct copy_fd copy = file_descriptor(file, false);
		/* Frames become the only copy when the key that they were read from changes outside. */
		if (copy.fd == -ENODATA && content.copy.form == COPY_FRAMES) {
			LOCKED(&file->lock);
			if (file->serial != content.copy.serial)
				return OUTDATED;
			copy.fd = local_open_copy(file_local(file), file_copy_name(file), O_RDONLY);
		}
		int r = copy.fd < 0 ? copy.fd : fsync(copy.fd) < 0 ? -errno : 0;
		copy_fd_done(&copy);
		if (r == 0 && !content.fsynced)
			r = local_sync_name(content_local(engine, &content), content_copy_name(&content));
		if (r < 0)
			return health_local_error(content_drive(engine, &content), r, "sync a file", err);
		CRASH_POINT("fsync.data");
		TRY(durability_mark_fsynced(file, content.copy.serial, err));
	}
	return 0;
}

int durability_sync_copy(struct file *file, struct error *err)
{
	int r;
	do
		r = durability_try_sync(file, err);
	while (r == OUTDATED);
	return r;
}

int durability_sync(struct file *file, struct error *err)
{
	struct engine *engine = file->engine;
	TRY(durability_sync_copy(file, err));
	TRY(index_sync_all(engine->index, err));
	CRASH_POINT("fsync.index");
	tier_recorder_catch_up(engine);
	return 0;
}

static bool durability_replaces(struct engine *engine, const struct inode *inode,
				const struct content *content)
{
	struct cold_record seen;
	g_autofree char *key = NULL;
	return content->cold_key[0] || (names_key(engine->index, inode, &key) == 0 &&
					index_get_cold_record(engine->index, key, &seen) != -ENOENT);
}

bool durability_has_cold_version(struct file *file)
{
	struct inode inode;
	struct content content;
	return writing_load(file, &inode, &content, NULL) < 0 ||
	       durability_replaces(file->engine, &inode, &content);
}

/* The bytes that a writer does not touch must be on disk too, if the copy is to be kept (I1). */
static int durability_sync_base(struct file *file, struct error *err)
{
	AUTO_CLOSE int fd = local_open_copy(file_local(file), file_copy_name(file), O_RDONLY);
	int r = fd < 0          ? fd
		: fsync(fd) < 0 ? -errno
				: local_sync_name(file_local(file), file_copy_name(file));
	return r < 0 ? health_local_error(file->drive, r, "sync a file", err) : 0;
}

int durability_promise(struct file *file, struct error *err)
{
	struct engine *engine = file->engine;
	struct inode inode;
	struct content content;
	LOCKED(&file->lock);
	TRY(writing_load(file, &inode, &content, err));
	if (!file->backing_id || !content.open || content.promised)
		return 0;
	bool replaces = durability_replaces(engine, &inode, &content);
	if (replaces && content.size_bytes && !content.fsynced && !sync_covers(engine, &content.copy))
		TRY(durability_sync_base(file, err));
	{
		TRANSACTION(engine->index);
		TRY(writing_load(file, &inode, &content, err));
		content_promise(&content);
		TRY(writing_store(file, &inode, &content, err));
	}
	/* A file that replaces nothing is kept anyway, and the rename that changes that comes later. */
	return replaces ? index_sync_all(engine->index, err) : 0;
}

int durability_note_renamed(struct engine *engine, const struct inode *inode, struct error *err)
{
	struct content content;
	AUTO_FILE struct file *file = NULL;
	if (!inode->content || index_get_content(engine->index, inode->content, &content) < 0 ||
	    content_flushed(&content) || content.fsynced || !durability_replaces(engine, inode, &content) ||
	    file_get(engine, inode->ino, &file) < 0)
		return 0;
	return local_is_written_out(content_local(engine, &content), content_copy_name(&content))
		       ? durability_sync_copy(file, err)
		       : 0;
}
