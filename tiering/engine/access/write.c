#include "write.h"

#include "engine/core/health.h"
#include "engine/files/descriptor.h"
#include "engine/files/writing.h"

#include <fcntl.h>

/* What the caller asked for may be at fault, rather than the disk. */
static int file_explain(struct file *file, int code, const char *doing, struct error *err)
{
	if (code == -EFBIG || code == -EINVAL || code == -EOPNOTSUPP || code == -ENXIO)
		return code;
	return health_local_error(file->engine, file->tier, code == -ENOENT ? -EIO : code, doing, err);
}

int file_check_size(const struct file *file, uint64_t size_bytes)
{
	uint64_t bytes_max = file->engine->store->object_bytes_max;
	return bytes_max && size_bytes > bytes_max ? -EFBIG : 0;
}

int file_write(struct file *file, uint64_t offset_bytes, const char *data, size_t bytes, struct error *err)
{
	TRY(file_check_size(file, offset_bytes + bytes));
	AUTO_COPY_FD struct copy_fd copy = file_descriptor(file, true);
	if (copy.fd < 0)
		return file_explain(file, copy.fd, "open a file", err);
	/* The kernel would take a short write of a mapped page for a whole one. */
	int r = transfer_write(copy.fd, data, bytes, offset_bytes);
	return r < 0 ? file_explain(file, r, "write a file", err) : 0;
}

int file_truncate(struct file *file, off_t size_bytes, struct error *err)
{
	AUTO_COPY_FD struct copy_fd copy = file_descriptor(file, true);
	if (copy.fd < 0 || ftruncate(copy.fd, size_bytes) < 0)
		return file_explain(file, copy.fd < 0 ? copy.fd : -errno, "truncate a file", err);
	return 0;
}

int file_allocate(struct file *file, int mode, off_t offset, off_t bytes, struct error *err)
{
	if (!(mode & FALLOC_FL_KEEP_SIZE))
		TRY(file_check_size(file, (uint64_t)offset + (uint64_t)bytes));
	AUTO_COPY_FD struct copy_fd copy = file_descriptor(file, true);
	if (copy.fd < 0 || fallocate(copy.fd, mode, offset, bytes) < 0)
		return file_explain(file, copy.fd < 0 ? copy.fd : -errno, "allocate space for a file", err);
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
