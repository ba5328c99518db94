/* queued: the life of one key in the write-back queue. Pure: the caller reads and stores the record.
 *
 *   State    Meaning                                      Leaves by
 *   WAITING  It has a change that is due at due_ns        note_tried, note_mapped, note_failed, finish
 *   TREE     Also, all below it has yet to be queued      note_expanded, note_failed
 *   MAPPED   Its writers have gone; a mapping remains     touch, note_tried, note_failed, finish
 *   TRIED    A change to the cold key may have begun      note_mapped, note_failed, finish
 *   FAILING  The last try failed; the pauses grow         finish, note_expanded
 *
 *   Transition     From                To
 *   touch          absent, MAPPED      WAITING; any other state stays, with a later seq
 *   mark_tree      any                 TREE
 *   note_held      any                 same, marked until the next touch
 *   note_expanded  TREE                WAITING or TRIED, unless it was touched meanwhile
 *   note_tried     any                 TRIED, which lasts through MAPPED and FAILING until finish
 *   note_mapped    any                 MAPPED, unless it was touched meanwhile
 *   note_failed    any                 FAILING. A touch makes a definite failure FAILURE_OTHER
 *   finish         any                 absent; or WAITING or TREE, if touched meanwhile or unfinished
 *
 * `seq` only rises. `first_seq` falls when a rename brings an older change, and rises only at finish.
 */
#pragma once

#include "base/clock.h"
#include "index/records.h"

/* A file that is rewritten without pause still goes after this many delays. */
#define DELAYS_MAX 10
/* The first pause after a failure. */
#define RETRY_NS (250 * NS_PER_MS)
/* This many failures in a row are no accident. */
#define ATTEMPTS_STUCK 3

/* Why a key is FAILING. Those after FAILURE_OTHER are the store's definite answers. */
enum failure {
	FAILURE_NONE,
	FAILURE_OUTAGE,
	FAILURE_OTHER,
	FAILURE_NO_ROOM,
	FAILURE_TOO_LARGE,
	FAILURE_REFUSED,
};

/* One more change, numbered `seq`. An absent key is all zeros. */
void queued_touch(struct queued *queued, uint64_t seq, int64_t now_ns, int64_t delay_ns);
/* A rename or link brings it a change as old as this. */
void queued_carry(struct queued *queued, uint64_t first_seq, int64_t since_ns);
/* It is part of the moved `tree`. */
void queued_inherit(struct queued *queued, const struct queued *tree, bool is_directory);
/* Something else waits for it. */
void queued_force(struct queued *queued);
void queued_mark_tree(struct queued *queued);
void queued_note_held(struct queued *queued);

/* In the rest, `task_seq` is the seq that it had when the task began. */
void queued_note_expanded(struct queued *queued, uint64_t task_seq);
/* `link` is as in struct queued. Returns whether that is news. */
bool queued_note_tried(struct queued *queued, uint64_t link);
void queued_note_mapped(struct queued *queued, uint64_t task_seq, int64_t now_ns);
/* An outage is not the key's fault, and earns it no longer pause. */
void queued_note_failed(struct queued *queued, uint64_t task_seq, int code, const char *failure,
			int64_t now_ns);
/* The cold tier has every change before `began_seq`, or with `unfinished`, a snapshot of them. Returns
 * whether the key leaves the queue. */
bool queued_finish(struct queued *queued, uint64_t task_seq, uint64_t began_seq, bool unfinished,
		   int64_t now_ns);

enum failure queued_failure(const struct queued *queued);
/* Whether it is unlikely to go until somebody acts. */
bool queued_is_stuck(const struct queued *queued);
/* Whether a flush that began at this time has waited for it enough. */
bool queued_fails_flush(const struct queued *queued, int64_t began_ns);

/* "Save the new checkpoint, remove the old" must not leave the cold tier with neither. So a round first notes
 * every upload that is waiting, and a removal then waits for those that began before it. One that is
 * stuck is left out, and holds up only the removals that are related to it (related.h). */
struct barrier {
	uint64_t upload_seq; /* The oldest change that is ready to go and has not gone. */
	uint64_t saved_seq;  /* The oldest file that looks saved, but can only go as a snapshot. */
};
#define BARRIER_OPEN ((struct barrier){UINT64_MAX, UINT64_MAX})

void barrier_note_upload(struct barrier *barrier, uint64_t first_seq);
void barrier_note_saved(struct barrier *barrier, uint64_t first_seq);
/* Whether the removal of a key that the cold tier has must wait. */
bool barrier_holds(const struct barrier *barrier, const struct queued *removal);
/* Whether it waits for a file that will go only if a snapshot is asked for. */
bool barrier_needs_snapshot(const struct barrier *barrier, const struct queued *removal);
