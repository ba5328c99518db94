/* prefetch_state: the insides of prefetch.
 *
 * Private to  prefetch/prefetch*
 */
#pragma once

#include "engine/core/engine.h"
#include "policy/predictor.h"

/* A larger file is bound by bandwidth as it is, thanks to its own readahead, whose memory a fill would take.
 */
#define PREFETCH_FILE_BYTES_MAX (16 * CHUNK_BYTES)
/* Inode numbers are issued in turn, so files that share one of these bits are seldom in use together. */
#define PREFETCH_MARKS (1U << 24)

struct prefetch {
	struct engine *engine;
	atomic_uchar *marks; /* A bit for each file that was prefetched and has not been read since. */
	atomic_uint_fast64_t files, bytes, hits;

	struct lock lock;
	pthread_cond_t wanted;
	GArray *closes;
	bool considering; /* The thread has taken some. */
	GQueue fills;
	unsigned fillers;
	uint64_t filling_bytes;
	GHashTable
		*crowded; /* By dataset: whether its latest fill was refused, until the thread has heard. */

	/* The thread's. */
	GThread *thread;
	struct predictor *predictor;
	GQueue runs; /* Least recently followed first. */
};

/* One file read, as the thread sees it. */
struct sighting {
	uint64_t tick;      /* Its heat's. */
	double next_read_s; /* No file fetched for it is taken to be hotter. */
	struct predictor_read read;
	char names[PREDICTOR_DEPTH_MAX][NAME_MAX + 1]; /* Of the file, and of each directory in the next. */
};
