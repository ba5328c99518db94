/* plan_window: which files of a plan to stage, so as to stay a bounded way ahead of its readers. Pure.
 *
 * It follows the next PLAN_WINDOW_STEPS files, and stages them in order while there is room. The workers of a
 * loader each read their own batch, far apart, so part of the room is kept for the files just after each
 * read.
 *
 * Ownership  A staged file may have a hold, which is given to `release` once it is read or given up.
 * Locking    The caller's.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PLAN_WINDOW_STEPS 16384

struct plan_window;

struct plan_window *plan_window_new(void (*release)(void *hold));
void plan_window_free(struct plan_window *plan_window);

bool plan_window_is_full(const struct plan_window *plan_window);
bool plan_window_is_empty(const struct plan_window *plan_window);
/* Appends a file. `mark` is the caller's; see plan_window_mark(). */
void plan_window_add(struct plan_window *plan_window, uint64_t ino, uint64_t size_bytes, uint64_t mark);

struct plan_window_choice {
	uint64_t position, ino;
	uint64_t bytes; /* How much of its start to stage. */
};
/* The file to stage now, if there is one and it keeps all that is staged within `room_bytes`. */
bool plan_window_choose(struct plan_window *plan_window, uint64_t room_bytes, struct plan_window_choice *ret);
/* `hold` may be NULL. The file may have been read since it was chosen. */
void plan_window_staged(struct plan_window *plan_window, const struct plan_window_choice *choice, void *hold);
/* Releases every hold. Those files will be chosen again. */
void plan_window_unstage(struct plan_window *plan_window);

#define PLAN_WINDOW_FAR 64
#define PLAN_WINDOW_ABSENT UINT32_MAX
/* How many unread files come straight before this one: 0 if a reader is due here, and at most
 * PLAN_WINDOW_FAR. */
uint32_t plan_window_distance(const struct plan_window *plan_window, uint64_t ino);
/* Notes a read of a file that is not absent. Returns whether it is time to call plan_window_choose() again.
 */
bool plan_window_read(struct plan_window *plan_window, uint64_t ino);
/* The mark of the file read last, or 0. */
uint64_t plan_window_mark(const struct plan_window *plan_window);
/* Whether the last file added has been read, though others may have been left out. */
bool plan_window_reached_end(const struct plan_window *plan_window);
