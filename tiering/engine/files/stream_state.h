/* stream_state: the insides of streams, which fetch/ works on and files/ has to be able to end.
 *
 * Private to  files/stream_table.c fetch/
 * Locking     One lock guards every stream and extent. Functions here need it unless they say otherwise.
 */
#pragma once

#include "base/pool.h"
#include "engine/call.h"
#include "file.h"
#include "readahead.h"

struct streams {
	struct lock lock;
	GQueue ready;        /* Extents in memory, least recently read first. */
	unsigned readaheads; /* Streams that are fetching ahead, and so share the memory. */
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
	struct engine *engine;
	struct file *file;
	uint64_t size_bytes, generation;
	unsigned users; /* Fetches, fills and reads under way. With none, it lasts only while it is opened. */
	unsigned fetches, fills, stagings;
	pthread_cond_t changed; /* For its fills. */
	bool opened, detached, reads_ahead;
	GHashTable *extents; /* By chunk number. */
	struct readahead readahead;
	int failure; /* The latest fetch or store that failed, for a fill to report. */
	char *failure_text;

	enum admission admission;
	uint64_t reconsidered_reads; /* readahead.reads, when it was last given another chance. */
	struct drive *drive;         /* Never NULL; meaningless without a copy. */
	uint64_t serial;             /* Of the copy; 0 if there is none. */
	bool indexed;                /* The index names the copy. */
	uint8_t *held;               /* A bit for each chunk in the copy. */
	uint64_t held_chunks;
	uint64_t spent_bytes, reserved_bytes; /* Disk: in the copy or on the way there; and still to use. */
};

struct extent {
	struct stream *stream;
	uint64_t first, count; /* Chunks. */
	size_t bytes;
	enum urgency urgency;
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

/* The file's stream if it has one, with one more user. Takes the lock itself. */
struct stream *stream_find(struct file *file);

/* Ends one use. Takes the lock itself. */
void stream_put(struct stream *stream);

/* No new reader will find it. */
void stream_detach(struct stream *stream);

void stream_note_failure(struct stream *stream, int code, const struct error *err);

/* Takes it out of its stream; the memory goes with its last user. */
void extent_drop(struct extent *extent);

static inline void stream_put_scoped(struct stream *const *stream)
{
	if (*stream)
		stream_put(*stream);
}

#define AUTO_STREAM AUTO(stream_put_scoped)

/* The two halves of that. */
void extent_unlist(struct extent *extent);
void extent_free_if_unused(struct extent *extent);
