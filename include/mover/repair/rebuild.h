/* rebuild: `tierfs recover`, and `tierfs fsck`. */
#pragma once

#include "mover/repair/findings.h"

#define REBUILD_NO_NODE "none"

struct rebuild {
	const char *node; /* Whose backup to use, REBUILD_NO_NODE, or NULL to find out. */
	bool force;       /* Set aside even an index that seems sound. */
};

/* Rebuilds the index if it is lost or damaged, and brings back what an earlier one left on the tiers. The
 * caller has claimed them. If it is cut short, they refuse to mount until it has been run to the end.
 * progress->note tells each step once. */
int rebuild_run(struct config *config, const struct rebuild *rebuild, const struct tiers_hooks *hooks,
		struct progress *progress, struct error *err);

/* ---- salvage.c: naming data that no index names. Each result is a finding. */

/* Brings back the unflushed files among the copies in `from`, a folder on `tier`, that the index does not
 * name. Those that may be identified as copies of cold objects are left to the sweep. */
int salvage_copies(struct tiers *tiers, enum tier tier, struct local *from, struct progress *progress,
		   struct error *err);
/* Moves one to lost+found, and gives its key there. */
int salvage_to_lost(struct tiers *tiers, enum tier tier, struct local_name name, char **ret_key,
		    struct error *err);
/* Brings back the objects that a lost node was holding in the middle of a rename. */
int salvage_held(struct tiers *tiers, const char *node, struct progress *progress, struct error *err);

/* ---- fsck: safe on a live mount, as each suspicion is confirmed under the lock that rules out a race. */

struct fsck {
	struct tiers *tiers;
	bool repair;
	struct progress *progress;
	struct error *err;
};

int fsck_run(struct fsck *fsck);
/* Its parts: a file against its copy; the tiers' folders; and a directory against the cold tier's. */
int fsck_copy(struct fsck *fsck, const struct inode *inode, const struct content *content);
int fsck_flash(struct fsck *fsck);
int fsck_cold(struct fsck *fsck, const char *directory_key);
