#include "descriptor.h"

#include <fcntl.h>

#define CACHED_MAX 256

struct cached_fd {
	int fd;
	uint64_t serial;   /* The copy that it is of, which may since have been lost. */
	atomic_uint users; /* Not GLib's count, in which TSan sees no order. */
};

static atomic_uint cached_count;

static void cached_fd_put(struct cached_fd *cached)
{
	if (--cached->users)
		return;
	close(cached->fd);
	cached_count--;
	g_free(cached);
}

void file_drop_descriptor(struct file *file, bool write)
{
	g_clear_pointer(&file->fds[write], cached_fd_put);
}

static bool file_cache_fd(struct file *file, bool write, int fd)
{
	if (fd < 0 || cached_count >= CACHED_MAX)
		return false;
	file_drop_descriptor(file, write);
	cached_count++;
	file->fds[write] = g_new(struct cached_fd, 1);
	*file->fds[write] = (struct cached_fd){fd, file->serial, 1};
	return true;
}

void file_keep_descriptor(struct file *file, int *fd)
{
	if (file_cache_fd(file, false, *fd))
		*fd = -1;
}

struct copy_fd file_descriptor(struct file *file, bool write)
{
	LOCKED(&file->lock);
	struct copy_fd copy = {-ENODATA, NULL, file->serial, file->write_opens, file->drive};
	if (!file->plain)
		return copy;
	if (!file->fds[write] || file->fds[write]->serial != file->serial) {
		copy.fd = local_open_copy(file_local(file), file_copy_name(file), write ? O_RDWR : O_RDONLY);
		if (!(write ? file->writers : file->handles) || !file_cache_fd(file, write, copy.fd))
			return copy;
	}
	copy.cached = file->fds[write];
	copy.cached->users++;
	copy.fd = copy.cached->fd;
	return copy;
}

void copy_fd_done(const struct copy_fd *copy)
{
	if (copy->cached)
		cached_fd_put(copy->cached);
	else
		scope_close(&copy->fd);
}
