/* stream_state: the insides of streams, which fetch/ works on and files/ has to be able to end.
 *
 * Private to  files/stream_table.c files/chunk_map.c fetch/
 * Locking     One lock guards every stream, extent and chunk map. Functions here need it unless they say
 * otherwise.
 */
#pragma once

#include "base/pool.h"
#include "chunk_map.h"
#include "engine/call.h"
#include "policy/readahead.h"

struct streams {
	struct lock lock;
	GQueue ready;        /* Extents in memory, least recently read first. */
	unsigned readaheads; /* Streams that are fetching ahead, and so share the memory. */
	atomic_int_fast64_t last_demand_ns, last_open_ns;
	GQueue maps; /* Least recently used first. */
	uint64_t idle_map_bytes;
	unsigned storing[DRIVES_MAX]; /* Threads that are writing extents to each drive. */
	pthread_cond_t stored;
};

#define EXTENT_CHUNKS_MAX 8

/* Whether room for the whole file is reserved. Once that is refused, each chunk asks for its own. */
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
	struct chunk_map *map;
	uint64_t size_bytes, generation;
	unsigned users; /* Fetches, fills and reads under way. With none, it lasts only while it is opened. */
	unsigned fetches, fills, stagings;
	pthread_cond_t changed; /* For its fills. */
	bool opened, detached, reads_ahead;
	int64_t missed_ns;   /* When a reader last had to wait. */
	GHashTable *extents; /* By chunk number. */
	GHashTable *pieces;  /* Lists of them, by the number of each chunk that they touch. */
	struct readahead readahead;
	int failure; /* The latest fetch or store that failed, for a fill to report. */
	char *failure_text;

	enum admission admission;
	uint64_t reconsidered_reads;             /* readahead.reads, when it was last given another chance. */
	struct drive *drive;                     /* Where the whole is to be. */
	uint64_t reserved_bytes, spending_bytes; /* Of the room there: still to use; and being written. */
	bool crowded;                            /* A chunk has lately found no free room. */
	GHashTable *contenders;                  /* Chunks that are asking for room by their heat. */
	bool speculates;                         /* Its background fill is under way. */
};

/* Bytes that are on their way from the cold tier, or in memory. A piece is any range, and is never stored.
 * Any other extent is whole chunks. */
struct extent {
	struct stream *stream;
	uint64_t offset_bytes;
	size_t bytes;
	uint64_t first, count; /* The chunks that it touches. */
	enum urgency urgency;
	struct buffer *buffer;
	bool piece, listed, ready;
	bool awaited; /* It stays in memory until it has been read through, even if it is stored. */
	bool staged;  /* A piece that stays for as long as it has users. */
	struct drive *rooms[EXTENT_CHUNKS_MAX]; /* Where each chunk has room of its own, or NULL. */
	unsigned users;
	uint64_t read_bytes;
	int64_t touched_ns;
	struct ticket *tickets;
	GList link;
};

static inline bool stream_holds(const struct stream *stream, uint64_t chunk)
{
	return chunk_map_drive(stream->map, chunk);
}

/* Whether it is held on a drive that may be read: one that is failing may have lost writes, or never answer.
 */
bool stream_can_read(const struct stream *stream, uint64_t chunk);
/* Whether it is neither that, nor all in memory or on its way there. */
bool stream_lacks(const struct stream *stream, uint64_t chunk);

/* Whether the file is small enough to have a whole copy. */
bool stream_fits_a_drive(const struct stream *stream);

static inline struct extent *stream_extent(const struct stream *stream, uint64_t chunk)
{
	return g_hash_table_lookup(stream->extents, GSIZE_TO_POINTER(chunk));
}

/* The extent or piece that has or will have these bytes of one chunk, preferring one that is ready; or NULL.
 */
struct extent *stream_covering(const struct stream *stream, uint64_t offset_bytes, size_t bytes);

/* The file's stream if it has one, with one more user. Takes the lock itself. */
struct stream *stream_find(struct file *file);

/* Ends one use. Takes the lock itself. */
void stream_put(struct stream *stream);

/* No new reader will find it. The caller must be one of its users, as the last of those frees it. */
void stream_detach(struct stream *stream);

void stream_note_failure(struct stream *stream, int code, const struct error *err);

/* Lets readers find it. */
void extent_list(struct extent *extent);
/* Takes it out of its stream; the memory goes with its last user. */
void extent_drop(struct extent *extent);
/* The two halves of that. */
void extent_unlist(struct extent *extent);
void extent_free_if_unused(struct extent *extent);

static inline void stream_put_scoped(struct stream *const *stream)
{
	if (*stream)
		stream_put(*stream);
}

#define AUTO_STREAM AUTO(stream_put_scoped)
