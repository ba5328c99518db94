#include "names.h"

#include "engine/names.h"
#include "entry.h"
#include "fs/protocol.h"
#include "pseudofile.h"
#include "request.h"

void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct description found = pseudofile_describe(parent | CONTROLFILE_BIT);
	/* The cold tier is not asked about that name, so that commands work while it is away. */
	int r = g_str_equal(name, PROTOCOL_CONTROL_NAME) ? 0
							 : engine_lookup(call_of(req), parent, name, &found);
	if (r == 0 && !found.stat.st_ino && g_str_equal(name, PROTOCOL_PLAN_NAME))
		found = pseudofile_describe(parent | PLANFILE_BIT);
	entry_reply(req, r, &found);
}

void op_forget(fuse_req_t req, fuse_ino_t ino, uint64_t lookups)
{
	engine_forget(call_of(req)->engine, ino);
	fuse_reply_none(req);
}

static void names_create(fuse_req_t req, const struct creation *creation)
{
	struct description made;
	entry_reply(req, engine_create(call_of(req), creation, false, &made), &made);
}

void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t rdev)
{
	names_create(req, &(struct creation){parent, name, mode, (uint32_t)rdev,
					     .umask = fuse_req_ctx(req)->umask});
}

void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	names_create(req,
		     &(struct creation){parent, name, mode | S_IFDIR, .umask = fuse_req_ctx(req)->umask});
}

void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
	names_create(req, &(struct creation){parent, name, S_IFLNK | 0777, .target = target});
}

void op_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t parent, const char *name)
{
	struct description linked;
	entry_reply(req, engine_link(call_of(req), ino, parent, name, &linked), &linked);
}

void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	request_end(req, engine_remove(call_of(req), parent, name, false));
}

void op_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	request_end(req, engine_remove(call_of(req), parent, name, true));
}

void op_rename(fuse_req_t req, fuse_ino_t from_parent, const char *from_name, fuse_ino_t to_parent,
	       const char *to_name, unsigned flags)
{
	request_end(req, engine_rename(call_of(req), &(struct renaming){from_parent, from_name, to_parent,
									to_name, flags}));
}
