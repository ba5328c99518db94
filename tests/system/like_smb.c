/* Preloaded, it makes every filesystem seem to be on a server that sets a file's mtime as its writer closes
 * it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

int fstatfs64(int fd, struct statfs64 *ret)
{
	int r = REAL(fstatfs64)(fd, ret);
	ret->f_type = 0xfe534d42;
	return r;
}

int close(int fd)
{
	char link[32], path[4096] = "";
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	if (readlink(link, path, sizeof(path) - 1) > 0 && strstr(path, "/cold/") &&
	    (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY)
		futimens(fd, NULL);
	return REAL(close)(fd);
}
