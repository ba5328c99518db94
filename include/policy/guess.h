/* guess: where, and how much, reads entitle tierfs to fetch unasked. Pure. docs/prefetch.md explains it.
 *
 * A read earns credit in its own directory. A shuffled epoch visits each class in proportion to its size, so
 * this covers a dataset without knowing where it begins, and leaves alone what lies beside it.
 *
 * Ownership  A spot lasts until the next guess_note(). Its `cursor` is the caller's, and is freed with it.
 * Locking    The caller's.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define GUESS_DEPTH_MAX 16
/* Files and bytes fetched unasked, for each one read: in a dataset, and ahead of a run in name order. */
#define GUESS_MULTIPLE 8
#define GUESS_RUN_MULTIPLE 3

struct credit {
	uint64_t files, bytes;
};

void credit_earn(struct credit *credit, unsigned multiple, uint64_t read_bytes);
/* False, and nothing is spent, unless it covers one more file of this size. */
bool credit_spend(struct credit *credit, uint64_t bytes);

/* A directory below which files were read. */
struct spot {
	uint64_t directory; /* First, as the table's key. */
	uint64_t reads, children, busiest_child_reads;
	uint64_t seen_read_bytes,
		seen_size_bytes; /* Of files whose reads were seen, and not passed through. */
	uint64_t largest_bytes;
	int order; /* Above 0 while most of its files are read in name order. */
	struct credit credit;
	bool exhausted;       /* The cursor has reached the end. */
	bool crowded;         /* The last guess here got no room. */
	unsigned late_misses; /* Since it was exhausted. */
	void *cursor;
	GList link;
};

/* A file's directory, and those above it. */
struct trail {
	unsigned depth;
	struct spot *spots[GUESS_DEPTH_MAX];
};

struct guess_read {
	unsigned depth;
	uint64_t directories[GUESS_DEPTH_MAX]; /* Innermost first. */
	uint64_t size_bytes;
	bool seen; /* `read_bytes` is known. If not, guess_note() sets it to what is usual there. */
	uint64_t read_bytes;
	bool in_order;
};

struct guess *guess_new(GDestroyNotify free_cursor);
void guess_free(struct guess *guess);

/* Notes the first read of a file that was cold, or that was fetched unasked. */
struct trail guess_note(struct guess *guess, struct guess_read *read);
/* Notes a miss that came with no fetch queued. Some of these have an exhausted spot start over. */
void guess_note_late_miss(struct guess *guess, const struct trail *trail);
/* NULL if it has been forgotten. */
struct spot *guess_find(struct guess *guess, uint64_t directory);

/* The nearest spot that a job seems to be working through, or NULL. */
struct spot *guess_dataset(const struct trail *trail);
/* Where to spend what the read earned, or NULL: its own directory, or once that is exhausted, a tree of many
 * small ones. The credit is moved there. */
struct spot *guess_where(const struct trail *trail);
/* Whether a file is too unlike those read to belong with them, as an archive is among images. */
bool guess_is_outsize(const struct spot *spot, uint64_t size_bytes);
/* Whether reads there mostly follow name order. In a small shuffled dataset, some do by chance. */
bool guess_is_ordered(const struct trail *trail);
/* How many directories of the trail a run in name order may pass through. */
unsigned guess_run_depth(const struct trail *trail);
