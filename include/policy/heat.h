/* heat: how long until a file is read again. Pure: no I/O, no locks; time is an argument.
 *
 * A file read much more or less often than its neighbours is judged by its own history, and any other by
 * that of the tree around it. docs/contributing/heuristics.md explains the rule.
 *
 * Time     Heat ages by ticks: one for each read anywhere in the mount. So a pause or a restart cools
 *          nothing. Wall-clock seconds only tell repeated opens from reuse, and give estimates their unit.
 * Locking  The caller's. Weigh a newcomer straight after its own heat_read(). Each heat_read() moves the unit
 *          of estimates by up to a sixteenth, so compare only those that were made together.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One file's history. All zeros: never read. */
struct heat {
	uint64_t last_tick;
	double last_read_s;
	float span_ticks;       /* from the first of `reads` to the last */
	float last_gap_ticks;   /* between the last two reads */
	float recent_gap_ticks; /* a quickly moving mean of the gaps */
	uint8_t reads;          /* stops at a limit, where the span shrinks instead */
	uint8_t repeats;        /* opens in a row that closely followed another */
};

#define HEAT_RECORD_BYTES 144

/* Every directory, with how many files it holds and how they are being read. */
struct heat_tree;

struct heat_tree *heat_tree_new(void);
void heat_tree_free(struct heat_tree *tree);
/* Adds, moves or recounts a directory, in any order. `files` counts those directly in it. The root's
 * parent is 0. */
void heat_tree_set(struct heat_tree *tree, uint64_t directory, uint64_t parent, uint64_t files);
void heat_tree_remove(struct heat_tree *tree, uint64_t directory);
/* The files in the directory and below it. */
uint64_t heat_tree_files(struct heat_tree *tree, uint64_t directory);
/* The directory `depth` levels below the root that holds this one, or itself if it is higher. 0 if unknown.
 */
uint64_t heat_tree_ancestor(struct heat_tree *tree, uint64_t directory, unsigned depth);

/* Notes one read (an open) of a file in `directory`, which the tree need not know yet. */
void heat_read(struct heat_tree *tree, uint64_t directory, struct heat *file, double now_s);
/* The expected time until the file's next read; INFINITY if nothing suggests one. */
double heat_next_read_s(struct heat_tree *tree, uint64_t directory, const struct heat *file);

/* Notes a read of a chunk (chunk_heat.h), which ages files as a read of a file does. Returns its tick. */
uint64_t heat_tick(struct heat_tree *tree, double now_s);
uint64_t heat_last_tick(const struct heat_tree *tree);

/* The unit of estimates, which drifts with every read. Divide by it to keep one for later. */
double heat_tick_s(const struct heat_tree *tree);

/* How many random residents to weigh when looking for one to displace. */
#define HEAT_SAMPLE 8
/* Whether a newcomer is so clearly hotter than a resident that it should take its place. */
bool heat_displaces(double newcomer_next_read_s, double resident_next_read_s);
