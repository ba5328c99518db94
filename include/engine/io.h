/* io: handles on regular files, and the I/O that the kernel does not pass through. */
#pragma once

#include "engine/call.h"
#include "engine/change.h"

#include <sys/types.h>

struct opened {
	int backing_id;     /* To pass through, or 0 if the daemon serves the file. */
	bool serves_writes; /* It is passed through, but its writes have to come to engine_write(). */
	bool needs_flush;   /* Each close() of the handle has to call engine_flush_file(). */
};

/* Adds a handle, with open(2)'s flags. */
int engine_open_file(struct call *call, uint64_t ino, int flags, struct opened *ret);
/* Has the kernel drop what it has cached of the file, soon. */
void engine_drop_pages(struct engine *engine, uint64_t ino);
/* Whether a large file with no whole copy has been opened so lately that the open may have yet to return. */
bool engine_is_opening_stream(struct engine *engine);
/* Describes one that an earlier worker added for this very call. */
struct opened engine_reopen_file(struct engine *engine, uint64_t ino, int flags, int backing_id);
/* Adds a handle that an earlier worker opened. */
int engine_resume_file(struct engine *engine, uint64_t ino, bool write, int backing_id);
/* -ENOSYS if no more closes need be reported. */
int engine_flush_file(struct call *call, uint64_t ino, bool write);
void engine_close_file(struct engine *engine, uint64_t ino, bool write);
bool engine_has_writers(struct engine *engine, uint64_t ino);

/* Gives all of the range that lies in the file to `deliver`, or fails (I5). */
int engine_read(struct call *call, uint64_t ino, uint64_t offset_bytes, size_t bytes, deliver_fn *deliver,
		void *arg);
/* The same, for a read that is best answered from a copy's pages. False if it is for engine_read(). */
bool engine_splice(struct engine *engine, uint64_t ino, uint64_t offset_bytes, size_t bytes,
		   splice_fn *splice, void *arg);
/* Writes all of it and acknowledges that, or fails. `flags` are of enum write_flag. */
int engine_write(struct call *call, uint64_t ino, uint64_t offset_bytes, const char *data, size_t bytes,
		 unsigned flags, acknowledge_fn *acknowledge, void *arg);
/* Makes the file's data and the index durable (I4). */
int engine_sync_file(struct call *call, uint64_t ino);
int engine_allocate(struct call *call, uint64_t ino, int mode, off_t offset, off_t bytes);
/* SEEK_DATA and SEEK_HOLE. */
int engine_seek(struct call *call, uint64_t ino, off_t offset, int whence, off_t *ret);
