#include "directory_rename.h"

#include "base/crash.h"
#include "directory_filesystem.h"
#include "directory_version.h"

#include <stdio.h>

static int rename_move(struct directory *directory, const struct place *from, const struct place *to,
		       unsigned flags)
{
	return CHANGING(directory, to->parent_fd,
			renameat2(from->parent_fd, from->name, to->parent_fd, to->name, flags));
}

static int rename_if_free(struct directory *directory, const struct place *from, const struct place *to)
{
	struct object moving;
	if (directory_look(directory, from->parent_fd, from->name, &moving) < 0 ||
	    !S_ISDIR(moving.attributes.mode) ||
	    directory_look(directory, to->parent_fd, to->name, &(struct object){0}) == 0 ||
	    filesystem_has_other_case(directory, from->key) || filesystem_has_other_case(directory, to->key))
		return -EOPNOTSUPP;
	ACTING_FOR(&moving.attributes, false);
	int r = rename_move(directory, from, to, RENAME_NOREPLACE);
	/* NFS has no rename flags. But a directory can only ever replace an empty one (I7). */
	if (r == -EINVAL)
		r = rename_move(directory, from, to, 0);
	switch (-r) {
	case EACCES:
	case EBUSY:
	case EDQUOT:
	case EINVAL:
	case EMLINK:
	case ENAMETOOLONG:
	case ENOSPC:
	case EPERM:
	case EROFS:
	case EXDEV:
		return -EOPNOTSUPP;
	default:
		return r;
	}
}

int directory_rename(struct store *store, const char *from_key, const char *to_key, struct error *err)
{
	struct directory *directory = directory_of(store);
	AUTO(place_close) struct place from = {.parent_fd = -1}, to = {.parent_fd = -1};
	if (directory_begin(directory, to_key, err) < 0 ||
	    place_open(directory, from_key, O_RDONLY, &from) < 0 ||
	    place_open(directory, to_key, O_RDONLY, &to) < 0)
		return -EOPNOTSUPP;
	int r = g_str_equal(from_key, to_key) ? 0 : rename_if_free(directory, &from, &to);
	if (r == 0) {
		CRASH_POINT("directory.renamed");
		r = fsync(to.parent_fd) < 0 || fsync(from.parent_fd) < 0
			    ? (errno == EOPNOTSUPP ? -EIO : -errno)
			    : 0;
	}
	return r < 0 ? directory_fail(directory, r, "rename", from_key, err) : 0;
}
