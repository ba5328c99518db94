/* settle: the insides of write-back, for its own files alone. Settling a key makes the cold tier agree with
 * the namespace there.
 *
 * Tasks hold the claim on their key. They return 0, a failure, or -EAGAIN when some other key has to settle
 * first, which they have then queued.
 */
#pragma once

#include "mover/writeback/writeback.h"

#define FAILURES_SHOWN 20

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

struct writeback {
	struct tiers *tiers;
	struct pool *pool;
	pthread_t thread;
	bool started;
	atomic_uint_fast64_t flushed_position, ended_tasks;
	uint64_t removal_seq;   /* The thread's own: the latest removal that waits for snapshots. */
	uint64_t inherited_seq; /* Under the transaction: the oldest first_seq handed on since a round began.
				 */

	pthread_mutex_t lock;
	pthread_cond_t wake, settled;
	int64_t wake_ns;    /* On the wall clock, as are the queue's times. */
	int64_t probed_ns;  /* When a task last tried an unreachable store. */
	uint64_t hurry_seq; /* Changes up to here wait for no delay. */
	GHashTable *claims;
	unsigned tasks;
	GList *flushes;
	uint64_t uploads, rounds;
	/* As of the last round. */
	bool uploads_waiting;
	int64_t oldest_ns;
	uint64_t failing_count;
	json_t *failing;
	struct error last_failure;

	uint64_t conflicts;
	json_t *recent_conflicts;
};

void writeback_round(struct writeback *writeback);

/* These two need the lock. */
void writeback_wake_by(struct writeback *writeback, int64_t when_ns);
bool flush_covers(const struct flush *flush, const char *key, const struct queued *queued);
/* These two need no lock. */
void flushes_note_moved(struct writeback *writeback, const char *from_key, const char *to_key,
			uint64_t first_seq);
void flushes_note_sent(struct writeback *writeback, const char *key, uint64_t bytes);

struct task {
	struct tiers *tiers;
	char *key;
	struct queued queued; /* As it was when the task began. */
	uint64_t began_seq;
	int64_t ruled_due_ns; /* See delay_due_ns(). */
	bool snapshot;        /* Upload it even if it is still being written. */
	uint64_t link;        /* What it is about to put, if that is a symlink: settle_link_mark(). */
	int result;
	struct error err;
};

/* Lists the directories above the key, reads task->queued, and recognises what an earlier try left. -ENOENT
 * if it is no longer queued. */
int settle_prepare(struct task *task);
/* Call before changing keys: notes that they were tried, and syncs all that the change relies on (I8). */
int settle_commit_to(struct task **tasks, size_t count, struct error *err);
/* Takes the key off the queue, unless it has changed again or is `unfinished`. Needs a transaction. */
void settle_dequeue(struct task *task, bool unfinished);
/* Before a key is replaced or removed, sees to the content that still needs its bytes, other than
 * `wanted_content` (I2). With `may_wait` it would rather wait for the content's own upload than copy it. */
int settle_spare_dependant(struct task *task, const struct seen *seen, uint64_t wanted_content,
			   bool may_wait);

/* Points the content at one of `keys` that holds it too, if there is one. Needs a transaction. */
bool settle_find_other_name(struct tiers *tiers, struct content *content, GPtrArray *keys);

struct write_id {
	char text[WRITE_ID_BYTES];
};
struct write_id settle_write_id(struct tiers *tiers, const char *key, uint64_t id, uint64_t generation);
/* Whether this node wrote it to this key; if so, fills in the id and generation. */
bool settle_recognise(struct tiers *tiers, const char *key, const char *write_id, struct seen *seen);
/* Not every store can give a symlink a write id, so the queue remembers its target by this. Never 0. */
uint64_t settle_link_mark(const char *target);
/* Records that `key` now holds `seen`. Needs a transaction. */
void settle_record(struct tiers *tiers, const char *key, const struct seen *seen);

/* Puts what the namespace has at the key, or queues what lies below a moved tree. */
int upload_run(struct task *task);
/* Removes keys that the namespace no longer has, setting each result. */
void removal_run(struct task **tasks, size_t count);
