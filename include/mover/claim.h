/* claim: whose a hot or warm directory is. Each holds a small marker file, and is locked while mounted. */
#pragma once

#include "base/config.h"

#include <glib.h>
#include <limits.h>

#define CLAIM_MARKER "tierfs.tier"

struct marker {
	char role[8];
	char node[17];     /* The index that it belongs to. */
	char instance[17]; /* New whenever the directory is made ours, so that a wipe shows. */
	char cold[PATH_MAX], index[PATH_MAX];
};

/* -ENOENT if the directory has none. */
int marker_read(const char *directory, struct marker *ret, struct error *err);
int marker_write(const char *directory, const struct marker *marker, struct error *err);

struct claim {
	GArray *lock_fds;
	GPtrArray *created;
};

/* Checks the paths against each other, creates what is missing and locks it. Calls no RocksDB, so the caller
 * may fork. `mountpoint` may be NULL. */
int claim_take(struct claim *claim, const struct config *config, const char *mountpoint, struct error *err);
/* With `undo`, also removes the directories that it created, if they are still empty. */
void claim_release(struct claim *claim, bool undo);

/* The cold tier as markers and the index name it. The caller frees it. */
char *claim_cold_name(const struct config *config);
