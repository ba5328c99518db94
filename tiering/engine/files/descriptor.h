/* descriptor: descriptors of plain copies, from a bounded cache while the file has a handle of that kind.
 *
 * Ownership  A cached one is counted, and closes with its last user. So nobody waits for a reader.
 */
#pragma once

#include "file.h"

struct copy_fd {
	int fd;                   /* Or a negative errno. */
	struct cached_fd *cached; /* Or NULL. */
	uint64_t serial;          /* The file's, at the time. */
	unsigned write_opens;
	struct drive *drive;
};

/* Takes a read-only descriptor into the cache, if there is room. Needs the file's lock. */
void file_keep_descriptor(struct file *file, int *fd);

/* Takes the file's lock itself. */
struct copy_fd file_descriptor(struct file *file, bool write);

void copy_fd_done(const struct copy_fd *copy);

#define AUTO_COPY_FD AUTO(copy_fd_done)

/* Takes one out of the cache. Needs the file's lock. */
void file_drop_descriptor(struct file *file, bool write);
