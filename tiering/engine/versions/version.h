/* version: one dataset version, as this node has loaded it.
 *
 * Ownership  It is counted. Its header and manifest never change.
 */
#pragma once

#include "manifest/version_header.h"

struct listed {
	char name[16 + 1 +
		  VERSION_HEADER_NAME_BYTES]; /* A hash of the dataset, '@', and the version's name. */
	struct object object;
};

struct version {
	struct listed listed;
	struct version_header header;
	struct manifest *manifest; /* NULL for an intent. */
	uint64_t slot;             /* In the numbers of its inodes. */
	/* Under the catalog's lock. */
	int64_t used_s, saved_used_s;
	json_t *requests;                  /* When each ends, by its id. */
	uint64_t held_entries, held_bytes; /* How much of it they keep on flash. */
	GBytes *shards; /* If they are only for some files, a bit for each entry; otherwise NULL. */
};

struct version *version_new(void);
struct version *version_ref(struct version *version);

void version_unref(struct version *version);

static inline void version_unref_scoped(struct version *const *version)
{
	if (*version)
		version_unref(*version);
}

#define AUTO_VERSION AUTO(version_unref_scoped)
