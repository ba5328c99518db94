#include "scrub_fix.h"

#include "base/crash.h"
#include "engine/access/version_open.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/files/copy.h"
#include "engine/files/copy_checksum.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/stream_table.h"
#include "engine/state/change_watch.h"
#include "engine/state/content.h"
#include "engine/state/queue.h"
#include "engine/state/stale.h"
#include "engine/versions/version_source.h"
#include "engine/versions/version_stale.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "store/checksum.h"

#include <fcntl.h>

#define COLD_READ_BYTES (8 * CHUNK_BYTES)

static bool scrub_fix_proceed(void *arg, uint64_t bytes)
{
	const struct scrub *scrub = arg;
	scrub->progress->bytes += bytes;
	return !scrub->engine->stopping && scrub->progress->report(scrub->progress);
}

int scrub_fix_check_local(const struct scrub *scrub, const struct content *content, struct error *err)
{
	struct engine *engine = scrub->engine;
	AUTO_CLOSE int fd =
		local_open_copy(content_local(engine, content), content_copy_name(content), O_RDONLY);
	struct stat copy;
	if (fd == -ENOENT)
		return error_set(err, -EBADMSG, "it is missing");
	int r = fd < 0 ? fd : fstat(fd, &copy) < 0 ? -errno : 0;
	if (r != 0) {
		error_sys(err, r, "it cannot be opened");
		return error_is_shortage(r) ? r : -EBADMSG;
	}
	if (content->copy.form == COPY_PLAIN && (uint64_t)copy.st_size != content->size_bytes)
		return error_set(err, -EBADMSG, "it has %lld bytes instead of %" PRIu64,
				 (long long)copy.st_size, content->size_bytes);

	/* It is the disk that is to be checked; and what is read for that should not stay in memory. */
	AUTO_FILE struct file *file = file_find(engine, content->ino);
	int advice = file && file->handles ? POSIX_FADV_NORMAL : POSIX_FADV_DONTNEED;
	struct checksum sum = {0};
	posix_fadvise(fd, 0, 0, advice);
	r = copy_checksum(engine, content, fd, scrub_fix_proceed, (void *)scrub, &sum, err);
	posix_fadvise(fd, 0, 0, advice);
	if (r < 0)
		return r == -ECANCELED || r == -ENOMEM ? r : -EBADMSG;
	return checksum_equal(&sum, &content->sum)
		       ? 0
		       : error_set(err, -EBADMSG, "it does not match its checksum");
}

int scrub_fix_check_unchanged(struct engine *engine, const struct content *content)
{
	struct content now;
	bool same = index_get_content(engine->index, content->id, &now) == 0 && !now.open &&
		    now.generation == content->generation && now.copy.serial == content->copy.serial &&
		    now.copy.stamp == content->copy.stamp && strcmp(now.cold_key, content->cold_key) == 0 &&
		    strcmp(now.cold_version, content->cold_version) == 0;
	return same ? 0 : OUTDATED;
}

/* Under the file's lock, so that no writer can begin meanwhile (I3). */
static int scrub_fix_write(struct file *file, const struct content *content, int fd, uint64_t offset_bytes,
			   const char *good, size_t bytes, struct error *err)
{
	g_autofree char *present = g_malloc(MAX(bytes, 1));
	if (bytes && transfer_read(fd, present, bytes, offset_bytes) == 0 && !memcmp(present, good, bytes))
		return 0;
	LOCKED(&file->lock);
	TRY(scrub_fix_check_unchanged(file->engine, content));
	int r = bytes                                    ? transfer_write(fd, good, bytes, offset_bytes)
		: ftruncate(fd, (off_t)offset_bytes) < 0 ? -errno
							 : 0;
	drive_note_written(content_drive(file->engine, content), bytes);
	return r < 0 ? error_sys(err, r, "cannot rewrite it") : 0;
}

/* A pack is never written again from a copy, so its damage counts as a change from outside. */
static int scrub_fix_read_range(struct engine *engine, const struct content *content, uint64_t offset_bytes,
				char *data, size_t bytes, struct error *err)
{
	if (version_source_is_image(content)) {
		int r = version_source_read_image(engine, content->cold_key, offset_bytes, data, bytes,
						  clock_steady_ns(), err);
		return r == -EIO ? -ESTALE : r;
	}
	int r = engine->store->ops->read(engine->store, content->cold_key, content->cold_version,
					 offset_bytes, data, bytes, NULL, err);
	TRY(health_note_cold(engine, r, err));
	engine->tier[TIER_COLD].read_bytes += bytes;
	return 0;
}

/* With a `file`, also makes its copy `fd` the same. */
static int scrub_fix_read_cold(const struct scrub *scrub, const struct content *content, struct file *file,
			       int fd, struct error *err)
{
	struct engine *engine = scrub->engine;
	AUTO_BUFFER struct buffer *buffer =
		budget_take(engine->budget, CLAMP(content->size_bytes, 1, COLD_READ_BYTES), BUDGET_WAIT);
	struct checksum sum = {0};
	uint64_t at = 0;
	do {
		size_t bytes = MIN(content->size_bytes - at, COLD_READ_BYTES);
		TRY(scrub_fix_read_range(engine, content, at, buffer->data, bytes, err));
		checksum_add(&sum, at, buffer->data, bytes);
		for (size_t done = 0; file && done < bytes; done += CHUNK_BYTES)
			TRY(scrub_fix_write(file, content, fd, at + done, buffer->data + done,
					    MIN(bytes - done, CHUNK_BYTES), err));
		at += bytes;
		if (!scrub_fix_proceed((void *)scrub, bytes))
			return -ECANCELED;
	} while (at < content->size_bytes);
	return checksum_equal(&sum, &content->sum)
		       ? 0
		       : error_set(err, -EBADMSG, "it does not match its checksum");
}

int scrub_fix_check_cold(const struct scrub *scrub, const struct content *content, struct error *err)
{
	struct store *store = scrub->engine->store;
	int r = scrub_fix_read_cold(scrub, content, NULL, -1, err);
	if ((r != -EBADMSG && r != -EIO) || version_source_is_image(content))
		return r;
	/* I7: a read accepts a file that is only presumed to be the same, whose bytes may be someone's edit.
	 */
	struct object now;
	struct error cause = {""};
	int looked = store->ops->stat(store, content->cold_key, &now, NULL, &cause);
	if (looked < 0)
		return error_set(err, looked == -ENOENT || looked == -EIO ? -ESTALE : looked, "%s",
				 cause.text);
	return store_compare(store, content->cold_version, now.version) == LIKENESS_SAME
		       ? r
		       : error_set(err, -ESTALE, "it was changed outside");
}

/* The kernel may have cached the bad bytes. */
static int scrub_fix_mark_stale(struct engine *engine, const struct content *content, struct error *err)
{
	version_open_spoil_images(engine, content->ino);
	TRY(version_stale_mark(engine, content, err));
	TRANSACTION(engine->index);
	stale_mark(engine, content->ino, "");
	return index_commit(engine->index, err);
}

int scrub_fix_patch(const struct scrub *scrub, const struct content *content, struct error *err)
{
	struct engine *engine = scrub->engine;
	AUTO_FILE struct file *file = NULL;
	if (file_get(engine, content->ino, &file) < 0)
		return OUTDATED;
	AUTO_CLOSE int fd =
		local_open_copy(content_local(engine, content), content_copy_name(content), O_RDWR);
	if (fd < 0)
		return error_sys(err, fd, "cannot rewrite it");
	TRY(scrub_fix_read_cold(scrub, content, file, fd, err));
	TRY(scrub_fix_write(file, content, fd, content->size_bytes, NULL, 0, err));
	if (fsync(fd) < 0)
		return error_sys(err, -errno, "cannot rewrite it");
	CRASH_POINT("scrub.patched");
	TRY(scrub_fix_check_local(scrub, content, err));
	return scrub_fix_mark_stale(engine, content, err);
}

static int scrub_fix_forget(struct engine *engine, const struct content *content, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	if (file_get(engine, content->ino, &file) < 0)
		return OUTDATED;
	LOCKED(&file->lock);
	TRY(scrub_fix_check_unchanged(engine, content));
	/* A writer would be handed the old backing file, and its bytes would go nowhere. */
	if (file->handles && file->backing_id)
		return error_set(err, -EBUSY, "it is open");
	stream_abandon(file);
	return copy_forget(file, content->copy.serial, err);
}

int scrub_fix_drop(struct engine *engine, const struct content *content, struct error *err)
{
	TRY(scrub_fix_forget(engine, content, err));
	return scrub_fix_mark_stale(engine, content, err);
}

int scrub_fix_upload_again(struct engine *engine, const struct content *content, bool gone, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	if (file_get(engine, content->ino, &file) < 0)
		return OUTDATED;
	LOCKED(&file->lock);
	struct content only = *content;
	struct inode inode;
	{
		TRANSACTION(engine->index);
		TRY(scrub_fix_check_unchanged(engine, content));
		TRY(index_get_inode(engine->index, content->ino, &inode));
		content_disown_cold(&only);
		if (gone) {
			index_delete_cold_record(engine->index, content->cold_key);
			change_watch_note(engine, CHANGE_COLD, content->cold_key);
			content_lose_cold(&only);
		}
		index_put_content(engine->index, &only);
		TRY(queue_inode(engine, &inode));
		TRY(index_commit(engine->index, err));
	}
	AUTO_CLOSE int fd =
		local_open_copy(content_local(engine, content), content_copy_name(content), O_RDONLY);
	if (content->copy.form == COPY_PLAIN)
		copy_label_unflushed(fd, content->cold_key, &inode.attributes);
	if (fd < 0 || fsync(fd) < 0)
		return health_local_error(content_drive(engine, content), fd < 0 ? fd : -errno, "sync a file",
					  err);
	return 0;
}
