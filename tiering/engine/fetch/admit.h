/* admit: asking for room on flash for a stream's file, and storing its extents there.
 *
 * A file asks first as a whole, on one drive, by its own heat. If that is refused each chunk asks for itself,
 * on any drive: for free room as it is fetched, and by its heat once it is read again (sampling.h).
 */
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
	bool spreads;           /* If no one drive can take the file, its chunks may go to several. */
	uint64_t limit_bytes;   /* Unless 0, only so much from its start is wanted. That may always spread. */
	uint64_t settled_bytes; /* Chunks before this may stay on any tier. Unless 0, the file spreads. */
	uint64_t request_bytes; /* Unless 0, requests need be no larger. */
};

/* Asks for room again, if the file got none and is still being read. If it is not, gives up what it has not
 * used. Needs no lock. */
void admit_reconsider(struct file *file);
/* Whether it is streamed, and has had no read since that was last called. Takes the lock itself. */
bool admit_is_idle(struct file *file);

/* The rest need the lock, and may let go of it meanwhile. */

/* Asks for room for the whole file, if nobody has. It does not wait for residents to be displaced. */
void admit_ask(struct stream *stream);
/* A reader has come for the stream, so if it was only staged it may now ask for a place. */
void admit_staged(struct stream *stream);
/* Reserves room for the rest of the file. The caller has set ADMISSION_DECIDING. */
int admit_whole(struct stream *stream, const struct fill *fill, struct error *err);
/* Whether the room that is reserved will hold all of the file. */
bool admit_is_funded(const struct stream *stream);
/* Gives that room back, and leaves each chunk to ask for itself. */
void admit_refuse(struct stream *stream);

/* Reserves free room for one chunk, on the fastest tier that has some; or returns NULL. */
struct drive *admit_try_chunk(struct stream *stream, uint64_t chunk);
/* Hands a chunk's room to the extent that will bring it, or gives it back if that needs none. `extent` may be
 * NULL. */
void admit_give_room(struct stream *stream, struct extent *extent, uint64_t chunk, struct drive *drive);

/* Has admit_ready_extents() called in the background. */
void admit_ready_soon(struct stream *stream);

/* These do local I/O. */
/* Stores the chunks of a ready extent that have room, or can get free room. */
void admit_extent(struct extent *extent);
void admit_ready_extents(struct stream *stream);
/* Moves a chunk that is on flash to `to`, where it has room; or with NULL, to the room that the whole file
 * has. */
int admit_move(struct stream *stream, uint64_t chunk, struct drive *to, struct error *err);
