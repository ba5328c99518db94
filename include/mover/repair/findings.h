/* findings: what scrub, fsck and recover tell the operator, one thing at a time. */
#pragma once

#include "mover/writeback/writeback.h"

/* `key` is a path below the mount's root, or an absolute one. `remedy` is what was done, or unless
 * `repaired`, what could be. */
void finding_report(struct progress *progress, const char *key, bool repaired, const char *remedy,
		    const char *problem_format, ...) G_GNUC_PRINTF(5, 6);
/* A name for the inode in a finding, whether or not it has one. The caller frees it. */
char *finding_name(struct tiers *tiers, uint64_t ino);

/* Calls `visit` for each inode, with no scan held open, and reports progress in between. */
typedef int inode_fn(void *arg, const struct inode *inode);
int walk_inodes(struct tiers *tiers, inode_fn *visit, void *arg, struct progress *progress,
		struct error *err);
