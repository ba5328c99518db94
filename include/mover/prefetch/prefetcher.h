/* prefetcher: the insides of prefetch, for prefetch.c, prefetch_fill.c and prefetch_runs.c alone. */
#pragma once

#include "mover/prefetch/onward.h"
#include "mover/prefetch/prefetch.h"
#include "policy/guess.h"

/* A larger file is bound by bandwidth as it is, thanks to its own readahead, whose memory a fill would take.
 */
#define PREFETCH_FILE_BYTES_MAX (16 * CHUNK_BYTES)
/* Inode numbers are issued in turn, so files that share one of these bits are seldom in use together. */
#define PREFETCH_MARKS (1U << 24)

struct prefetch {
	struct tiers *tiers;
	atomic_uchar *marks; /* A bit for each file that was prefetched and has not been read since. */
	atomic_uint_fast64_t files, bytes, hits;

	pthread_mutex_t lock;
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
	struct guess *guess;
	GQueue runs; /* Least recently followed first. */
};

/* One file read, as the thread sees it. */
struct sighting {
	uint64_t tick;      /* Its heat's. */
	double next_read_s; /* No file fetched for it is taken to be hotter. */
	struct guess_read read;
	char names[GUESS_DEPTH_MAX][NAME_MAX + 1]; /* Of the file, and of each directory in the next. */
};

/* Counts a file as prefetched, and has its first read reported. */
void prefetch_mark(struct prefetch *prefetch, struct onward_file file);
bool prefetch_is_filling(struct prefetch *prefetch);
/* Whether so much is queued that no more should be. */
bool prefetch_has_backlog(struct prefetch *prefetch);
/* Queues a file for flash, if that has free or colder room. With no dataset, it goes first. */
void prefetch_fill(struct prefetch *prefetch, struct onward_file file, uint64_t dataset, double next_read_s);
void prefetch_drop_fills(struct prefetch *prefetch);

/* The run in name order that expected this file, or NULL. */
struct name_run *runs_follow(struct prefetch *prefetch, uint64_t ino);
/* Fetches ahead of it, or returns false if it is too short to be trusted. */
bool runs_extend(struct prefetch *prefetch, struct name_run *run, const struct sighting *sighting,
		 const struct trail *trail);
/* Watches whether the files after this one are read next. */
void runs_begin(struct prefetch *prefetch, const struct sighting *sighting, const struct trail *trail);
/* Ends those that nobody has followed for this long. */
void runs_expire(struct prefetch *prefetch, int64_t idle_ns);
