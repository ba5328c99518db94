#include "directory_attributes.h"

#include "base/clock.h"
#include "base/log.h"
#include "directory_version.h"
#include "directory_write_id.h"

#include <string.h>
#include <sys/xattr.h>

static int attributes_read_acl(int fd, const char *name, enum acl_kind kind, struct attributes *attributes)
{
	char value[ACL_XATTR_BYTES_MAX];
	g_autofree char *path = *name ? g_strdup_printf("/proc/self/fd/%d/%s", fd, name) : NULL;
	ssize_t bytes = AS_OWNER(fd, path ? lgetxattr(path, acl_xattr_name(kind), value, sizeof(value))
					  : fgetxattr(fd, acl_xattr_name(kind), value, sizeof(value)));
	if (bytes < 0 && (errno == ENODATA || errno == ENOTSUP))
		return 0;
	/* It may be too long, or have gone. That must not make a file that is there seem absent (I5). */
	if (bytes < 0 && errno != ERANGE && errno != ENOENT && errno != EACCES)
		return -errno;
	if ((bytes < 0 || acl_from_xattr(attributes, kind, value, bytes) < 0) && kind == ACL_KIND_ACCESS)
		acl_shut_out_others(attributes);
	return 0;
}

int directory_describe(struct directory *directory, int fd, const char *name, struct object *ret)
{
	TRY(directory_look(directory, fd, name, ret));
	uint32_t mode = ret->attributes.mode;
	if (S_ISREG(mode) || S_ISDIR(mode))
		TRY(attributes_read_acl(fd, name, ACL_KIND_ACCESS, &ret->attributes));
	return S_ISDIR(mode) ? attributes_read_acl(fd, name, ACL_KIND_DEFAULT, &ret->attributes) : 0;
}

bool directory_lacks_acls(int fd)
{
	return fgetxattr(fd, acl_xattr_name(ACL_KIND_ACCESS), NULL, 0) < 0 && errno == ENOTSUP;
}

int directory_set_owner(struct directory *directory, int fd, const char *name,
			const struct attributes *attributes)
{
	static atomic_bool warned;
	const int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;
	if (AS_ONE_OF(IDENTITIES_CHANGE, fd, fchownat(fd, name, attributes->uid, attributes->gid, flags)) ==
	    0)
		return 0;
	if (errno != EPERM && errno != EINVAL && errno != ENOTSUP)
		return -errno;
	if (geteuid() == 0 && !atomic_exchange(&warned, true))
		log_warning("%s does not let root set owners; files there keep the owner it gives them",
			    directory->store.name);
	/* The group alone may be allowed. */
	return AS_OWNER(fd, fchownat(fd, name, -1, attributes->gid, flags)) == -EIO ? -EIO : 0;
}

/* An ACL that is not to change is left alone, as it may be one that is too long to be described. */
static int attributes_set_acls(int fd, const struct attributes *present, struct attributes *wanted)
{
	for (int kind = 0; kind < ACL_KINDS; kind++) {
		char old[ACL_XATTR_BYTES_MAX], new[ACL_XATTR_BYTES_MAX];
		size_t bytes = acl_to_xattr(wanted, kind, new);
		if (acl_to_xattr(present, kind, old) == bytes && memcmp(old, new, bytes) == 0)
			continue;
		/* For a moment, the group would have what the mask allowed. */
		if (!bytes && kind == ACL_KIND_ACCESS &&
		    AS_OWNER(fd, fchmod(fd, present->mode & ALLPERMS & ~(S_IRWXG & ~wanted->mode))) < 0)
			return -errno;
		const char *name = acl_xattr_name(kind);
		if (AS_OWNER(fd, bytes ? fsetxattr(fd, name, new, bytes, 0) : fremovexattr(fd, name)) == 0)
			continue;
		if (errno != ENOTSUP && errno != ENODATA)
			return -errno;
		if (bytes && kind == ACL_KIND_ACCESS)
			acl_shut_out_others(wanted);
	}
	return 0;
}

static int attributes_set_access(int fd, const struct attributes *present, struct attributes wanted)
{
	/* A program must not come to run as someone it was not meant to. */
	if (S_ISREG(present->mode))
		wanted.mode &= ~((present->uid != wanted.uid ? S_ISUID : 0) |
				 (present->gid != wanted.gid ? S_ISGID : 0));
	if (present->mode == wanted.mode && acl_equal(present, &wanted))
		return 0;
	TRY(attributes_set_acls(fd, present, &wanted));
	return AS_OWNER(fd, fchmod(fd, wanted.mode & ALLPERMS));
}

int directory_set_attributes(struct directory *directory, int fd, const struct store_change *change,
			     struct object *ret)
{
	const struct attributes *wanted = &change->attributes;
	const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, clock_to_timespec(wanted->mtime_ns)};
	TRY(directory_describe(directory, fd, "", ret));
	/* Even with no change, setting the owner would take away a file's capabilities. */
	if (ret->attributes.uid != wanted->uid || ret->attributes.gid != wanted->gid) {
		TRY(directory_set_owner(directory, fd, "", wanted));
		TRY(directory_describe(directory, fd, "", ret));
	}
	/* Someone else's directory can be filled, but its mode and time are not ours to set. */
	bool optional =
		S_ISDIR(ret->attributes.mode) && (ret->attributes.uid != geteuid() || directory->networked);
	if (ret->attributes.mtime_ns != wanted->mtime_ns && AS_OWNER(fd, futimens(fd, times)) < 0 &&
	    !(optional && errno == EPERM))
		return -errno;

	if (S_ISREG(ret->attributes.mode))
		directory_write_id_set(directory, fd, change->key, change->write_id);
	int r = attributes_set_access(fd, &ret->attributes, *wanted);
	return r < 0 && !(optional && r == -EPERM) ? r : directory_describe(directory, fd, "", ret);
}

int directory_finish_file(struct directory *directory, int fd, const struct store_change *change,
			  struct object *ret, struct error *err)
{
	int r = directory_set_attributes(directory, fd, change, ret);
	if (r == 0 && fsync(fd) < 0)
		r = -errno;
	return r < 0 ? directory_fail(directory, r, "write", change->key, err) : 0;
}

static bool attributes_is_carried(const char *name, size_t bytes, bool same_bytes)
{
	static const char *const vouch_for_bytes[] = {"security.capability", "security.ima", "security.evm",
						      NULL};
	if (acl_kind_of_xattr(name) >= 0) /* A shorter one is among the change's attributes. */
		return bytes > ACL_XATTR_BYTES_MAX;
	return !g_str_has_prefix(name, XATTR_PREFIX) &&
	       (same_bytes || !g_strv_contains(vouch_for_bytes, name));
}

int directory_carry_xattrs(int from_fd, int to_fd, bool same_bytes)
{
	g_autofree char *names = g_malloc(XATTR_LIST_MAX), *value = g_malloc(XATTR_SIZE_MAX);
	ssize_t names_bytes = AS_OWNER(from_fd, flistxattr(from_fd, names, XATTR_LIST_MAX));
	if (names_bytes < 0)
		return errno == ENOTSUP ? 0 : -errno;
	for (const char *name = names; name < names + names_bytes; name += strlen(name) + 1) {
		ssize_t bytes = AS_OWNER(from_fd, fgetxattr(from_fd, name, value, XATTR_SIZE_MAX));
		if (bytes >= 0 && (!attributes_is_carried(name, bytes, same_bytes) ||
				   AS_OWNER(to_fd, fsetxattr(to_fd, name, value, bytes, 0)) == 0))
			continue;
		if (errno != ENODATA && errno != ENOTSUP && errno != EPERM && errno != EACCES &&
		    errno != EINVAL)
			return -errno;
	}
	return 0;
}
