#include "directory_attributes.h"

#include "base/clock.h"
#include "base/log.h"
#include "directory_read.h"
#include "directory_version.h"

int directory_set_owner(struct directory *directory, int fd, const char *name,
			const struct attributes *attributes)
{
	static atomic_bool warned;
	const int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;
	if (fchownat(fd, name, attributes->uid, attributes->gid, flags) == 0)
		return 0;
	if (errno != EPERM && errno != EINVAL && errno != ENOTSUP)
		return -errno;
	if (geteuid() == 0 && !atomic_exchange(&warned, true))
		log_warning("%s does not let root set owners; files there keep the owner it gives them",
			    directory->store.name);
	/* The group alone may be allowed. */
	return fchownat(fd, name, -1, attributes->gid, flags) < 0 && errno == EIO ? -EIO : 0;
}

int directory_set_attributes(struct directory *directory, int fd, const struct store_change *change,
			     struct object *ret)
{
	const struct attributes *wanted = &change->attributes;
	const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, clock_to_timespec(wanted->mtime_ns)};
	TRY(directory_set_owner(directory, fd, "", wanted));
	TRY(directory_look(directory, fd, "", ret));
	/* Someone else's directory can be filled, but its mode and time are not ours to set. */
	bool optional = S_ISDIR(ret->attributes.mode) && ret->attributes.uid != geteuid();
	if (ret->attributes.mtime_ns != wanted->mtime_ns && futimens(fd, times) < 0 &&
	    !(optional && errno == EPERM))
		return -errno;

	mode_t mode = wanted->mode & ALLPERMS;
	if (S_ISREG(ret->attributes.mode)) {
		directory_set_write_id(directory, fd, change->key, change->write_id);
		/* A program must not come to run as someone it was not meant to. */
		mode &= ~((ret->attributes.uid != wanted->uid ? S_ISUID : 0) |
			  (ret->attributes.gid != wanted->gid ? S_ISGID : 0));
	}
	if ((ret->attributes.mode & ALLPERMS) != mode && fchmod(fd, mode) < 0 &&
	    !(optional && errno == EPERM))
		return -errno;
	return directory_look(directory, fd, "", ret);
}

int directory_finish_file(struct directory *directory, int fd, const struct store_change *change,
			  struct object *ret, struct error *err)
{
	int r = directory_set_attributes(directory, fd, change, ret);
	if (r == 0 && fsync(fd) < 0)
		r = -errno;
	return r < 0 ? directory_fail(directory, r, "write", change->key, err) : 0;
}
