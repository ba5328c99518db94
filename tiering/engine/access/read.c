#include "read.h"

#include "copy_check.h"
#include "engine/core/result.h"
#include "engine/fetch/stream.h"
#include "engine/files/descriptor.h"
#include "engine/files/page_cache.h"
#include "engine/files/usage.h"
#include "engine/prefetch/plan.h"
#include "store/frames_read.h"

/* Anything smaller is no part of a stream. */
#define SPLICED_FILE_BYTES_MIN (16 << 20)
#define SPLICED_READ_BYTES_MIN (128 << 10)

/* Returns how many bytes the file has there; OUTDATED if it has no plain copy, or has just lost it. */
static ssize_t file_read_copy(struct file *file, uint64_t offset_bytes, size_t bytes, char *out,
			      struct error *err)
{
	AUTO_COPY_FD struct copy_fd copy = file_descriptor(file, false);
	if (copy.fd == -ENODATA)
		return OUTDATED;
	size_t done = 0;
	ssize_t r;
	for (r = copy.fd < 0 ? copy.fd : 1; r > 0 && done < bytes; done += (size_t)MAX(r, 0))
		if ((r = page_cache_read(file, copy.drive, copy.serial, copy.fd, out + done, bytes - done,
					 offset_bytes + done)) < 0)
			r = -errno;
	drive_note_read(copy.drive, done);
	usage_note_read(file, copy.drive->tier, offset_bytes, done);
	if (done == bytes)
		return (ssize_t)done;

	LOCKED(&file->lock);
	if (!file->plain || file->serial != copy.serial)
		return OUTDATED;
	if (r == 0 &&
	    (file->open || file->write_opens != copy.write_opens || offset_bytes + done >= file->size_bytes))
		return (ssize_t)done;
	TRY(file_lose_copy(file, r < 0 ? (int)r : -ENODATA, err));
	return OUTDATED;
}

/* The same for a compressed copy. */
static ssize_t file_read_frames(struct file *file, uint64_t offset_bytes, size_t bytes, char *out,
				struct error *err)
{
	lock_take(&file->lock);
	uint64_t serial = file->serial;
	struct drive *drive = file->drive;
	AUTO_CLOSE int fd = file->compressed ? file_open_frames(file) : OUTDATED;
	g_autoptr(frames_t) frames = fd < 0 ? NULL : frames_ref(file->frames);
	bytes = MIN(bytes, file->size_bytes - MIN(offset_bytes, file->size_bytes));
	lock_release(&file->lock);

	int r = fd < 0 ? fd : frames_read(frames, fd, out, bytes, offset_bytes);
	if (r == 0) {
		page_cache_note(file);
		drive_note_read(drive, bytes);
		usage_note_read(file, drive->tier, offset_bytes, bytes);
		return (ssize_t)bytes;
	}
	LOCKED(&file->lock);
	if (r != OUTDATED && file->compressed && file->serial == serial)
		TRY(file_lose_copy(file, r, err));
	return OUTDATED;
}

static int file_ensure_stream(struct file *file, struct error *err)
{
	LOCKED(&file->lock);
	struct content content;
	if (file->plain || file->compressed)
		return 0;
	TRY(file_load(file, &content, err));
	return stream_open(file, &content, NULL, err);
}

static int file_serve(struct file *file, uint64_t offset_bytes, size_t bytes, struct waiter *waiter,
		      deliver_fn *deliver, void *arg, struct error *err)
{
	for (;;) {
		int r = stream_read(file, offset_bytes, bytes, waiter, deliver, arg, err);
		if (r == 0)
			page_cache_note(file);
		if (r != OUTDATED)
			return r;

		/* The budget keeps large buffers, where malloc would have each one faulted in again. */
		AUTO_BUFFER struct buffer *buffer = budget_take(file->engine->budget, bytes, BUDGET_DEMAND);
		char *data = buffer->data;
		ssize_t got = file_read_copy(file, offset_bytes, bytes, data, err);
		if (got == OUTDATED)
			got = file_read_frames(file, offset_bytes, bytes, data, err);
		if (got >= 0) {
			deliver(arg, data, (size_t)got);
			return 0;
		}
		if (got != OUTDATED)
			return (int)got;
		TRY(file_ensure_stream(file, err));
	}
}

struct reply {
	struct plans *plans;
	struct file_range range;
	const struct waiter *waiter;
	deliver_fn *deliver;
	void *arg;
};

/* A plan lets go of what it had staged for the read, so it is told only once the bytes are in hand. It is
 * told before the reader, whose next read could otherwise overtake this one. */
static void reply_send(void *arg, const void *data, size_t bytes)
{
	const struct reply *reply = arg;
	plans_note_read(reply->plans, &reply->range, reply->waiter->waited & WAIT_FETCH);
	reply->deliver(reply->arg, data, bytes);
}

int file_read(struct file *file, uint64_t offset_bytes, size_t bytes, struct waiter *waiter,
	      deliver_fn *deliver, void *arg, struct error *err)
{
	if (file->missed && !waiter->waited)
		file->served_bytes += bytes;
	struct reply reply = {file->engine->plans, {file->ino, offset_bytes, bytes}, waiter, deliver, arg};
	return file_serve(file, offset_bytes, bytes, waiter, reply_send, &reply, err);
}

bool file_splice(struct file *file, uint64_t offset_bytes, size_t bytes, splice_fn *splice, void *arg)
{
	uint64_t size_bytes = file->open ? 0 : file->size_bytes; /* That of an open one is not known. */
	if (size_bytes < SPLICED_FILE_BYTES_MIN || offset_bytes >= size_bytes ||
	    bytes < MIN(SPLICED_READ_BYTES_MIN, size_bytes - offset_bytes))
		return false;
	AUTO_COPY_FD struct copy_fd copy = file_descriptor(file, false);
	bytes = MIN(bytes, size_bytes - offset_bytes);
	if (copy.fd < 0 || !page_cache_splice(file, copy.fd, offset_bytes, bytes, splice, arg))
		return false;
	if (file->missed)
		file->served_bytes += bytes;
	drive_note_read(copy.drive, bytes);
	usage_note_read(file, copy.drive->tier, offset_bytes, bytes);
	plans_note_read(file->engine->plans, &(struct file_range){file->ino, offset_bytes, bytes}, false);
	return true;
}
