/* What the daemon does for open files: everything for those it serves, and the rest for passthrough ones. */
#include "fs/operations.h"
#include "mover/health.h"
#include "mover/reading/open.h"
#include "mover/versions/holder.h"
#include "mover/writeback/written.h"

#include <fcntl.h>

static void io_deliver(void *req, const void *data, size_t bytes)
{
	fuse_reply_buf(req, data, bytes);
}

static int io_read(struct request *request, uint64_t ino, uint64_t fh, size_t bytes, off_t offset)
{
	if (ino_is_frozen(ino)) {
		TRY(borrow_read(request->tiers, ino, (uint64_t)offset, bytes, &request->waiter, io_deliver,
				request->req, &request->err));
		return REPLIED;
	}
	AUTO_FILE struct file *file = NULL;
	TRY(files_get(request->tiers, ino, &file));
	/* fadvise() on a passthrough handle fills the mount's own page cache, which passthrough writes go
	 * round. Those pages would be served once the file had left flash. A readahead may fail unseen. */
	const struct handle *handle = &request->fs->shared->handles[fh % TABLE_HANDLES];
	if (handle->fh == fh && handle->backing_id && file->writers)
		return -EBUSY;
	TRY(file_read(file, (uint64_t)offset, bytes, &request->waiter, io_deliver, request->req,
		      &request->err));
	return REPLIED;
}

void op_read(fuse_req_t req, fuse_ino_t ino, size_t bytes, off_t offset, struct fuse_file_info *info)
{
	request_end(req, io_read(request_of(req), ino, info->fh, bytes, offset));
}

/* What the caller asked for may be at fault, rather than the disk. */
static int io_fail(struct request *request, struct file *file, int code, const char *doing)
{
	if (code == -EFBIG || code == -EINVAL || code == -EOPNOTSUPP || code == -ENXIO)
		return code;
	return health_local_error(request->tiers, file->tier, code == -ENOENT ? -EIO : code, doing,
				  &request->err);
}

static int io_write(struct request *request, uint64_t ino, const char *data, size_t bytes, off_t offset)
{
	if (((const struct fuse_write_in *)request_body(request))->write_flags & FUSE_WRITE_KILL_SUIDGID)
		TRY(setattr_drop_privileges(request, ino));
	AUTO_FILE struct file *file = NULL;
	TRY(files_get(request->tiers, ino, &file));
	AUTO_COPY_FD struct copy_fd copy = file_descriptor(file, true);
	if (copy.fd < 0)
		return io_fail(request, file, copy.fd, "open a file");
	/* The kernel would take a short write of a mapped page for a whole one. */
	for (size_t done = 0; done < bytes;) {
		ssize_t written = pwrite(copy.fd, data + done, bytes - done, offset + (off_t)done);
		if (written < 0)
			return io_fail(request, file, -errno, "write a file");
		done += (size_t)written;
	}
	fuse_reply_write(request->req, bytes);
	return REPLIED;
}

void op_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t bytes, off_t offset,
	      struct fuse_file_info *info)
{
	request_end(req, io_write(request_of(req), ino, data, bytes, offset));
}

static int io_sync(struct request *request, uint64_t ino)
{
	AUTO_FILE struct file *file = NULL;
	TRY(files_get(request->tiers, ino, &file));
	TRY(written_sync(file, &request->err));
	return sharing_publish(request, ino, NULL, false, WAIT_PUBLISH);
}

void op_fsync(fuse_req_t req, fuse_ino_t ino, int only_data, struct fuse_file_info *info)
{
	request_end(req, ino_is_frozen(ino) ? 0 : io_sync(request_of(req), ino));
}

static int io_allocate(struct request *request, uint64_t ino, int mode, off_t offset, off_t bytes)
{
	AUTO_FILE struct file *file = NULL;
	TRY(files_get(request->tiers, ino, &file));
	AUTO_COPY_FD struct copy_fd copy = file_descriptor(file, true);
	if (copy.fd < 0 || fallocate(copy.fd, mode, offset, bytes) < 0)
		return io_fail(request, file, copy.fd < 0 ? copy.fd : -errno, "allocate space for a file");
	LOCKED(&file->lock);
	return written_absorb(file, false, &request->err);
}

void op_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t bytes,
		  struct fuse_file_info *info)
{
	request_end(req, io_allocate(request_of(req), ino, mode, offset, bytes));
}

/* SEEK_DATA and SEEK_HOLE. Without a whole copy, all of the file is data. */
static int io_seek(struct request *request, uint64_t ino, off_t offset, int whence)
{
	AUTO_FILE struct file *file = NULL;
	TRY(ino_is_frozen(ino) ? 0 : files_get(request->tiers, ino, &file));
	struct fuse_entry_param entry;
	TRY(lookup_describe(request, ino, &entry));
	if (offset < 0 || offset >= entry.attr.st_size)
		return -ENXIO;
	AUTO_COPY_FD struct copy_fd copy = file ? file_descriptor(file, false) : (struct copy_fd){-ENODATA};
	off_t found = copy.fd >= 0          ? lseek(copy.fd, offset, whence)
		      : whence == SEEK_DATA ? offset
					    : entry.attr.st_size;
	if (found < 0 && file)
		return io_fail(request, file, -errno, "seek in a file");
	fuse_reply_lseek(request->req, found);
	return REPLIED;
}

void op_lseek(fuse_req_t req, fuse_ino_t ino, off_t offset, int whence, struct fuse_file_info *info)
{
	request_end(req, io_seek(request_of(req), ino, offset, whence));
}

void op_ioctl(fuse_req_t req, fuse_ino_t ino, unsigned command, void *arg, struct fuse_file_info *info,
	      unsigned flags, const void *in, size_t in_bytes, size_t out_bytes)
{
	fuse_reply_err(req, ENOTTY);
}
