/* plan_ranges: a window's unread ranges in the order of their offsets, and where among them the readers are.
 * Pure. A range is known by its position in the plan.
 *
 * The daemon's view of such readers is poor. It misses the reads that the page cache or passthrough answers,
 * and the kernel widens others, most of all around a page fault, so that they take in ranges whose turn has
 * not come. So a read is believed only if it closely follows another, and ranges are staged with the margins
 * that recent reads had.
 *
 * Private to  policy/plan_ranges.c policy/plan_window.c
 */
#pragma once

#include "policy/plan_entry.h"

#include <glib.h>

struct plan_ranges;

struct plan_range {
	struct file_range range;
	uint64_t position;
	GSequenceIter *place;
};

struct plan_ranges *plan_ranges_new(void);
void plan_ranges_free(struct plan_ranges *ranges);
/* The result lasts until it is removed. */
struct plan_range *plan_ranges_add(struct plan_ranges *ranges, const struct file_range *range,
				   uint64_t position);
void plan_range_remove(struct plan_range *range);

struct plan_match {
	const struct plan_range *range; /* The one that the read is most likely for, or NULL. */
	uint32_t distance;              /* As from plan_window_distance(). */
	unsigned likely;                /* How many closely follow a read. */
};

struct plan_match plan_ranges_match(const struct plan_ranges *ranges, const struct file_range *read);
void plan_ranges_note_read(struct plan_ranges *ranges, uint64_t position);
/* A read was for this position, but followed no other. */
void plan_ranges_note_stray(struct plan_ranges *ranges, uint64_t position);
/* A read was surely for this range. Returns whether the margins have grown so much that what is staged will
 * not do. */
bool plan_ranges_learn_margins(struct plan_ranges *ranges, const struct file_range *range,
			       const struct file_range *read);
/* The readers are thought to be here, whatever their reads have shown. */
void plan_ranges_move_to(struct plan_ranges *ranges, uint64_t position);
/* The position that even the slowest of the recent readers has reached. */
uint64_t plan_ranges_passed(const struct plan_ranges *ranges);

/* One request for `first`, and for the ranges near it in the file that `accepts`. Each is given to it once,
 * and is part of the result if it says so. */
struct file_range plan_ranges_gather(const struct plan_ranges *ranges, const struct plan_range *first,
				     uint64_t bytes_max, bool (*accepts)(void *arg, uint64_t position),
				     void *arg);
