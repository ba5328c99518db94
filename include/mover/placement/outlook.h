/* outlook: what will move a file next, in words. It changes nothing. */
#pragma once

#include "mover/placement/victims.h"

/* What a newcomer to each tier is up against. */
struct prospect {
	int64_t room_bytes[LOCAL_TIERS];
	bool has_rival[LOCAL_TIERS];
	struct victim rival[LOCAL_TIERS];
};

struct prospect prospect_take(struct tiers *tiers);

/* The caller frees it. It names no figure of the file's own unless `alone`, so that a tree's files share a
 * few sentences. */
char *outlook_describe(struct tiers *tiers, const struct prospect *prospect, const struct inode *inode,
		       const struct content *content, double next_read_s, bool alone);
