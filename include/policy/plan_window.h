/* plan_window: which steps of a plan to stage, so as to stay a bounded way ahead of its readers. Pure.
 *
 * A step is a file, which is read when it is opened, or a range of one, which is read when a read takes in
 * its end. The window follows the next PLAN_WINDOW_STEPS steps, and stages them in order while there is room.
 * The workers of a loader each read their own batch, far apart, so part of the room is kept for the steps
 * just after each read. Ranges that lie close together are staged as one.
 *
 * Ownership  What is staged may have a hold, which is given to `release` once all of it is read or given up.
 * Locking    The caller's.
 */
#pragma once

#include "policy/plan_entry.h"

#define PLAN_WINDOW_STEPS 16384

struct plan_window;

struct plan_window *plan_window_new(void (*release)(void *hold));
void plan_window_free(struct plan_window *plan_window);

bool plan_window_is_full(const struct plan_window *plan_window);
bool plan_window_is_empty(const struct plan_window *plan_window);
/* Appends a file. `mark` is the caller's; see plan_window_mark(). */
void plan_window_add(struct plan_window *plan_window, uint64_t ino, uint64_t size_bytes, uint64_t mark);
/* The range lies in one chunk. A longer one takes several steps, and so is staged and followed piece by
 * piece. */
void plan_window_add_range(struct plan_window *plan_window, const struct file_range *range, uint64_t mark);

struct plan_window_choice {
	uint64_t ino, offset_bytes, bytes; /* It may go past the end of the file. */
	bool ranged;                       /* Otherwise it is the start of a file that will be opened. */
};
/* What to stage now, if there is anything and it keeps all that is staged within `room_bytes`. */
bool plan_window_choose(struct plan_window *plan_window, uint64_t room_bytes, struct plan_window_choice *ret);
/* Follows the latest choice, which may have been read since. `hold` may be NULL. */
void plan_window_staged(struct plan_window *plan_window, const struct plan_window_choice *choice, void *hold);
/* Releases every hold. Those steps will be chosen again. */
void plan_window_unstage(struct plan_window *plan_window);

#define PLAN_WINDOW_FAR 64
#define PLAN_WINDOW_ABSENT UINT32_MAX
/* How many unread files come straight before this one: 0 if a reader is due here, and at most
 * PLAN_WINDOW_FAR. */
uint32_t plan_window_distance(const struct plan_window *plan_window, uint64_t ino);
/* Notes a read of a file that is not absent. Returns whether it is time to call plan_window_choose() again.
 */
bool plan_window_read(struct plan_window *plan_window, uint64_t ino);
/* The same two for a read that the daemon has served. */
uint32_t plan_window_range_distance(const struct plan_window *plan_window, const struct file_range *read);
bool plan_window_read_range(struct plan_window *plan_window, const struct file_range *read);
/* The readers have got near `mark`, seen or not. Gives up steps that are long before it, and returns whether
 * it did. If that leaves the last read behind, nothing is staged until there is another. */
bool plan_window_pass(struct plan_window *plan_window, uint64_t mark);
/* Gives up every step: the readers are at the next one to be added. */
void plan_window_clear(struct plan_window *plan_window);

/* The mark of the step read last, or 0. */
uint64_t plan_window_mark(const struct plan_window *plan_window);
/* Whether the last step added has been read, though others may have been left out. */
bool plan_window_reached_end(const struct plan_window *plan_window);
