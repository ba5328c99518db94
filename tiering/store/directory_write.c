#include "directory_write.h"

#include "base/clock.h"
#include "directory_append.h"
#include "directory_attributes.h"
#include "directory_filesystem.h"
#include "directory_fill.h"
#include "directory_lineage.h"
#include "directory_publish.h"
#include "directory_read.h"
#include "directory_stage.h"
#include "directory_version.h"
#include "store/transfer.h"

#include <linux/openat2.h>
#include <string.h>

/* No user gives a directory this mode, so other nodes can tell that its own is yet to come. */
#define MODE_UNFINISHED (S_ISVTX | S_IRWXU)

static int change_open_place(struct directory *directory, const char *key, struct place *place,
			     struct error *err)
{
	if (filesystem_has_other_case(directory, key))
		return error_set(
			err, -EACCES,
			"%s cannot hold %s beside a name that differs only in letter case; rename it",
			directory->store.name, key);
	int r = place_open(directory, key, O_RDONLY, place);
	if (r == -ENOENT && g_str_has_prefix(key, STORE_PRIVATE))
		r = place->parent_fd = directory_open_private(directory, key, place->parent_bytes);
	if (r == -ENOENT)
		return error_set(err, -ENOTDIR, "the directory of %s/%s is gone", directory->store.name, key);
	return r < 0 ? directory_fail(directory, r, "open the directory of", key, err) : 0;
}

static int change_note_former(struct directory *directory, struct store_change *change, int fd)
{
	struct object now;
	TRY(directory_describe(directory, fd, "", &now));
	if (now.attributes.mode != (S_IFDIR | MODE_UNFINISHED))
		store_note_former(change, &now.attributes);
	return 0;
}

/* Gives -1 if there is none, or none that we may read. */
static int change_open_former(struct directory *directory, struct store_change *change)
{
	const struct store_former *former = change->former;
	struct stat st;
	AUTO_CLOSE int fd =
		former ? directory_open_version(directory, former->key, former->object->version, &st, NULL)
		       : -1;
	return fd >= 0 && change_note_former(directory, change, fd) == 0 ? scope_take_fd(&fd) : -1;
}

static int make_directory(struct directory *directory, struct store_change *change, const struct place *place,
			  struct object *ret)
{
	int r = change->only_times
			? -EEXIST
			: directory_make(directory, place->parent_fd, place->name, MODE_UNFINISHED);
	if (r < 0 && r != -EEXIST)
		return r;
	const int flags = O_RDONLY | O_DIRECTORY;
	AUTO_CLOSE int fd = identity_open(place->parent_fd, place->name, flags, RESOLVE_NO_SYMLINKS);
	if (fd == -EACCES &&
	    AS_ONE_OF(IDENTITIES_CHANGE, place->parent_fd,
		      fchmodat(place->parent_fd, place->name, 0700, AT_SYMLINK_NOFOLLOW)) == 0)
		fd = identity_open(place->parent_fd, place->name, flags, RESOLVE_NO_SYMLINKS);
	TRY(fd);
	{
		LOCKED(&directory->mode_lock);
		if (r == -EEXIST)
			TRY(change_note_former(directory, change, fd));
		TRY(directory_set_attributes(directory, fd, change, ret));
	}
	return fsync(fd) < 0 || fsync(place->parent_fd) < 0 ? -errno : 0;
}

static int put_directory(struct directory *directory, struct store_change *change, const struct place *place,
			 struct object *ret, struct error *err)
{
	TRY(directory_proceed(directory, change, 0, err));
	int r = make_directory(directory, change, place, ret);
	if (r == -ENOTDIR || r == -ELOOP || (r == -ENOENT && change->only_times))
		return directory_stale(directory, change->key, err);
	return r < 0 ? directory_fail(directory, r, "make", change->key, err) : 0;
}

static int stage_symlink(struct stage *stage, const struct attributes *attributes, const char *target,
			 struct object *ret)
{
	const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, clock_to_timespec(attributes->mtime_ns)};
	TRY(CREATING(stage->directory, stage->fd, symlinkat(target, stage->fd, stage->name)));
	TRY(directory_look(stage->directory, stage->fd, stage->name, ret));
	if (ret->attributes.uid != attributes->uid || ret->attributes.gid != attributes->gid)
		TRY(directory_set_owner(stage->directory, stage->fd, stage->name, attributes));
	if (AS_ONE_OF(IDENTITIES_CHANGE, stage->fd,
		      utimensat(stage->fd, stage->name, times, AT_SYMLINK_NOFOLLOW)) < 0 ||
	    fsync(stage->fd) < 0)
		return -errno;
	return directory_look(stage->directory, stage->fd, stage->name, ret);
}

/* `former_fd` may be -1, or the source's own. */
static int stage_file(struct stage *stage, const struct store_change *change,
		      const struct store_source *source, int former_fd, struct object *ret, struct error *err)
{
	bool within = former_fd >= 0 && former_fd == source->fd;
	struct directory *directory = stage->directory;
	AUTO_CLOSE int fd =
		CREATING(directory, stage->fd,
			 openat(stage->fd, stage->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	if (fd < 0)
		return directory_fail(directory, fd, "create", change->key, err);
	int r = source->data ? transfer_write(fd, source->data, source->size_bytes, 0) : 0;
	if (r < 0)
		return directory_fail(directory, r, "write", change->key, err);
	uint64_t cloned_bytes = directory_clone_prefix(directory, source->prefix, fd);
	if (source->chunk_sums || cloned_bytes)
		TRY(directory_fill_from(directory, change, source, cloned_bytes, fd, cloned_bytes, err));
	else if (!source->data)
		TRY(directory_fill(directory, change, source->fd, fd, source->size_bytes, within, err));
	if (former_fd >= 0 && (r = directory_set_owner(directory, fd, "", &change->attributes)
					   ?: directory_carry_xattrs(former_fd, fd, within)) < 0)
		return directory_fail(directory, r, "keep the extended attributes of", change->key, err);
	TRY(directory_finish_file(directory, fd, change, ret, err));
	if (source->size_bytes >= CHUNK_BYTES)
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	if (!directory->networked)
		return 0;
	/* Some servers give a file a new mtime as it is synced or closed. */
	r = close(scope_take_fd(&fd)) < 0 ? -errno
					  : directory_describe(directory, stage->fd, stage->name, ret);
	return r < 0 ? directory_fail(directory, r, "write", change->key, err) : 0;
}

/* Refuses a conflict before any bytes are moved for it. */
static int change_stage(struct directory *directory, const struct store_change *change,
			const struct place *place, struct stage *stage, struct error *err)
{
	TRY(place_expect(directory, place, change->expected, err));
	int r = stage_begin(directory, place, stage);
	return r < 0 ? directory_fail(directory, r, "prepare to write", change->key, err) : 0;
}

int directory_put(struct store *store, const struct store_change *asked, const struct store_source *source,
		  struct object *ret, struct error *err)
{
	struct directory *directory = directory_of(store);
	struct store_change merged = *asked, *change = &merged;
	TRY(directory_begin(directory, change->key, err));
	ACTING_FOR(&change->attributes, g_str_has_prefix(change->key, STORE_PRIVATE));
	AUTO(place_close) struct place place = {.parent_fd = -1};
	TRY(change_open_place(directory, change->key, &place, err));
	if (key_is_directory(change->key))
		return put_directory(directory, change, &place, ret, err);

	struct object made = {0}; /* `ret` may be what the change expects. */
	AUTO(stage_end) struct stage stage = {0};
	TRY(change_stage(directory, change, &place, &stage, err));
	if (S_ISLNK(change->attributes.mode)) {
		int r = stage_symlink(&stage, &change->attributes, source->target, &made);
		if (r < 0)
			return directory_fail(directory, r, "create", change->key, err);
	} else {
		AUTO_CLOSE int former_fd = change_open_former(directory, change);
		int r = directory_append(directory, &place, change, source, ret, err);
		if (r != -EOPNOTSUPP)
			return r;
		TRY(stage_file(&stage, change, source, former_fd, &made, err));
	}
	TRY(directory_proceed(directory, change, 0, err));
	TRY(stage_publish(&stage, &place, &made, change->expected, err));
	*ret = made;
	return 0;
}

/* Whether the new name can be a link: the source keeps its version, and no other name gets a new mode. */
static bool may_share(const struct stat *st, const struct attributes *present,
		      const struct attributes *wanted)
{
	if (!filesystem_has_mtime(st, wanted->mtime_ns))
		return false;
	return (st->st_nlink == 1 && (geteuid() == 0 || geteuid() == st->st_uid)) ||
	       attributes_grant_alike(present, wanted);
}

/* Whether the file is as near to what is wanted as its filesystem will ever have it. */
static bool is_near_enough(const struct directory *directory, const struct stat *st,
			   const struct attributes *present, struct attributes wanted)
{
	if (directory->store.squashed && wanted.uid == 0 && present->uid == SQUASHED_ID) {
		wanted.uid = present->uid;
		wanted.gid = present->gid;
	}
	return filesystem_has_mtime(st, wanted.mtime_ns) && attributes_grant_alike(present, &wanted);
}

/* Links the open file itself, whatever its name holds by now. */
static bool stage_link(struct stage *stage, int fd)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
	return CHANGING(stage->directory, stage->fd,
			linkat(AT_FDCWD, path, stage->fd, stage->name, AT_SYMLINK_FOLLOW)) == 0;
}

static int change_in_place(struct directory *directory, const struct store_change *change, int fd,
			   const struct object *present, struct object *ret, struct error *err)
{
	struct store_details earlier;
	TRY(directory_proceed(directory, change, 0, err));
	directory_lineage_read(directory, fd, &earlier);
	/* Setting the mtime would hide an outside edit. */
	TRY(directory_still(directory, fd, change->key, change->expected->version, err));
	int r = directory_set_attributes(directory, fd, change, ret);
	if (r == 0) {
		directory_lineage_write(directory, fd, &earlier, present->version);
		r = fsync(fd) < 0 ? -errno : directory_describe(directory, fd, "", ret);
	}
	return r < 0 ? directory_fail(directory, r, "write", change->key, err) : 0;
}

int directory_copy(struct store *store, const struct store_change *asked, const char *from_key,
		   const struct object *from, bool moving, struct object *ret, struct error *err)
{
	struct directory *directory = directory_of(store);
	struct store_change merged = *asked, *change = &merged;
	TRY(directory_begin(directory, change->key, err));
	ACTING_FOR(&change->attributes, g_str_has_prefix(change->key, STORE_PRIVATE));
	if (directory_check_key(from_key) < 0)
		return error_set(err, -EINVAL, "%s cannot hold the name %s", store->name, from_key);
	struct stat st = {0};
	AUTO_CLOSE int from_fd = directory_open_version(directory, from_key, from->version, &st, err);
	TRY(from_fd);

	struct object now;
	int r = directory_describe(directory, from_fd, "", &now);
	if (r < 0)
		return directory_fail(directory, r, "examine", from_key, err);
	store_note_former(change, &now.attributes);
	bool same_key = g_str_equal(from_key, change->key);
	if (same_key)
		change->expected = from;
	if (same_key && st.st_nlink > 1 &&
	    is_near_enough(directory, &st, &now.attributes, change->attributes)) {
		*ret = now;
		return 0;
	}
	if (same_key && st.st_nlink == 1 && (geteuid() == 0 || geteuid() == st.st_uid))
		return change_in_place(directory, change, from_fd, &now, ret, err);

	struct object made = {0};
	AUTO(place_close) struct place place = {.parent_fd = -1};
	TRY(change_open_place(directory, change->key, &place, err));
	AUTO(stage_end) struct stage stage = {0};
	TRY(change_stage(directory, change, &place, &stage, err));
	/* A file that was set aside on a server may have lost its owner, which only a new file can have back.
	 */
	bool disowned = directory->networked && g_str_has_prefix(from_key, STORE_PRIVATE) &&
			st.st_uid != change->attributes.uid;
	if (moving && !same_key && !disowned && may_share(&st, &now.attributes, &change->attributes) &&
	    stage_link(&stage, from_fd)) {
		TRY(directory_proceed(directory, change, 0, err));
		TRY(directory_still(directory, from_fd, from_key, from->version, err));
		TRY(directory_finish_file(directory, from_fd, change, &made, err));
	} else {
		r = stage_file(&stage, change, &(struct store_source){from_fd, st.st_size}, from_fd, &made,
			       err);
		TRY(directory_still(directory, from_fd, from_key, from->version, err));
		TRY(r);
		TRY(directory_proceed(directory, change, 0, err));
	}
	/* NFS moves an open file aside before it replaces it, which leaves the name empty for a moment. */
	close(scope_take_fd(&from_fd));
	TRY(stage_publish(&stage, &place, &made, change->expected, err));
	*ret = made;
	return 0;
}
