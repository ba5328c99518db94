#include "handle.h"

#include "base/scope.h"
#include "engine/io.h"
#include "engine/names.h"
#include "entry.h"
#include "open_table.h"
#include "readahead.h"
#include "request.h"

#include <fcntl.h>

static void handle_close(struct request *request, uint64_t fh)
{
	struct handle handle;
	if (!open_table_remove_handle(request->fs->table, fh, &handle))
		return;
	engine_close_file(request->call.engine, handle.ino, handle.write);
	open_table_note_closed(request->fs->table);
}

/* Adds a handle, with open(2)'s flags. */
static int handle_open(struct request *request, uint64_t ino, int flags, struct kernel_opened *ret)
{
	struct engine *engine = request->call.engine;
	struct open_table *table = request->fs->table;
	const struct handle *inherited = request->header->unique & KERNEL_RESENT
						 ? open_table_inherited_handle(table, request_unique(request))
						 : NULL;
	struct opened opened;
	uint64_t fh;
	if (inherited) {
		opened = engine_reopen_file(engine, ino, flags, inherited->backing_id);
		fh = inherited->fh;
	} else {
		bool write = (flags & O_ACCMODE) != O_RDONLY;
		TRY(engine_open_file(&request->call, ino, flags, &opened));
		fh = open_table_add_handle(
			table, &(struct handle){0, ino, request_unique(request), opened.backing_id, write});
		if (!fh) {
			engine_close_file(engine, ino, write);
			return -ENFILE;
		}
	}
	if (!opened.backing_id)
		readahead_prepare_open(request->fs);
	*ret = kernel_opened(fh, opened.backing_id, opened.needs_flush);
	if (opened.serves_writes)
		ret->flags |= FOPEN_DIRECT_IO;
	return 0;
}

/* Drops the handle if the caller is no longer waiting. */
static int handle_reply(struct request *request, uint64_t fh, const void *reply, size_t bytes)
{
	if (fuse_reply_buf(request->req, reply, bytes) < 0)
		handle_close(request, fh);
	return REPLIED;
}

static int handle_open_existing(struct request *request, uint64_t ino, int flags)
{
	struct kernel_opened opened;
	if (((const struct kernel_open_request *)request_body(request))->open_flags & FUSE_OPEN_KILL_SUIDGID)
		TRY(engine_drop_privileges(&request->call, ino));
	TRY(handle_open(request, ino, flags, &opened));
	return handle_reply(request, opened.fh, &opened, sizeof(opened));
}

void op_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	request_end(req, handle_open_existing(request_of(req), ino, info->flags));
}

static int handle_create(struct request *request, const struct creation *creation, int flags)
{
	struct description made;
	int r = engine_create(&request->call, creation, true, &made);
	/* It has just come from outside. The kernel must look it up, to check who may open it. */
	if (r < 0)
		return r == -EEXIST && !(flags & O_EXCL) ? -ESTALE : r;

	struct {
		struct fuse_entry_out entry;
		struct kernel_opened opened;
	} reply;
	TRY(handle_open(request, made.stat.st_ino, flags & ~O_TRUNC, &reply.opened));
	/* libfuse cannot say "passthrough" in this reply, but a listing's entry begins with the same fields.
	 */
	struct fuse_entry_param entry = entry_from(&made);
	struct fuse_direntplus listed;
	fuse_add_direntry_plus(request->req, (char *)&listed, sizeof(listed), "", &entry, 0);
	reply.entry = listed.entry_out;
	return handle_reply(request, reply.opened.fh, &reply, sizeof(reply));
}

void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, struct fuse_file_info *info)
{
	struct request *request = request_of(req);
	struct creation creation = {parent, request->header->opcode == KERNEL_TMPFILE ? NULL : name, mode,
				    .umask = fuse_req_ctx(req)->umask};
	request_end(req, handle_create(request, &creation, info->flags));
}

void op_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct request *request = request_of(req);
	/* A kernel that ignores NOFLUSH reports a reader's close too, while a writer is half way through. */
	int r = engine_flush_file(&request->call, ino,
				  open_table_find_handle(request->fs->table, info->fh).write);
	if (r == -ENOSYS)
		fuse_reply_err(req, ENOSYS); /* Such a kernel then stops asking. */
	else
		request_end(req, r);
}

void op_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	handle_close(request_of(req), info->fh);
	request_end(req, 0);
}
