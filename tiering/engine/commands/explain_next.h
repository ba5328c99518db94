/* explain_next: what will move a file next, in words. It changes nothing. */
#pragma once

#include "engine/caller.h"
#include "engine/core/engine.h"
#include "policy/victims.h"

/* What a newcomer to each tier is up against. */
struct rivals {
	int64_t room_bytes[LOCAL_TIERS];
	bool has_rival[LOCAL_TIERS];
	struct victim rival[LOCAL_TIERS];
};

struct rivals rivals_take(struct engine *engine);

/* The caller frees it. It names no figure of the file's own unless `alone`, so that a tree's files share a
 * few sentences. */
char *explain_next_describe(struct engine *engine, const struct caller *user, const struct rivals *rivals,
			    const struct inode *inode, const struct content *content, double next_read_s,
			    bool alone);
