/* likeness: whether an object is still the one that was seen under its key.
 *
 * An ETag says yes or no. A directory store has only what stat shows, where a chmod looks much like a
 * rewrite, and a copied disk like a replacement. So it has answers in between, for which size and mtime are
 * equal.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum likeness {
	LIKENESS_NONE,
	LIKENESS_REPLACED,  /* It is another file. */
	LIKENESS_REWRITTEN, /* It may be the same file, but its ctime has moved, and nothing shows why. */
	/* From here on, the store's calls take it for the version that they name. */
	LIKENESS_PRESUMED, /* Its mode, owner or links were changed, or it came with a copy of the directory.
			    */
	LIKENESS_SAME,
};

/* Which directory a store is, and since when this node has known it. What had last changed before that may
 * have been copied from an earlier one. All zero at first. */
struct store_origin {
	uint64_t root;
	int64_t since_ns;
};

struct store;

/* Never compare two versions as text. Does no I/O. */
enum likeness store_compare(struct store *store, const char *seen, const char *now);

static inline bool store_matches(struct store *store, const char *seen, const char *now)
{
	return store_compare(store, seen, now) >= LIKENESS_PRESUMED;
}

/* Changes a version so that it goes on matching while this node makes and removes other links to its file. */
void store_version_allow_links(const struct store *store, char *version);

/* A version without the part that the first release did not store. The caller frees it. */
char *store_version_stem(const struct store *store, const char *version);
