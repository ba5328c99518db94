/* Reading one content's copies back, and replacing the bad one. */
#include "base/crash.h"
#include "mover/health.h"
#include "mover/namespace/listing.h"
#include "mover/placement/copy.h"
#include "mover/placement/move.h"
#include "mover/reading/stream.h"
#include "mover/repair/scrub.h"
#include "mover/writeback/queue.h"

#include <fcntl.h>

#define COLD_READ_BYTES (8 * CHUNK_BYTES)

static bool mend_proceed(void *arg, uint64_t bytes)
{
	const struct scrub *scrub = arg;
	scrub->progress->bytes += bytes;
	return !scrub->tiers->stopping && scrub->progress->report(scrub->progress);
}

int mend_check_local(const struct scrub *scrub, const struct content *content, struct error *err)
{
	struct tiers *tiers = scrub->tiers;
	AUTO_CLOSE int fd =
		local_open_copy(tiers_local(tiers, content), content_copy_name(content), O_RDONLY);
	struct stat copy;
	if (fd == -ENOENT)
		return error_set(err, -EBADMSG, "it is missing");
	int r = fd < 0 ? fd : fstat(fd, &copy) < 0 ? -errno : 0;
	if (r != 0) {
		error_sys(err, r, "it cannot be opened");
		return r == -EMFILE || r == -ENFILE || r == -ENOMEM ? r : -EBADMSG;
	}
	if (content->copy.form == COPY_PLAIN && (uint64_t)copy.st_size != content->size_bytes)
		return error_set(err, -EBADMSG, "it has %lld bytes instead of %" PRIu64,
				 (long long)copy.st_size, content->size_bytes);

	/* It is the disk that is to be checked; and what is read for that should not stay in memory. */
	AUTO_FILE struct file *file = files_find(tiers, content->ino);
	int advice = file && file->handles ? POSIX_FADV_NORMAL : POSIX_FADV_DONTNEED;
	struct checksum sum = {0};
	posix_fadvise(fd, 0, 0, advice);
	r = copy_checksum(tiers, content, fd, mend_proceed, (void *)scrub, &sum, err);
	posix_fadvise(fd, 0, 0, advice);
	if (r < 0)
		return r == -ECANCELED || r == -ENOMEM ? r : -EBADMSG;
	return checksum_equal(&sum, &content->sum)
		       ? 0
		       : error_set(err, -EBADMSG, "it does not match its checksum");
}

int mend_check_unchanged(struct tiers *tiers, const struct content *content)
{
	struct content now;
	bool same = index_get_content(tiers->index, content->id, &now) == 0 && !now.open &&
		    now.generation == content->generation && now.copy.serial == content->copy.serial &&
		    now.copy.stamp == content->copy.stamp && strcmp(now.cold_key, content->cold_key) == 0 &&
		    strcmp(now.cold_version, content->cold_version) == 0;
	return same ? 0 : -EAGAIN;
}

/* Under the file's lock, so that no writer can begin meanwhile (I3). */
static int mend_write(struct file *file, const struct content *content, int fd, uint64_t offset_bytes,
		      const char *good, size_t bytes, struct error *err)
{
	g_autofree char *present = g_malloc(MAX(bytes, 1));
	if (bytes && transfer_read(fd, present, bytes, offset_bytes) == 0 && !memcmp(present, good, bytes))
		return 0;
	LOCKED(&file->lock);
	TRY(mend_check_unchanged(file->tiers, content));
	int r = bytes                                    ? transfer_write(fd, good, bytes, offset_bytes)
		: ftruncate(fd, (off_t)offset_bytes) < 0 ? -errno
							 : 0;
	file->tiers->tier[content->copy.tier].written_bytes += bytes;
	return r < 0 ? error_sys(err, r, "cannot rewrite it") : 0;
}

/* With a `file`, also makes its copy `fd` the same. */
static int mend_read_cold(const struct scrub *scrub, const struct content *content, struct file *file, int fd,
			  struct error *err)
{
	struct tiers *tiers = scrub->tiers;
	AUTO_BUFFER struct buffer *buffer =
		budget_take(tiers->budget, CLAMP(content->size_bytes, 1, COLD_READ_BYTES), BUDGET_WAIT);
	struct checksum sum = {0};
	uint64_t at = 0;
	do {
		size_t bytes = MIN(content->size_bytes - at, COLD_READ_BYTES);
		int r = tiers->store->ops->read(tiers->store, content->cold_key, content->cold_version, at,
						buffer->data, bytes, err);
		TRY(health_note_cold(tiers, r, err));
		tiers->tier[TIER_COLD].read_bytes += bytes;
		checksum_add(&sum, at, buffer->data, bytes);
		for (size_t done = 0; file && done < bytes; done += CHUNK_BYTES)
			TRY(mend_write(file, content, fd, at + done, buffer->data + done,
				       MIN(bytes - done, CHUNK_BYTES), err));
		at += bytes;
		if (!mend_proceed((void *)scrub, bytes))
			return -ECANCELED;
	} while (at < content->size_bytes);
	return checksum_equal(&sum, &content->sum)
		       ? 0
		       : error_set(err, -EBADMSG, "it does not match its checksum");
}

int mend_check_cold(const struct scrub *scrub, const struct content *content, struct error *err)
{
	return mend_read_cold(scrub, content, NULL, -1, err);
}

/* The kernel may have cached the bad bytes. */
static int mend_mark_stale(struct tiers *tiers, uint64_t ino, struct error *err)
{
	TRANSACTION(tiers->index);
	index_put_stale(tiers->index, ino, "");
	tiers->hooks.stale(tiers->hooks.arg);
	return index_commit(tiers->index, err);
}

int mend_patch(const struct scrub *scrub, const struct content *content, struct error *err)
{
	struct tiers *tiers = scrub->tiers;
	AUTO_FILE struct file *file = NULL;
	if (files_get(tiers, content->ino, &file) < 0)
		return -EAGAIN;
	AUTO_CLOSE int fd = local_open_copy(tiers_local(tiers, content), content_copy_name(content), O_RDWR);
	if (fd < 0)
		return error_sys(err, fd, "cannot rewrite it");
	TRY(mend_read_cold(scrub, content, file, fd, err));
	TRY(mend_write(file, content, fd, content->size_bytes, NULL, 0, err));
	if (fsync(fd) < 0)
		return error_sys(err, -errno, "cannot rewrite it");
	CRASH_POINT("scrub.patched");
	TRY(mend_check_local(scrub, content, err));
	return mend_mark_stale(tiers, content->ino, err);
}

int mend_drop(struct tiers *tiers, const struct content *content, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	if (files_get(tiers, content->ino, &file) < 0)
		return -EAGAIN;
	LOCKED(&file->lock);
	TRY(mend_check_unchanged(tiers, content));
	/* A writer would be handed the old backing file, and its bytes would go nowhere. */
	if (file->handles && file->backing_id)
		return error_set(err, -EBUSY, "it is open");
	stream_abandon(file);
	TRY(move_forget(file, content->copy.serial, err));
	return mend_mark_stale(tiers, content->ino, err);
}

int mend_upload_again(struct tiers *tiers, const struct content *content, bool gone, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	if (files_get(tiers, content->ino, &file) < 0)
		return -EAGAIN;
	LOCKED(&file->lock);
	struct content only = *content;
	struct inode inode;
	{
		TRANSACTION(tiers->index);
		TRY(mend_check_unchanged(tiers, content));
		TRY(index_get_inode(tiers->index, content->ino, &inode));
		if (gone) {
			index_delete_seen(tiers->index, content->cold_key);
			listing_note_change(tiers, content->cold_key);
			only.cold_key[0] = '\0';
			only.cold_generation = 0;
		}
		only.generation += 2; /* By one, an unchanged seal would take it back. */
		only.fsynced = true;
		index_put_content(tiers->index, &only);
		TRY(queue_inode(tiers, &inode));
		TRY(index_commit(tiers->index, err));
	}
	AUTO_CLOSE int fd =
		local_open_copy(tiers_local(tiers, content), content_copy_name(content), O_RDONLY);
	if (content->copy.form == COPY_PLAIN)
		move_label_unflushed(fd, content->cold_key, &inode.attributes);
	if (fd < 0 || fsync(fd) < 0)
		return health_local_error(tiers, content->copy.tier, fd < 0 ? fd : -errno, "sync a file",
					  err);
	return 0;
}
