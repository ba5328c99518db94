#include "copy_check.h"

#include "base/log.h"
#include "engine/core/health.h"
#include "engine/files/copy.h"
#include "engine/files/descriptor.h"
#include "engine/files/file_table.h"
#include "engine/files/stream_table.h"
#include "engine/files/version_passthrough.h"
#include "index/contents.h"
#include "store/frames_read.h"

#include <fcntl.h>

int file_load(struct file *file, struct content *ret, struct error *err)
{
	int r = index_get_content(file->engine->index, file->content, ret);
	return r == -ENOENT ? -ESTALE : r < 0 ? error_sys(err, r, "cannot read the index") : 0;
}

int file_lose_copy(struct file *file, int cause, struct error *err)
{
	struct content content;
	TRY(file_load(file, &content, err));
	const char *why = cause == -ENODATA   ? "it is not as long as it was"
			  : cause == -EBADMSG ? "it is damaged"
					      : g_strerror(-cause);
	if (error_is_shortage(cause))
		return error_sys(err, cause, "cannot open a copy");
	if (cause != -ENODATA && cause != -ENOENT && cause != -EBADMSG)
		health_local_error(file->drive, cause, "read a copy", err);
	if (!content_flushed(&content))
		return error_set(err, -EIO, "the only copy of inode %" PRIu64 ", in %s, cannot be read: %s",
				 file->ino, content_local(file->engine, &content)->path, why);
	log_warning("the %s copy of %s will be fetched again: %s", tier_name(file->drive->tier),
		    content.cold_key, why);
	return copy_forget(file, file->serial, err) < 0 ? -EIO : 0;
}

int file_prepare_copy(struct file *file, bool for_version, struct error *err)
{
	TRY(version_passthrough_turn(file, for_version, err));
	struct engine *engine = file->engine;
	struct local *local = file_local(file);
	struct local_name name = {file->content, file->serial};
	struct stat copy;

	/* A kept id may be of a file on a disk that has since died. */
	unsigned returns = file->drive->returns;
	if (file->backing_id && file->backing_returns != returns)
		file_release_copy(file);
	file->backing_returns = returns;

	/* Read-only, or it would pass for a writer when the file is to be sealed. */
	AUTO_CLOSE int fd = file->backing_id ? -1 : local_open_copy(local, name, O_RDONLY);
	int r = file->backing_id       ? local_stat(local, name, &copy)
		: fd < 0               ? fd
		: fstat(fd, &copy) < 0 ? -errno
				       : 0;
	if (r == 0 && !file->open && (uint64_t)copy.st_size != file->size_bytes)
		r = -ENODATA;
	if (r < 0)
		return file_lose_copy(file, r, err);
	if (file->backing_id)
		return 0;
	if (local->has_leases && !for_version && !file->for_versions)
		file->backing_id = engine->hooks.attach(engine->hooks.arg, fd);
	if (!file->backing_id)
		file_keep_descriptor(file, &fd);
	return 0;
}

int file_open_frames(struct file *file)
{
	AUTO_CLOSE int fd = local_open_copy(file_local(file), file_copy_name(file), O_RDONLY);
	TRY(fd);
	if (!file->frames)
		TRY(frames_load(fd, file->size_bytes, &file->frames));
	return scope_take_fd(&fd);
}

int file_prepare_frames(struct file *file, struct error *err)
{
	AUTO_CLOSE int fd = file_open_frames(file);
	return fd < 0 ? file_lose_copy(file, fd, err) : 0;
}

void file_avoid_failing_copy(struct file *file)
{
	struct engine *engine = file->engine;
	if (!(file->plain || file->compressed) || file->handles) /* A stream passes over a failing drive. */
		return;
	/* Forgetting takes a write to the index, which would stall where a read of the copy might not. */
	bool avoid =
		health_is_stalled(file->drive) ? !file->drive->holds_index : health_probe_failed(file->drive);
	if (avoid && !health_is_failing(engine, TIER_COLD, NULL) && !stream_is_active(file))
		copy_forget(file, file->serial, NULL);
}
