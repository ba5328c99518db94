/* manifest: the list of what a version holds. docs/formats.md gives the format.
 *
 * A node keeps one as two local files, its lines and a table of where each begins, and looks paths up in them
 * by bisection. So loading one is a copy, and memory does not depend on its size.
 *
 * Order    The root, whose path is "", comes first. The rest are sorted by directory (with its final slash),
 *          then by name. So a directory's entries are together.
 * Locking  A finished manifest never changes, and any thread may read it.
 */
#pragma once

#include "base/error.h"
#include "base/object.h"
#include "base/scope.h"

#include <limits.h>

#define MANIFEST_ENTRY_BITS 27
#define MANIFEST_ENTRIES_MAX 100000000
#define MANIFEST_PATH_BYTES (KEY_BYTES - VERSION_BYTES)

struct manifest_entry {
	struct attributes attributes;
	uint64_t size_bytes;
	bool summed;
	struct checksum sum;
	char source[PATH_MAX]; /* A file's cold version, or a symlink's target. */
	char path[MANIFEST_PATH_BYTES];
};

struct manifest {
	int lines_fd, table_fd;
	uint64_t entries, lines_bytes;
	/* Known only to the process that wrote it. */
	uint64_t files, bytes;
	bool has_acls;
	struct manifest_writer *writer;
};

/* Opens STEM.lines and STEM.table. */
int manifest_open(const char *stem, struct manifest **ret, struct error *err);
/* Starts a new one there; or with `temporary`, nameless in the directory `stem`. */
int manifest_create(const char *stem, bool temporary, struct manifest **ret, struct error *err);
void manifest_free(struct manifest *manifest);
void manifest_remove(const char *stem);
static inline void manifest_free_scoped(struct manifest *const *manifest)
{
	manifest_free(*manifest);
}
#define AUTO_MANIFEST AUTO(manifest_free_scoped)

/* These give -EBADMSG for what is malformed, out of order or outside the tree. */
int manifest_add(struct manifest *manifest, const struct manifest_entry *entry, struct error *err);
/* Takes the text in pieces of any length. */
int manifest_feed(struct manifest *manifest, const char *text, size_t bytes, struct error *err);
/* Makes it readable and durable. */
int manifest_finish(struct manifest *manifest, struct error *err);

int manifest_get(const struct manifest *manifest, uint64_t number, struct manifest_entry *ret);
/* The number of the first entry that is not before `path`; "a/" gives the first in the directory a. */
int manifest_seek(const struct manifest *manifest, const char *path, uint64_t *ret_number);
/* -ENOENT if there is no such entry. */
int manifest_find(const struct manifest *manifest, const char *path, uint64_t *ret_number,
		  struct manifest_entry *ret);

/* Visits every path of either, in order. An entry is NULL where that side lacks it. */
typedef int manifest_pair_fn(void *arg, const struct manifest_entry *old, const struct manifest_entry *now);
int manifest_merge(const struct manifest *old, const struct manifest *now, manifest_pair_fn *visit,
		   void *arg);

#define MANIFEST_LINE_BYTES (3 * (PATH_MAX + MANIFEST_PATH_BYTES) + 2048)
