/* Preloaded, it makes every filesystem behave as ZFS does just after a write, and under a dataset's quota. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

int fstatfs64(int fd, struct statfs64 *ret)
{
	int r = REAL(fstatfs64)(fd, ret);
	ret->f_type = 0x2fc12fc1;
	return r;
}

/* With this variable, the free space never shows what has been written, as under a user's quota too. */
int fstatvfs64(int fd, struct statvfs64 *ret)
{
	int r = REAL(fstatvfs64)(fd, ret);
	if (getenv("LIKE_ZFS_SEEMS_EMPTY"))
		ret->f_bavail = ret->f_blocks;
	return r;
}

int fstatat64(int fd, const char *restrict path, struct stat64 *restrict ret, int flags)
{
	int r = REAL(fstatat64)(fd, path, ret, flags);
	ret->st_blocks = 1;
	return r;
}

int fstat64(int fd, struct stat64 *ret)
{
	return fstatat64(fd, "", ret, AT_EMPTY_PATH);
}

off64_t lseek64(int fd, off64_t offset, int whence)
{
	if (whence != SEEK_DATA)
		return REAL(lseek64)(fd, offset, whence);
	errno = ENXIO;
	return -1;
}

int fallocate64(int fd, int mode, off64_t offset, off64_t bytes)
{
	return mode ? 0 : ftruncate64(fd, offset + bytes);
}

int fallocate(int fd, int mode, off_t offset, off_t bytes)
{
	return fallocate64(fd, mode, offset, bytes);
}

static ssize_t under_quota(ssize_t result)
{
	if (result < 0 && errno == ENOSPC)
		errno = EDQUOT;
	return result;
}

ssize_t write(int fd, const void *data, size_t bytes)
{
	return under_quota(REAL(write)(fd, data, bytes));
}

ssize_t pwrite64(int fd, const void *data, size_t bytes, off64_t offset)
{
	return under_quota(REAL(pwrite64)(fd, data, bytes, offset));
}
