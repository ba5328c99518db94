/* admit: asking for room for a stream's file on flash, and storing its extents there. */
#pragma once

#include "base/pool.h"
#include "engine/files/file.h"
#include "engine/placement/need.h"

struct stream;
struct extent;

struct fill {
	enum tier first, last; /* The tiers that it may go to. */
	struct need need;      /* The size is filled in. */
	enum urgency urgency;
	/* May be NULL. Called now and then with the bytes that have arrived since. False gives up. */
	bool (*proceed)(void *arg, uint64_t bytes);
	void *arg;
};

/* Asks for room again, if the file got none or has used it up, and is still being read. Needs no lock. */
void admit_reconsider(struct file *file);

/* These do local I/O. They need the lock, and let go of it meanwhile. */
/* Asks for room if nobody has, and stores a ready extent if there is some. */
void admit_extent(struct extent *extent);

void admit_ready_extents(struct stream *stream);

/* Reserves room for the rest of the file and makes its copy. The caller has set ADMISSION_DECIDING. */
int admit_whole(struct stream *stream, const struct fill *fill, struct error *err);

/* Throws away the partial copy. */
void admit_discard(struct stream *stream);
