/* flushes: the flushes under way, and which queued keys each waits for. */
#pragma once

#include "index/records.h"

#include <stdatomic.h>

struct queue;

struct flush {
	const char *key;
	uint64_t seq; /* It waits for changes made up to here. */
	int64_t began_ns;
	uint64_t sent_bytes, files;
	atomic_bool widened; /* Something that it waits for was renamed away, so it covers all that was. */
	bool blocked;        /* One of its removals waits for uploads elsewhere. */
	int failure;
	struct error err;
};

bool flush_covers(const struct flush *flush, const char *key, const struct queued *queued);

/* These two take the queue's lock. */
void flushes_note_moved(struct queue *queue, const char *from_key, const char *to_key, uint64_t first_seq);

void flushes_note_sent(struct queue *queue, const char *key, uint64_t bytes);
