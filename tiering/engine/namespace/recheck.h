/* recheck: asking the cold tier about a name, a directory or a tree again, while calls wait (I11).
 *
 * These calls have an answer in the index already, so they never fail and never wait out an outage. They are
 * woken with 0 once the check has ended, or once the cold tier has been silent for a second, or longer if it
 * is slow. From then until it answers, and while it is failing, nothing waits at all.
 *
 * The calls with a waiter return PARKED, or 0 if there is nothing to wait for.
 */
#pragma once

#include "engine/call.h"
#include "engine/core/engine.h"
#include "engine/state/check_budget.h"

struct rechecks *rechecks_new(void);
void rechecks_free(struct rechecks *rechecks);

/* Lists a directory, or joins a listing that is under way. With `hasty`, it waits two seconds at most. */
int recheck_directory(struct engine *engine, uint64_t ino, bool hasty, struct waiter *waiter);
/* Asks about one name in it. With `file_only`, not whether that is a directory. */
int recheck_name(struct engine *engine, uint64_t ino, const char *name, bool file_only,
		 struct waiter *waiter);
/* Asks about up to two files' names. If one has changed, the call fails with -ESTALE: the kernel has checked
 * the caller's rights against other inodes, and now looks the names up again. */
int recheck_rename(struct engine *engine, const struct check_subject *ends, unsigned count,
		   struct waiter *waiter);
/* Lists a directory and all below it, starting now. With `hasty`, only a few directories. */
int recheck_tree(struct engine *engine, uint64_t ino, bool hasty, struct waiter *waiter);
/* Waits a moment for the kernel to be told of the changes that were found at `changed_ns`. */
int recheck_await_kernel(struct engine *engine, int64_t changed_ns, struct waiter *waiter);

/* Lists a directory on this thread, unless that is under way. */
void recheck_directory_here(struct engine *engine, uint64_t ino);
/* Starts a listing that takes its turn for each request, one every `pace_ns`, until somebody waits for it.
 * Only a few that need several turns run at once; it does not start another. */
void recheck_directory_slowly(struct engine *engine, const struct inode *directory, int64_t pace_ns);
/* Whether another of those would have its turn now. */
bool recheck_has_turn(struct engine *engine);
bool recheck_is_offline(struct engine *engine);

/* Wakes the calls that have waited too long, until `span_ns` has passed or recheck_stop() is called. One
 * thread has to keep calling it. */
void recheck_watch(struct engine *engine, int64_t span_ns);
/* Call once the engine is stopping. */
void recheck_stop(struct engine *engine);
