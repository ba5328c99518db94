/* directory_version: what a file's version is in the directory store.
 *
 *   INODE-SIZE-MTIME@STAMP
 *
 * The stem, before the '@', is all that the first release stored. A rename leaves it as it is. The stamp has
 * the ctime, the birth time, and hashes of the store's root and of the mode, owner and link count. So any
 * change to a file gives it a new version, and whoever makes one looks at the file again afterwards.
 */
#pragma once

#include "directory.h"

#define VERSION_STAMP_MARK "@"

/* Learns whether the root is the one known. */
void directory_version_begin(struct directory *directory, int root_fd);

/* Looks at `name`, or at `fd` itself if that is "". A special file has an empty version. */
int directory_look(struct directory *directory, int fd, const char *name, struct object *ret);

enum likeness directory_compare(struct directory *directory, const char *seen, const char *now);

void directory_allow_links(char *version);

/* Whether the two are one file with one size and mtime, as before and after a rename of ours. */
bool directory_same_file(const char *before, const char *after);

static inline int directory_stem_bytes(const char *version)
{
	return (int)strcspn(version, VERSION_STAMP_MARK);
}
