#include "write.h"

#include "base/clock.h"
#include "engine/core/health.h"
#include "engine/files/descriptor.h"
#include "engine/files/page_cache.h"
#include "engine/files/writing.h"
#include "engine/placement/growth.h"
#include "shorten.h"
#include "writable.h"

#include <fcntl.h>

#define BEHIND_BYTES (8 << 20)

/* What the caller asked for may be at fault, rather than the disk. */
static int file_explain(struct file *file, int code, const char *doing, struct error *err)
{
	if (code == -EFBIG || code == -EINVAL || code == -EOPNOTSUPP || code == -ENXIO)
		return code;
	return health_local_error(file->drive, code == -ENOENT ? -EIO : code, doing, err);
}

int file_check_size(const struct file *file, uint64_t size_bytes)
{
	uint64_t bytes_max = file->engine->store->object_bytes_max;
	return bytes_max && size_bytes > bytes_max ? -EFBIG : 0;
}

static int file_begin_change(struct growth_change *change, unsigned flags, struct error *err)
{
	struct file *file = change->file;
	if (!file->open) {
		lock_take(&file->lock);
		int r = writable_begin(file, flags & WRITE_MAPPED, change->waiter, err);
		lock_release(&file->lock);
		TRY(r);
		TRY(writing_note_writer(file, flags & WRITE_APPEND, err));
	}
	return growth_begin(change);
}

/* Ends a change that gave `result`, after giving up its descriptor: an open one would keep the copy in place.
 */
static int file_end_change(struct growth_change *change, const struct copy_fd *copy, int result,
			   const char *doing, struct error *err)
{
	copy_fd_done(copy);
	int r = growth_end(change, result);
	return r == 0 || r == PARKED ? r : file_explain(change->file, r, doing, err);
}

/* A served write costs one more copy than the disk's own. Having the disk work meanwhile, and not only at the
 * fsync, wins that time back. */
static void file_write_behind(struct file *file, uint64_t offset_bytes, size_t bytes)
{
	uint64_t end_bytes = offset_bytes + bytes, boundary_bytes = end_bytes - end_bytes % BEHIND_BYTES;
	if (boundary_bytes <= offset_bytes)
		return;
	/* Read-only, as the writer may have closed the file by now, and this must not pass for one. */
	AUTO_COPY_FD struct copy_fd copy = file_descriptor(file, false);
	if (copy.fd >= 0)
		sync_file_range(copy.fd, (off_t)(boundary_bytes - BEHIND_BYTES), BEHIND_BYTES,
				SYNC_FILE_RANGE_WRITE);
}

int file_write(struct file *file, uint64_t offset_bytes, const char *data, size_t bytes, unsigned flags,
	       acknowledge_fn *acknowledge, void *arg, struct waiter *waiter, struct error *err)
{
	TRY(file_check_size(file, offset_bytes + bytes));
	struct growth_change change = {file, offset_bytes, bytes, waiter};
	TRY(file_begin_change(&change, flags, err));
	struct copy_fd copy = file_descriptor(file, true);
	/* The kernel would take a short write of a mapped page for a whole one. */
	int r = copy.fd < 0 ? copy.fd : transfer_write(copy.fd, data, bytes, offset_bytes);
	TRY(file_end_change(&change, &copy, r, "write a file", err));

	bool sequential = atomic_exchange(&file->written_to_bytes, offset_bytes + bytes) == offset_bytes;
	if (acknowledge) /* First, so that the writer's next piece need not wait for this one's. */
		acknowledge(arg, bytes);
	page_cache_note(file);
	if (sequential)
		file_write_behind(file, offset_bytes, bytes);
	return 0;
}

int file_truncate(struct file *file, off_t size_bytes, struct waiter *waiter, struct error *err)
{
	{
		LOCKED(&file->lock);
		/* As LMDB does at every open. No byte changes, so none is fetched. */
		if (!file->open && file->size_bytes == (uint64_t)size_bytes)
			return writing_set_mtime(file, clock_wall_ns(), err);
		TRY(shorten_await(file, (uint64_t)size_bytes, waiter));
	}
	struct growth_change change = {file, .waiter = waiter};
	TRY(file_begin_change(&change, 0, err));
	struct copy_fd copy = file_descriptor(file, true);
	int r = copy.fd < 0 ? copy.fd : ftruncate(copy.fd, size_bytes) < 0 ? -errno : 0;
	return file_end_change(&change, &copy, r, "truncate a file", err);
}

int file_allocate(struct file *file, int mode, off_t offset, off_t bytes, struct waiter *waiter,
		  struct error *err)
{
	if (!(mode & FALLOC_FL_KEEP_SIZE))
		TRY(file_check_size(file, (uint64_t)offset + (uint64_t)bytes));
	struct growth_change change = {file, (uint64_t)offset,
				       mode & FALLOC_FL_PUNCH_HOLE ? 0 : (uint64_t)bytes, waiter};
	TRY(file_begin_change(&change, 0, err));
	struct copy_fd copy = file_descriptor(file, true);
	int r = copy.fd < 0 ? copy.fd : fallocate(copy.fd, mode, offset, bytes) < 0 ? -errno : 0;
	TRY(file_end_change(&change, &copy, r, "allocate space for a file", err));
	LOCKED(&file->lock);
	return writing_record_stat(file, false, err);
}

int file_seek(struct file *file, off_t offset, int whence, off_t *ret, struct error *err)
{
	AUTO_COPY_FD struct copy_fd copy = file_descriptor(file, false);
	if (copy.fd >= 0 && (*ret = lseek(copy.fd, offset, whence)) < 0)
		return file_explain(file, -errno, "seek in a file", err);
	return 0;
}
