/* onward: a cursor that goes through a tree in name order, and stops at each file worth prefetching.
 *
 * It holds only names, so the tree may change under it. It never waits for the cold tier.
 */
#pragma once

#include "mover/tiers.h"

struct onward;

struct onward *onward_new(void);
void onward_free(void *onward);
/* Goes into `directory`, just after the name `after`; "" is its start. It comes back out at the end. */
void onward_enter(struct onward *onward, uint64_t directory, const char *after);

struct onward_file {
	uint64_t ino, size_bytes;
};

struct onward_search {
	unsigned looks; /* How many more entries it may look at. */
	bool descends;
	bool lists; /* It starts the listing of a directory that it has to wait for. */
};

/* The next file that has no copy and that the rules let be prefetched; the same one until onward_pass().
 * -ENODATA at the end, and -EAGAIN if it has to be asked again later. */
int onward_peek(struct tiers *tiers, struct onward *onward, struct onward_search *search,
		struct onward_file *ret);
void onward_pass(struct onward *onward);
