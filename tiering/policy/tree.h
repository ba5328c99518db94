/* The directories behind policy/heat.h. Each one's figures cover everything below it. */
#pragma once

#include "policy/heat.h"

#include <glib.h>

/* What is stored of a directory. A turn is one read anywhere under its parent. */
struct history {
	uint64_t reads;
	uint64_t first_reads; /* of files never read before */
	uint64_t last_tick;
	uint64_t last_first_tick; /* of the latest first read */
	uint64_t last_turn;
	double pace_ticks;  /* the mean time between its reads */
	double pace_turns;  /* the same, blind to whatever happens outside the parent */
	double pause_turns; /* the longest recent silence that it came back from */
};

struct directory {
	uint64_t id; /* first, as the table's key */
	struct directory *parent;
	/* Once both its own files and its subdirectories are read, the former get a nameless child, so
	 * that they can be told from a dataset that appears beside them. */
	struct directory *loose;
	uint64_t own_files;
	uint64_t files;
	struct history history;
	uint32_t children;
	bool leaf; /* every read so far was of a file directly in it */
	bool changed;
	bool removed; /* and kept only until its children leave */
};

struct heat_tree {
	/* Above the root, and above each directory whose parent is unknown. Its reads are the ticks. */
	struct directory top;
	double last_read_s;
	double tick_s;
	GHashTable *directories;
	GHashTable *changed;
	GArray *waiting; /* moves that would close a loop until another move is reported */
};

/* NULL if the tree does not know `id`. */
struct directory *tree_find(struct heat_tree *tree, uint64_t id);
struct directory *tree_find_or_add(struct heat_tree *tree, uint64_t id);
struct directory *tree_loose(struct directory *directory);
void tree_mark_changed(struct heat_tree *tree, struct directory *directory);
