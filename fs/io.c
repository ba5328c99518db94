#include "io.h"

#include "base/scope.h"
#include "engine/io.h"
#include "engine/names.h"
#include "open_table.h"
#include "request.h"
#include "splice.h"

static void io_deliver(void *req, const void *data, size_t bytes)
{
	fuse_reply_buf(req, data, bytes);
}

static int io_read(struct request *request, uint64_t ino, uint64_t fh, size_t bytes, off_t offset)
{
	/* fadvise() on a passthrough handle fills the mount's own page cache, which passthrough writes go
	 * round. Those pages would be served once the file had left flash. A readahead may fail unseen. */
	if (open_table_find_handle(request->fs->table, fh).backing_id &&
	    engine_has_writers(request->call.engine, ino))
		return -EBUSY;
	struct splicing splicing = {request->header->unique};
	if (engine_splice(request->call.engine, ino, (uint64_t)offset, bytes, splice_load, &splicing)) {
		splice_send(&splicing, request->fs->device);
		fuse_reply_none(request->req);
		return REPLIED;
	}
	TRY(engine_read(&request->call, ino, (uint64_t)offset, bytes, io_deliver, request->req));
	return REPLIED;
}

void op_read(fuse_req_t req, fuse_ino_t ino, size_t bytes, off_t offset, struct fuse_file_info *info)
{
	request_end(req, io_read(request_of(req), ino, info->fh, bytes, offset));
}

static void io_acknowledge(void *req, size_t bytes)
{
	fuse_reply_write(req, bytes);
}

static int io_write(struct request *request, uint64_t ino, const char *data, size_t bytes, off_t offset)
{
	const struct fuse_write_in *raw = request_body(request);
	if (raw->write_flags & FUSE_WRITE_KILL_SUIDGID)
		TRY(engine_drop_privileges(&request->call, ino));
	/* The kernel follows a synchronous write with an FSYNC, unless it went round the page cache. */
	bool syncs = raw->flags & O_DSYNC && open_table_find_handle(request->fs->table, raw->fh).backing_id;
	unsigned flags = (syncs ? WRITE_SYNC : 0) | (raw->flags & O_APPEND ? WRITE_APPEND : 0) |
			 (raw->write_flags & FUSE_WRITE_CACHE ? WRITE_MAPPED : 0);
	TRY(engine_write(&request->call, ino, (uint64_t)offset, data, bytes, flags, io_acknowledge,
			 request->req));
	return REPLIED;
}

void op_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t bytes, off_t offset,
	      struct fuse_file_info *info)
{
	request_end(req, io_write(request_of(req), ino, data, bytes, offset));
}

void op_fsync(fuse_req_t req, fuse_ino_t ino, int only_data, struct fuse_file_info *info)
{
	request_end(req, engine_sync_file(call_of(req), ino));
}

void op_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t bytes,
		  struct fuse_file_info *info)
{
	request_end(req, engine_allocate(call_of(req), ino, mode, offset, bytes));
}

void op_lseek(fuse_req_t req, fuse_ino_t ino, off_t offset, int whence, struct fuse_file_info *info)
{
	off_t found;
	int r = engine_seek(call_of(req), ino, offset, whence, &found);
	if (r)
		request_end(req, r);
	else
		fuse_reply_lseek(req, found);
}

void op_ioctl(fuse_req_t req, fuse_ino_t ino, unsigned command, void *arg, struct fuse_file_info *info,
	      unsigned flags, const void *in, size_t in_bytes, size_t out_bytes)
{
	fuse_reply_err(req, ENOTTY);
}
