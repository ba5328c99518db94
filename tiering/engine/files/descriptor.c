#include "descriptor.h"

#include <fcntl.h>

#define CACHED_MAX 256

struct cached_fd {
	int fd;
	uint64_t serial; /* The copy that it is of, which may since have been lost. */
};

static atomic_uint cached_count;

static void cached_fd_close(void *arg)
{
	close(((struct cached_fd *)arg)->fd);
	cached_count--;
}

void file_drop_descriptor(struct file *file, bool write)
{
	if (file->fds[write])
		g_atomic_rc_box_release_full(g_steal_pointer(&file->fds[write]), cached_fd_close);
}

static bool file_cache_fd(struct file *file, bool write, int fd)
{
	if (fd < 0 || cached_count >= CACHED_MAX)
		return false;
	file_drop_descriptor(file, write);
	cached_count++;
	file->fds[write] = g_atomic_rc_box_new(struct cached_fd);
	*file->fds[write] = (struct cached_fd){fd, file->serial};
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
	copy.cached = g_atomic_rc_box_acquire(file->fds[write]);
	copy.fd = copy.cached->fd;
	return copy;
}

void copy_fd_done(const struct copy_fd *copy)
{
	if (copy->cached)
		g_atomic_rc_box_release_full(copy->cached, cached_fd_close);
	else
		scope_close(&copy->fd);
}
