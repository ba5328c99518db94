/* Opening and closing regular files. */
#include "fs/operations.h"
#include "mover/cluster/consistency.h"
#include "mover/reading/open.h"
#include "mover/writeback/written.h"

#include <fcntl.h>

static void handle_close(struct request *request, uint64_t fh)
{
	struct handle handle;
	if (table_remove_handle(request->fs->table, fh, &handle))
		file_close(request->tiers, handle.ino, handle.write);
}

/* The kernel syncs such a handle's passthrough writes without telling us, so the promise is made now (I4). */
static int handle_promise_sync(struct request *request, uint64_t ino)
{
	AUTO_FILE struct file *file = NULL;
	TRY(files_get(request->tiers, ino, &file));
	return written_sync(file, &request->err);
}

int handle_open(struct request *request, uint64_t ino, int flags, struct kernel_opened *ret)
{
	/* Whatever its path is now: it may be renamed before it is closed. */
	bool flushes = (flags & O_ACCMODE) != O_RDONLY && consistency_in_use(request->tiers);
	const struct handle *inherited =
		request->header->unique & KERNEL_RESENT
			? table_inherited_handle(request->fs->table, request_unique(request))
			: NULL;
	if (inherited) {
		*ret = kernel_opened(inherited->fh, inherited->backing_id, flushes);
		return 0;
	}

	struct opening opening = {.write = (flags & O_ACCMODE) != O_RDONLY, .truncate = flags & O_TRUNC};
	opening.counts = (flags & O_ACCMODE) != O_WRONLY && !opening.truncate && !request->changed_ino;
	if ((opening.write || opening.truncate) && request->tiers->read_only)
		return -EROFS;
	int backing_id = file_open(request->tiers, ino, opening, &request->waiter, &request->err);
	TRY(backing_id);

	int r = opening.write && flags & O_DSYNC ? handle_promise_sync(request, ino) : 0;
	struct handle handle = {0, ino, request_unique(request), backing_id, opening.write};
	uint64_t fh = r < 0 ? 0 : table_add_handle(request->fs->table, &handle);
	if (!fh) {
		file_close(request->tiers, ino, opening.write);
		return r < 0 ? r : -ENFILE;
	}
	*ret = kernel_opened(fh, backing_id, flushes);
	return 0;
}

int handle_reply(struct request *request, uint64_t fh, const void *reply, size_t bytes)
{
	if (fuse_reply_buf(request->req, reply, bytes) < 0)
		handle_close(request, fh);
	return REPLIED;
}

static int handle_open_existing(struct request *request, uint64_t ino, int flags)
{
	struct kernel_opened opened;
	if (((const struct kernel_open_request *)request_body(request))->open_flags & FUSE_OPEN_KILL_SUIDGID)
		TRY(setattr_drop_privileges(request, ino));
	TRY(handle_open(request, ino, flags, &opened));
	return handle_reply(request, opened.fh, &opened, sizeof(opened));
}

void op_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	request_end(req, handle_open_existing(request_of(req), ino, info->flags));
}

void op_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	handle_close(request_of(req), info->fh);
	request_end(req, 0);
}
