#include "engine/io.h"

#include "engine/access/describe.h"
#include "engine/access/open.h"
#include "engine/access/read.h"
#include "engine/access/refused.h"
#include "engine/access/sharing.h"
#include "engine/access/verdict.h"
#include "engine/access/version_open.h"
#include "engine/access/view.h"
#include "engine/access/write.h"
#include "engine/files/durability.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/stream_table.h"
#include "engine/files/writing.h"
#include "engine/placement/growth.h"
#include "engine/state/shared_scope.h"
#include "engine/state/stale.h"

#include <fcntl.h>

static bool flags_write(int flags)
{
	return (flags & O_ACCMODE) != O_RDONLY;
}

/* A backing file keeps the flags of its open, whatever fcntl() clears later. */
static bool flags_may_be_cleared(int flags)
{
	return flags & (O_APPEND | O_DIRECT);
}

/* Whether a write-only handle's writes have to come here, although the file is passed through. */
static bool io_serves_writes(struct file *file, int flags)
{
	if (flags_may_be_cleared(flags) || (!(flags & O_DSYNC) && durability_has_cold_version(file)))
		return true;
	LOCKED(&file->lock);
	return !growth_is_ample(file);
}

struct opened engine_reopen_file(struct engine *engine, uint64_t ino, int flags, int backing_id)
{
	/* Whatever its path is now: it may be renamed before it is closed. */
	struct opened opened = {backing_id, .needs_flush = flags_write(flags) && consistency_in_use(engine)};
	/* So that close() writes a mapping's pages back, and tells if that fails. */
	opened.needs_flush |= !backing_id && (flags & O_ACCMODE) == O_RDWR;
	if (backing_id && (flags & O_ACCMODE) == O_WRONLY) {
		AUTO_FILE struct file *file = file_find(engine, ino);
		opened.serves_writes = io_serves_writes(file, flags);
	}
	return opened;
}

static int io_note_writer(struct call *call, uint64_t ino, int flags)
{
	AUTO_FILE struct file *file = file_find(call->engine, ino);
	TRY(writing_note_writer(file, flags & O_APPEND, &call->err));
	/* It may sync unseen: see files/durability.h. */
	if (flags & O_DSYNC || (flags & O_ACCMODE) == O_RDWR)
		TRY(durability_promise(file, &call->err));
	return flags & O_DSYNC ? durability_sync(file, &call->err) : 0;
}

int engine_open_file(struct call *call, uint64_t ino, int flags, struct opened *ret)
{
	struct engine *engine = call->engine;
	struct opening opening = {.write = flags_write(flags), .truncate = flags & O_TRUNC};
	/* Serving only its writes will not do: splice() would read round the backing file. */
	opening.served = (flags & O_ACCMODE) == O_RDWR && flags_may_be_cleared(flags);
	opening.counts = (flags & O_ACCMODE) != O_WRONLY && !opening.truncate && !call->changed_ino;
	if ((opening.write || opening.truncate) && engine->read_only)
		return -EROFS;
	if (!call->changed_ino && !ino_is_version(ino))
		TRY(view_open(call, ino, opening.write || opening.truncate));
	if (opening.write && !opening.truncate && flags & O_APPEND && !call->changed_ino)
		TRY(view_append(call, ino));
	if ((opening.write || opening.truncate) && !call->changed_ino && !ino_is_version(ino))
		TRY(refused_write(call, ino));
	int undecided = call->changed_ino ? 0 : verdict_on_open(call, ino, flags);
	TRY(undecided);
	int backing_id = (ino_is_version(ino) ? version_open : file_open)(engine, ino, opening, &call->waiter,
									  &call->err);
	TRY(backing_id);
	*ret = engine_reopen_file(engine, ino, flags, backing_id);
	int r = opening.write ? io_note_writer(call, ino, flags)
		: undecided   ? verdict_after_open(call, ino, flags)
			      : 0;
	if (r < 0)
		engine_close_file(engine, ino, opening.write);
	return r;
}

bool engine_is_opening_stream(struct engine *engine)
{
	return stream_is_opening(engine);
}

int engine_resume_file(struct engine *engine, uint64_t ino, bool write, int backing_id)
{
	return ino_is_version(ino) ? version_resume(engine, ino, backing_id)
				   : file_resume(engine, ino, write, backing_id);
}

int engine_flush_file(struct call *call, uint64_t ino, bool write)
{
	return sharing_close(call, ino, write);
}

void engine_close_file(struct engine *engine, uint64_t ino, bool write)
{
	if (ino_is_version(ino))
		version_close(engine, ino);
	else
		file_close(engine, ino, write);
}

bool engine_has_writers(struct engine *engine, uint64_t ino)
{
	return file_has_writers(engine, ino);
}

int engine_read(struct call *call, uint64_t ino, uint64_t offset_bytes, size_t bytes, deliver_fn *deliver,
		void *arg)
{
	if (ino_is_version(ino))
		return version_read(call->engine, ino, offset_bytes, bytes, &call->waiter, deliver, arg,
				    &call->err);
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(call->engine, ino, &file));
	return file_read(file, offset_bytes, bytes, &call->waiter, deliver, arg, &call->err);
}

bool engine_splice(struct engine *engine, uint64_t ino, uint64_t offset_bytes, size_t bytes,
		   splice_fn *splice, void *arg)
{
	/* Spliced pages can still change, and a version may be sharing a live file's (I5). */
	AUTO_FILE struct file *file = ino_is_version(ino) ? NULL : file_find(engine, ino);
	return file && file_splice(file, offset_bytes, bytes, splice, arg);
}

void engine_drop_pages(struct engine *engine, uint64_t ino)
{
	TRANSACTION(engine->index);
	stale_mark(engine, ino, "");
	index_commit(engine->index, &(struct error){""});
}

int engine_write(struct call *call, uint64_t ino, uint64_t offset_bytes, const char *data, size_t bytes,
		 unsigned flags, acknowledge_fn *acknowledge, void *arg)
{
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(call->engine, ino, &file));
	bool sync = flags & WRITE_SYNC;
	TRY(file_write(file, offset_bytes, data, bytes, flags, sync ? NULL : acknowledge, arg, &call->waiter,
		       &call->err));
	if (sync) {
		TRY(durability_sync(file, &call->err));
		acknowledge(arg, bytes);
	}
	return 0;
}

int engine_sync_file(struct call *call, uint64_t ino)
{
	if (ino_is_version(ino))
		return 0;
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(call->engine, ino, &file));
	TRY(durability_sync(file, &call->err));
	return sharing_publish(call, ino, NULL, false, WAIT_PUBLISH);
}

int engine_allocate(struct call *call, uint64_t ino, int mode, off_t offset, off_t bytes)
{
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(call->engine, ino, &file));
	return file_allocate(file, mode, offset, bytes, &call->waiter, &call->err);
}

int engine_seek(struct call *call, uint64_t ino, off_t offset, int whence, off_t *ret)
{
	struct description description;
	TRY(describe_inode(call, ino, &description));
	if (offset < 0 || offset >= description.stat.st_size)
		return -ENXIO;
	*ret = whence == SEEK_DATA ? offset : description.stat.st_size; /* With no plain copy, all is data. */
	if (ino_is_version(ino))
		return 0;
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(call->engine, ino, &file));
	return file_seek(file, offset, whence, ret, &call->err);
}
