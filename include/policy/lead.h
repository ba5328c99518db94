/* lead: which files of a plan to stage, so as to stay a bounded way ahead of its readers. Pure.
 *
 * It follows the next LEAD_STEPS files, and stages them in order while there is room. The workers of a loader
 * each read their own batch, far apart, so part of the room is kept for the files just after each read.
 *
 * Ownership  A staged file may have a hold, which is given to `release` once it is read or given up.
 * Locking    The caller's.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define LEAD_STEPS 16384

struct lead;

struct lead *lead_new(void (*release)(void *hold));
void lead_free(struct lead *lead);

bool lead_is_full(const struct lead *lead);
bool lead_is_empty(const struct lead *lead);
/* Appends a file. `mark` is the caller's; see lead_mark(). */
void lead_add(struct lead *lead, uint64_t ino, uint64_t size_bytes, uint64_t mark);

struct lead_choice {
	uint64_t position, ino;
	uint64_t bytes; /* How much of its start to stage. */
};
/* The file to stage now, if there is one and it keeps all that is staged within `room_bytes`. */
bool lead_choose(struct lead *lead, uint64_t room_bytes, struct lead_choice *ret);
/* `hold` may be NULL. The file may have been read since it was chosen. */
void lead_staged(struct lead *lead, const struct lead_choice *choice, void *hold);
/* Releases every hold. Those files will be chosen again. */
void lead_unstage(struct lead *lead);

#define LEAD_FAR 64
#define LEAD_ABSENT UINT32_MAX
/* How many unread files come straight before this one: 0 if a reader is due here, and at most LEAD_FAR. */
uint32_t lead_distance(const struct lead *lead, uint64_t ino);
/* Notes a read of a file that is not absent. Returns whether it is time to call lead_choose() again. */
bool lead_read(struct lead *lead, uint64_t ino);
/* The mark of the file read last, or 0. */
uint64_t lead_mark(const struct lead *lead);
/* Whether the last file added has been read, though others may have been left out. */
bool lead_reached_end(const struct lead *lead);
