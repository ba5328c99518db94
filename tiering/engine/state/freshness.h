/* freshness: how old each directory's listing is, and how old it may be (I11). Pure: time is an argument.
 *
 * It is all in memory, so a new worker trusts no listing. A listing may be as old as its directory's
 * interval. Where the directories in use cannot all be listed in that time, the bound grows, but only for
 * those in the crowd: each directory splits its share of the requests among its subdirectories in use. A tree
 * that has lain idle for an interval is back to the interval.
 *
 * Locking  Any thread may call, with any lock held but a leaf.
 */
#pragma once

#include "base/clock.h"

#include <glib.h>
#include <stdbool.h>

/* The interval, unless a `refresh` setting gives another. */
#define FRESHNESS_INTERVAL_NS (60 * NS_PER_S)
/* Once jobs have been still for this long, nothing is listed in the background. */
#define FRESHNESS_ACTIVE_NS (2 * NS_PER_S)
/* What one request lists. */
#define FRESHNESS_PAGE_ENTRIES 1000

struct directory_facts {
	uint64_t ino, parent; /* The root's parent is 0. */
	uint64_t entries;
	int64_t interval_ns; /* INT64_MAX: it is never checked. */
};

enum directory_use {
	USE_NONE,
	USE_AHEAD, /* A job is expected. */
	USE_WALK,  /* The kernel wants its attributes, probably for a path through it. */
	USE_HELD,  /* A file in it is still open. */
	USE_NAMES, /* The kernel is about to be given names in it, which it will keep. */
	USE_OPEN,  /* It is being opened, or a file in it. */
};

struct standing {
	uint64_t unknown;    /* If set, nothing else is: this directory's facts have to be given first. */
	bool exempt;         /* It is never checked. */
	bool current;        /* Its listing is within the bound. */
	bool kernel_current; /* So is all that the kernel has of it. */
	bool large;          /* Asking for one name is much quicker than listing it. */
	bool quiet;          /* Nothing in it has been opened for a second. */
	bool awaited;        /* A job has lately had to wait for it, or for something below it. */
	int64_t age_ns;
	int64_t lease_ns;   /* For how long the kernel may pass through it without asking. */
	int64_t changed_ns; /* When an outside change was last found in it. */
	uint64_t tree;      /* The top of the crowd that it is in, or else itself. */
};

struct freshness *freshness_new(void);
void freshness_free(struct freshness *table);
/* The kernel may have names from an earlier worker. */
void freshness_inherit(struct freshness *table);

void freshness_put_facts(struct freshness *table, const struct directory_facts *facts);
/* Rules or paths have changed, so all facts have to be given again. */
void freshness_doubt_facts(struct freshness *table);
void freshness_forget(struct freshness *table, uint64_t ino);

struct standing freshness_use(struct freshness *table, uint64_t ino, enum directory_use use, int64_t now_ns);
/* The same for USE_NONE, but it needs no facts, and so remembers nothing new. */
int64_t freshness_lease_ns(struct freshness *table, uint64_t ino, int64_t now_ns);
bool freshness_is_in_kernel(struct freshness *table, uint64_t ino);
/* Whether a job has looked up or opened anything in the last `span_ns`. */
bool freshness_is_active(struct freshness *table, int64_t span_ns, int64_t now_ns);

/* No entry that the index has for it is older than `began_ns`. */
void freshness_note_listed(struct freshness *table, uint64_t ino, uint64_t entries, int64_t began_ns);
/* It could not be listed, and passes for current until then. */
void freshness_excuse(struct freshness *table, uint64_t ino, int64_t until_ns);
void freshness_note_changed(struct freshness *table, uint64_t ino, int64_t now_ns);
/* One of its files was not as listed, so neither may the others be. */
void freshness_suspect(struct freshness *table, uint64_t ino);
/* The kernel keeps one more absent name of it until told otherwise, or one fewer. While it has any, the
 * directory is listed as often as spare requests allow. */
void freshness_count_absent(struct freshness *table, uint64_t ino, int change);
/* A job has had to wait for it. Returns the nearest directory around it, itself included, in which that keeps
 * happening and which has not been returned lately; or 0. *ret_hurried says whether there is any such. */
uint64_t freshness_note_wait(struct freshness *table, uint64_t ino, int64_t now_ns, bool *ret_hurried);

/* Takes stock of what is in use, given that a request may be sent every `pace_ns`. Returns the directories to
 * list next, as inode numbers, the most pressing last. */
GArray *freshness_plan(struct freshness *table, int64_t pace_ns, int64_t now_ns);

struct freshness_summary {
	int64_t age_ns; /* Of the oldest listing that has answered a job in the last interval; -1 for none. */
	int64_t bound_ns; /* The longest among those. */
};
struct freshness_summary freshness_summarise(struct freshness *table, int64_t now_ns);
