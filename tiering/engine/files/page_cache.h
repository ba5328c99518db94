/* page_cache: keeps what the daemon serves from being cached twice.
 *
 * The kernel caches served bytes under the mount's inode, so a copy's own pages only waste memory, and
 * filling them costs more than the read. They are used where a fetch, a write or a plan has left them, and
 * then dropped.
 */
#pragma once

#include "engine/call.h"
#include "file.h"

struct page_cache *page_cache_new(void);
void page_cache_free(struct page_cache *page_cache);

/* Reads as pread() does from `fd`, the file's copy of this serial on `drive`. */
ssize_t page_cache_read(struct file *file, struct drive *drive, uint64_t serial, int fd, void *out,
			size_t bytes, uint64_t offset_bytes);

/* Gives `splice` a range of the copy `fd`, and returns what that does. For a stream, the disk's readahead
 * wins back more than filling the cache costs. The pages behind the reader are dropped. */
bool page_cache_splice(struct file *file, int fd, uint64_t offset_bytes, size_t bytes, splice_fn *splice,
		       void *arg);

/* Like transfer_read() and transfer_write(), for a copy's descriptor that no other thread has. They use
 * direct I/O where the range and the filesystem allow. */
int page_cache_read_own(int fd, char *out, size_t bytes, uint64_t offset_bytes);
int page_cache_write_own(struct drive *drive, int fd, const char *data, size_t bytes, uint64_t offset_bytes);

/* Served bytes of the file may be in its copy's pages too. */
void page_cache_note(struct file *file);
/* Drops the pages of the files that were noted before the last call. */
void page_cache_drop_soon(struct engine *engine);
