/* predictor: where, and how much, reads entitle tierfs to fetch unasked. Pure. docs/prefetch.md explains it.
 *
 * A read earns credit in its own directory. A shuffled epoch visits each class in proportion to its size, so
 * this covers a dataset without knowing where it begins, and leaves alone what lies beside it.
 *
 * Ownership  A spot lasts until the next predictor_note(), and frees the caller's `cursor` as it goes.
 * Locking    The caller's.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define PREDICTOR_DEPTH_MAX 16
/* Files and bytes fetched unasked, for each one read: in a dataset, and ahead of a run in name order. */
#define PREDICTOR_MULTIPLE 8
#define PREDICTOR_RUN_MULTIPLE 3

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
	struct spot *spots[PREDICTOR_DEPTH_MAX];
};

struct predictor_read {
	unsigned depth;
	uint64_t directories[PREDICTOR_DEPTH_MAX]; /* Innermost first. */
	uint64_t size_bytes;
	bool seen; /* `read_bytes` is known. If not, predictor_note() sets it to what is usual there. */
	uint64_t read_bytes;
	bool in_order;
};

struct predictor *predictor_new(GDestroyNotify free_cursor);
void predictor_free(struct predictor *predictor);

/* Notes the first read of a file that was cold, or that was fetched unasked. */
struct trail predictor_note(struct predictor *predictor, struct predictor_read *read);
/* Notes a miss that came with no fetch queued. Some of these have an exhausted spot start over. */
void predictor_note_late_miss(struct predictor *predictor, const struct trail *trail);
/* NULL if it has been forgotten. */
struct spot *predictor_find(struct predictor *predictor, uint64_t directory);

/* The nearest spot that a job seems to be working through, or NULL. */
struct spot *predictor_dataset(const struct trail *trail);
/* Where to spend what the read earned, or NULL: its own directory, or once that is exhausted, a tree of many
 * small ones. The credit is moved there. */
struct spot *predictor_where(const struct trail *trail);
/* Whether a file is too unlike those read to belong with them, as an archive is among images. */
bool predictor_is_outsize(const struct spot *spot, uint64_t size_bytes);
/* Whether reads there mostly follow name order. In a small shuffled dataset, some do by chance. */
bool predictor_is_ordered(const struct trail *trail);
/* How many directories of the trail a run in name order may pass through. */
unsigned predictor_run_depth(const struct trail *trail);
