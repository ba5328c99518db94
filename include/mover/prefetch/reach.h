/* reach: finds the file at a path on a user's behalf, making the checks that the kernel would. */
#pragma once

#include "mover/tiers.h"

#define REACH_GROUPS_MAX 256

struct reacher {
	uint32_t uid, gid;
	bool privileged;   /* Modes do not bind it. */
	bool groups_known; /* If not, it is granted only what a file's group and others both are. */
	uint32_t group_count;
	uint32_t groups[REACH_GROUPS_MAX];
};

/* Gives the regular file that `who` could open for reading at `path`, which starts in `directory` or else
 * with `mountpoint`. Blocks while directories are listed. */
int reach_file(struct tiers *tiers, const struct reacher *who, const char *mountpoint, uint64_t directory,
	       const char *path, struct inode *ret);
