/* stream: reading a file that has no complete local copy, and building one on the way.
 *
 * All readers of a file share one stream, so concurrent reads cause one fetch. Fetched extents wait in
 * memory for their readers; if the file is admitted they also go into a sparse copy, which turns plain when
 * it is whole.
 */
#pragma once

#include "engine/call.h"
#include "engine/files/file.h"

struct stream;

/* These two need the file's lock. */
/* A file of one chunk is fetched here, as is the start of one whose attributes come with that, so it may
 * return PARKED. Success must be followed by a handle. */
int stream_open(struct file *file, const struct content *content, struct waiter *waiter, struct error *err);
/* The file's last handle has closed. */
void stream_close(struct file *file);

/* Gives all of the range that lies in the file to `deliver`, or fails (I5). Returns OUTDATED once the file
 * has a plain copy. */
int stream_read(struct file *file, uint64_t offset_bytes, size_t bytes, struct waiter *waiter,
		deliver_fn *deliver, void *arg, struct error *err);

/* The file's stream, with one more user. Needs the file's lock and not the streams'. */
int stream_get(struct file *file, const struct content *content, struct stream **ret, struct error *err);
