#include "attributes.h"

#include "base/clock.h"
#include "engine/names.h"
#include "entry.h"
#include "request.h"

void op_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct description found;
	entry_reply_attributes(req, engine_describe(call_of(req), ino, &found), &found);
}

static unsigned attributes_chosen(const struct fuse_setattr_in *raw)
{
	unsigned set = (raw->valid & FATTR_MODE ? SET_MODE : 0) | (raw->valid & FATTR_UID ? SET_UID : 0) |
		       (raw->valid & FATTR_GID ? SET_GID : 0) | (raw->valid & FATTR_SIZE ? SET_SIZE : 0) |
		       (raw->valid & FATTR_ATIME ? SET_ATIME : 0) |
		       (raw->valid & FATTR_MTIME ? SET_MTIME : 0);
	/* An empty request is how the kernel asks for privileges to go before a write. */
	if (raw->valid & FATTR_KILL_SUIDGID || !(raw->valid & ~(uint32_t)(FATTR_FH | FATTR_LOCKOWNER)))
		set |= SET_UNPRIVILEGED;
	return set;
}

void op_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *wanted, int set, struct fuse_file_info *info)
{
	struct request *request = request_of(req);
	struct timespec now = clock_to_timespec(clock_wall_ns());
	if (set & FUSE_SET_ATTR_ATIME_NOW)
		wanted->st_atim = now;
	if (set & FUSE_SET_ATTR_MTIME_NOW)
		wanted->st_mtim = now;
	struct description changed;
	int r = engine_set_attributes(&request->call, ino, wanted, attributes_chosen(request_body(request)),
				      &changed);
	entry_reply_attributes(req, r, &changed);
}

void op_readlink(fuse_req_t req, fuse_ino_t ino)
{
	char target[KEY_BYTES];
	int r = engine_read_link(call_of(req), ino, target);
	if (r)
		request_end(req, r);
	else
		fuse_reply_readlink(req, target);
}

void op_statfs(fuse_req_t req, fuse_ino_t ino)
{
	struct statvfs space;
	engine_measure(call_of(req)->engine, &space);
	fuse_reply_statfs(req, &space);
}
