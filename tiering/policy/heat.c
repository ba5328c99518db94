/* The heat rule. An interval is the time from one read of a file to the next: for a dataset, its epoch. */
#include "policy/heat.h"

#include "tree.h"

#include <math.h>

/* Files of one dataset are equally hot. Without a margin, every epoch would swap them all. */
#define DISPLACE_MARGIN 2
/* A tree with fewer files read is too noisy to speak for them, and leaves that to its parent. */
#define QUORUM_FILES 48
/* Fewer sibling directories than this are taken for datasets or splits, and not for classes. */
#define MIN_CLASSES 5
/* How many passes over its files a tree remembers, and how many reads a file does. */
#define MEMORY_PASSES 3
#define MEMORY_READS 16
/* Loaders open a sample to sniff it and again to decode it. That much is one read. */
#define REPEAT_TICKS 16
#define REPEAT_S 1.0
#define FREE_REPEATS 2
/* A file read this recently is taken for the newcomer, and has to prove itself. */
#define NEWCOMER_TICKS 2

static double since(uint64_t then, uint64_t now)
{
	return now > then ? (double)(now - then) : 0;
}

uint64_t heat_last_tick(const struct heat_tree *tree)
{
	return tree->top.history.reads;
}

/* Files that nobody reads do not lengthen an epoch, and nor do deleted ones. */
static double files_in_use(const struct directory *directory)
{
	uint64_t seen = MAX(directory->history.first_reads, 1);
	return (double)(directory->files > 0 ? MIN(seen, directory->files) : seen);
}

/* How many reads the directory's means are taken over. */
static double window_reads(const struct directory *directory)
{
	double full = MEMORY_PASSES * MAX(files_in_use(directory), QUORUM_FILES);
	return MIN((double)MAX(directory->history.reads, 1), full);
}

/* Whether next to nothing in it was read twice. */
static bool in_first_pass(const struct directory *directory)
{
	const struct history *history = &directory->history;
	return history->reads - history->reads / 64 <= history->first_reads;
}

static double passes(const struct directory *directory)
{
	return (double)directory->history.reads / (double)MAX(directory->history.first_reads, 1);
}

/* Whether it looks like one class of its parent. In whatever order an epoch goes through the classes, none
 * gets more than one pass ahead of the whole or behind it. */
static bool in_step(const struct directory *directory)
{
	const struct directory *parent = directory->parent;
	return parent->parent && parent->children >= MIN_CLASSES &&
	       directory->history.first_reads <= parent->history.first_reads / 3 &&
	       fabs(passes(directory) - passes(parent)) <= 1;
}

static void directory_read(struct directory *directory, uint64_t tick, bool first)
{
	struct history *history = &directory->history;
	uint64_t turn = directory->parent->history.reads + 1;
	if (history->reads > 0) {
		double weight = 1 / window_reads(directory);
		double turns = since(history->last_turn, turn);
		history->pace_ticks += weight * (since(history->last_tick, tick) - history->pace_ticks);
		history->pace_turns += weight * (turns - history->pace_turns);
		history->pause_turns = MAX(turns, history->pause_turns * (1 - weight / 4));
	}
	history->reads++;
	if (first) {
		history->first_reads++;
		history->last_first_tick = tick;
	}
	history->last_tick = tick;
	history->last_turn = turn;
}

/* Hands a leaf's history to its loose files, which had every turn. */
static void split_leaf(struct directory *directory)
{
	struct history *history = &tree_loose(directory)->history;
	*history = directory->history;
	history->last_turn = history->reads;
	history->pace_turns = history->pause_turns = 1;
	directory->leaf = false;
}

static void ancestors_read(struct heat_tree *tree, struct directory *directory, uint64_t tick, bool first)
{
	if (directory->history.reads == 0)
		directory->leaf = true;
	if (!directory->leaf)
		directory_read(tree_loose(directory), tick, first);
	for (struct directory *at = directory; at->parent; at = at->parent) {
		if (at->leaf && at != directory)
			split_leaf(at);
		directory_read(at, tick, first);
		tree_mark_changed(tree, at);
	}
}

static void file_read(struct heat *file, uint64_t tick)
{
	if (file->reads > 0) {
		float gap = (float)since(file->last_tick, tick);
		file->span_ticks += gap;
		file->last_gap_ticks = gap;
		file->recent_gap_ticks += (gap - file->recent_gap_ticks) / (file->reads == 1 ? 1.0F : 3.0F);
	}
	if (file->reads < MEMORY_READS)
		file->reads++;
	else
		file->span_ticks *= (MEMORY_READS - 1.0F) / MEMORY_READS;
	file->last_tick = tick;
}

/* Keeps the mean length of a tick, which a pause hardly moves. */
static void clock_advance(struct heat_tree *tree, double now_s)
{
	uint64_t ticks = ++tree->top.history.reads;
	if (tree->last_read_s > 0) {
		double elapsed_s = CLAMP(now_s - tree->last_read_s, 1e-9, 64 * tree->tick_s);
		tree->tick_s += (elapsed_s - tree->tick_s) / (double)MIN(ticks, 1024);
	}
	tree->last_read_s = now_s;
}

uint64_t heat_tick(struct heat_tree *tree, double now_s)
{
	clock_advance(tree, now_s);
	return heat_last_tick(tree);
}

void heat_read(struct heat_tree *tree, uint64_t directory, struct heat *file, double now_s)
{
	/* After a crash, a file's record may be newer than the tree's. */
	tree->top.history.reads = MAX(heat_last_tick(tree), file->last_tick);

	bool repeat = file->reads > 0 && since(file->last_tick, heat_last_tick(tree)) < REPEAT_TICKS &&
		      fabs(now_s - file->last_read_s) < REPEAT_S;
	file->last_read_s = now_s;
	if (!repeat) {
		file->repeats = 0;
	} else if (file->repeats < FREE_REPEATS) {
		file->repeats++;
		file->last_tick = heat_last_tick(tree);
		return;
	}

	uint64_t tick = heat_last_tick(tree) + 1;
	ancestors_read(tree, tree_find_or_add(tree, directory), tick, file->reads == 0);
	file_read(file, tick);
	clock_advance(tree, now_s);
}

/* The time between a directory's reads, counting the silence that it is in now. */
static double pace_ticks(const struct directory *directory, uint64_t tick)
{
	const struct history *history = &directory->history;
	double silence = since(history->last_tick, tick);
	return MAX(history->pace_ticks + silence / window_reads(directory), 1);
}

/* How far a directory's silence is beyond what its habits explain; above 1, it looks abandoned. Counted in
 * turns, so that the classes of a dataset do not look abandoned while the whole of it waits. */
static double overdue(const struct directory *directory)
{
	const struct history *history = &directory->history;
	/* In its first pass, it may be one class of a dataset that is read class by class. */
	if (history->reads < QUORUM_FILES / 2 || in_first_pass(directory))
		return 0;
	/* A class is only waiting for its turn, unless new files have been read meanwhile. */
	if (in_step(directory) && directory->parent->history.last_first_tick <= history->last_tick)
		return 0;
	/* A fifth of an epoch, or what chance alone can bring about in a small directory. */
	double usual_turns = MAX(history->pace_turns, 1) * MAX(files_in_use(directory) / 5, 16);
	return since(history->last_turn, directory->parent->history.reads) /
	       MAX(usual_turns, 2 * history->pause_turns);
}

/* What the directories above a file say about it. */
struct judgement {
	const struct directory *judge; /* the nearest that looks like a dataset, or else the outermost */
	double interval_ticks;
	double longest_ticks; /* the longest interval of any of them */
	double overdue;
};

static struct judgement ask_ancestors(const struct directory *directory, uint64_t tick)
{
	struct judgement judgement = {0};
	double sweep_ticks = 0;
	uint64_t reads_below = 0;
	for (; directory->parent; directory = directory->parent) {
		const struct history *history = &directory->history;
		judgement.overdue = fmax(judgement.overdue, overdue(directory));
		/* A level that adds no reads adds only files that nobody reads. */
		if (history->reads == reads_below || history->reads == 0)
			continue;
		reads_below = history->reads;

		double pace = pace_ticks(directory, tick);
		double interval = pace * files_in_use(directory);
		judgement.longest_ticks = MAX(judgement.longest_ticks, interval);
		if (!judgement.judge || judgement.judge->history.first_reads < QUORUM_FILES ||
		    in_step(judgement.judge)) {
			judgement.judge = directory;
			judgement.interval_ticks = interval;
		}
		/* Until a pass wraps around, it may take in every file there is. */
		if (in_first_pass(directory) && history->first_reads >= QUORUM_FILES)
			sweep_ticks = fmax(sweep_ticks, fmax(interval, pace * (double)directory->files));
	}
	judgement.interval_ticks = MAX(judgement.interval_ticks, sweep_ticks);
	return judgement;
}

/* Bounds the tree's interval by the file's own history. However epochs of length E are shuffled, k reads and
 * the silence after them last between (k - 2) E and (k + 1) E, and no silence exceeds 2 E. So the bounds
 * leave a dataset's files all equal, and tell only on a file that stands out. */
static double file_interval_ticks(const struct heat *file, const struct judgement *judgement, uint64_t tick)
{
	double silence = since(file->last_tick, tick);
	double watched = file->span_ticks + silence;
	double interval = fmax(judgement->interval_ticks, watched / (file->reads + 1));
	if (file->reads > 2) {
		interval = fmin(interval, watched / (file->reads - 2));
		/* Two gaps in a row last E or more, which keeps their moving mean above E / 4.5. */
		interval = fmin(interval, 4.5 * fmax(file->recent_gap_ticks, silence));
	}
	/* A directory looks hot while a scan is inside it. Its files' own gaps show better. */
	if (silence <= NEWCOMER_TICKS)
		interval = fmax(interval,
				file->reads == 1 ? judgement->longest_ticks : 0.8 * file->last_gap_ticks);
	return fmax(interval, silence / 2);
}

double heat_next_read_s(struct heat_tree *tree, uint64_t directory, const struct heat *file)
{
	const struct directory *found = tree_find(tree, directory);
	if (!found)
		return INFINITY;
	struct judgement judgement = ask_ancestors(found->loose ? found->loose : found, heat_last_tick(tree));
	if (!judgement.judge)
		return INFINITY;
	/* A first pass may still reach a file that was never read. A later one has left it out. */
	if (file->reads == 0)
		return in_first_pass(judgement.judge) ? judgement.interval_ticks * tree->tick_s : INFINITY;

	double ticks = file_interval_ticks(file, &judgement, heat_last_tick(tree));
	/* Steep, so that a new dataset has time to move in during its first epoch. */
	if (judgement.overdue > 1)
		ticks *= pow(judgement.overdue, 8);
	return ticks * tree->tick_s;
}

double heat_tick_s(const struct heat_tree *tree)
{
	return tree->tick_s;
}

bool heat_displaces(double newcomer_next_read_s, double resident_next_read_s)
{
	return resident_next_read_s > DISPLACE_MARGIN * newcomer_next_read_s;
}
