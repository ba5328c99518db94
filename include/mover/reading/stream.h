/* stream: reading a file that has no complete local copy, and building one on the way.
 *
 * All readers of a file share one stream, so concurrent reads cause one fetch. Fetched extents wait in
 * memory for their readers; if the file is admitted they also go into a sparse copy, which turns plain when
 * it is whole.
 */
#pragma once

#include "mover/placement/place.h"

struct streams *streams_new(void);
void streams_free(struct tiers *tiers);

/* These four need the file's lock. */
/* A file of one chunk is fetched here, so it may return PARKED. Success must be followed by a handle. */
int stream_open(struct file *file, const struct content *content, struct waiter *waiter, struct error *err);
/* The file's last handle has closed. */
void stream_close(struct file *file);
/* The content is being replaced or deleted. */
void stream_abandon(struct file *file);
bool stream_is_active(struct file *file);

/* Asks for room again, if the file got none or has used it up, and is still being read. Needs no lock. */
void stream_reconsider(struct file *file);

/* Gives all of the range that lies in the file to `deliver`, or fails (I5). Returns -EAGAIN once the file
 * has a plain copy. */
int stream_read(struct file *file, uint64_t offset_bytes, size_t bytes, struct waiter *waiter,
		void (*deliver)(void *arg, const void *data, size_t bytes), void *arg, struct error *err);

struct fill {
	enum tier first, last; /* The tiers that it may go to. */
	struct need need;      /* The size is filled in. */
	enum priority priority;
	/* May be NULL. Called now and then with the bytes that have arrived since. False gives up. */
	bool (*proceed)(void *arg, uint64_t bytes);
	void *arg;
};
/* Blocks until the file has a whole copy: on the tier of its partial one, if there is room there. */
int stream_fill(struct file *file, const struct fill *fill, struct error *err);
