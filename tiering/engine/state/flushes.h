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
	bool blocked;        /* Something that it waits for waits in turn for a key that is stuck. */
	bool deferred;       /* Or for a forced key, which may be any. */
	/* Found by the round under way, if that began after it did. */
	bool watched, busy;
	int found;
	int failure; /* As of the last round: nothing more can be done for it, and `err` says why. */
	int undone;  /* A change that it waited for was taken back. */
	struct error err, undone_err;
};

bool flush_key_covers(const char *flush_key, const char *key);
bool flush_covers(const struct flush *flush, const char *key, const struct queued *queued);

/* These take the queue's lock. */
void flushes_note_moved(struct queue *queue, const char *from_key, const char *to_key, uint64_t first_seq);

/* The time to record for a try that has just failed: before any flush that began during it, since the cause
 * may have been put right by then. */
int64_t flushes_date_failure(struct queue *queue, const char *key, const struct queued *queued,
			     uint64_t began_seq);

void flushes_note_sent(struct queue *queue, const char *key, uint64_t bytes);

/* `other_key` is a rename's other end, or the same. */
void flushes_note_undone(struct queue *queue, const char *key, const char *other_key,
			 const struct queued *queued, const char *text);
