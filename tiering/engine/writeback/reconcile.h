/* reconcile: the steps that uploads and removals share. Reconciling a key makes the cold tier agree with the
 * namespace there.
 *
 * Tasks hold the claim on their key. They return 0, a failure, or one of core/result.h, after which they are
 * tried again.
 *
 * Private to  writeback/
 */
#pragma once

#include "engine/core/engine.h"

struct task {
	struct engine *engine;
	char *key;
	struct queued queued; /* As it was when the task began. */
	uint64_t began_seq;
	int64_t ruled_due_ns; /* See delay_due_ns(). */
	bool snapshot;        /* Upload it even if it is still being written. */
	bool only_appended;   /* But then only if it begins with all that the cold tier has of it. */
	uint64_t link;        /* What it is about to put, if that is a symlink: cold_record_link_mark(). */
	bool committed;       /* It has come as far as changing its own key, so a refusal is about that. */
	bool withdrawn;       /* A removal that is only to be undone, for the reason in `err`. */
	int result;
	struct error err;
};

/* Lists the directories above the key, reads task->queued, and recognises what an earlier try left. -ENOENT
 * if it is no longer queued. */
int reconcile_prepare(struct task *task);
/* Call before changing keys: notes that they were tried, and syncs all that the change relies on (I8). */
int reconcile_commit_to(struct task **tasks, size_t count, struct error *err);
/* Takes the key off the queue, unless it has changed again or is `unfinished`. Needs a transaction. */
void reconcile_dequeue(struct task *task, bool unfinished);
/* Before a key is replaced or removed, sees to the content that still needs its bytes, other than
 * `wanted_content` (I2). With `may_wait` it would rather wait for the content's own upload than copy it. */
int reconcile_preserve_source(struct task *task, const struct cold_record *seen, uint64_t wanted_content,
			      bool may_wait);
