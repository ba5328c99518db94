/* extent: the insides of a stream, for stream.c, fetch.c, keep.c and fill.c alone.
 *
 * Locking  One lock guards every stream and extent. Functions here need it unless they say otherwise.
 */
#pragma once

#include "mover/reading/stream.h"
#include "mover/reading/window.h"

#define EXTENT_CHUNKS_MAX 8

struct streams {
	pthread_mutex_t lock;
	GQueue ready;     /* Extents in memory, least recently read first. */
	unsigned windows; /* Streams that are fetching ahead, and so share the memory. */
	atomic_int_fast64_t last_demand_ns;
};

enum admission {
	ADMISSION_OPEN,
	ADMISSION_DEFERRED, /* Staged: it asks for room only once it is opened. */
	ADMISSION_QUEUED,
	ADMISSION_DECIDING,
	ADMISSION_GRANTED,
	ADMISSION_REFUSED,
};

struct stream {
	struct tiers *tiers;
	struct file *file;
	uint64_t size_bytes, generation;
	unsigned users; /* Fetches, fills and reads under way. With none, it lasts only while it is opened. */
	unsigned fetches, fills, stagings;
	pthread_cond_t changed; /* For its fills. */
	bool opened, detached, has_window;
	GHashTable *extents; /* By chunk number. */
	struct window window;
	int failure; /* The latest fetch or store that failed, for a fill to report. */
	char *failure_text;

	enum admission admission;
	uint64_t reconsidered_reads; /* window.reads, when it was last given another chance. */
	enum tier tier;
	uint64_t serial; /* Of the copy; 0 if there is none. */
	bool indexed;    /* The index names the copy. */
	uint8_t *held;   /* A bit for each chunk in the copy. */
	uint64_t held_chunks;
	uint64_t spent_bytes, reserved_bytes; /* Disk: in the copy or on the way there; and still to use. */
};

struct extent {
	struct stream *stream;
	uint64_t first, count; /* Chunks. */
	size_t bytes;
	enum priority priority;
	struct buffer *buffer;
	bool listed, ready, storing;
	unsigned users;
	uint64_t read_bytes;
	int64_t touched_ns;
	struct ticket *tickets;
	GList link;
};

static inline bool stream_holds(const struct stream *stream, uint64_t chunk)
{
	return stream->held[chunk / 8] >> (chunk % 8) & 1;
}

static inline struct extent *stream_extent(const struct stream *stream, uint64_t chunk)
{
	return g_hash_table_lookup(stream->extents, GSIZE_TO_POINTER(chunk));
}

/* The file's stream, with one more user. Needs the file's lock and not the streams'. */
int stream_get(struct file *file, const struct content *content, struct stream **ret, struct error *err);
/* Needs no lock. */
void stream_put(struct stream *stream);
/* No new reader will find it. */
void stream_detach(struct stream *stream);
void stream_note_failure(struct stream *stream, int code, const struct error *err);

/* Starts fetching up to `count` chunks from `first`, stopping before any that is here or on its way. NULL if
 * it is only speculation, and memory is short. */
struct extent *extent_fetch(struct stream *stream, uint64_t first, uint64_t count, enum priority priority,
			    bool needed);
/* Takes it out of its stream; the memory goes with its last user. */
void extent_drop(struct extent *extent);
/* Ends one use, and drops it if nothing needs it any more. */
void extent_put(struct extent *extent);

/* These do local I/O. They need the lock, and let go of it meanwhile. */
/* Asks for room if nobody has, and stores a ready extent if there is some. */
void keep_extent(struct extent *extent);
void keep_ready_extents(struct stream *stream);
/* Reserves room for the rest of the file and makes its copy. The caller has set ADMISSION_DECIDING. */
int keep_admit(struct stream *stream, const struct fill *fill, struct error *err);
/* Throws away the partial copy. */
void keep_discard(struct stream *stream);
