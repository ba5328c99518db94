/* writing: a content from the moment it is opened for writing until it is sealed again.
 *
 * The daemon does not see passthrough writes. So while a content is open, its copy has the true size and
 * mtime, and the index learns them from a stat of the copy.
 */
#pragma once

#include "file.h"

/* Makes an empty copy on `drive`, and fills in an open content of this id that has it. Not in a transaction.
 */
int writing_create(struct drive *drive, uint64_t id, const char *key, const struct attributes *attributes,
		   struct content *ret, struct error *err);
/* The same for a file that exists, whose content stays as it is for now. */
int writing_create_for(struct file *file, struct drive *drive, struct content *ret, struct error *err);
/* Marks the content open, durably (I3). Needs the file's lock, and a plain copy. */
int writing_begin(struct file *file, bool truncate, struct error *err);
/* Or marks it open with that new copy in place of its bytes. A failure removes the copy. Needs the file's
 * lock. */
int writing_replace(struct file *file, bool truncate, const struct content *fresh, struct error *err);

/* Records whether the writer that has just opened it has O_APPEND. */
int writing_note_writer(struct file *file, bool appends, struct error *err);

/* Brings an open content and its inode up to date with its copy, in memory. Does nothing to a sealed one. */
void writing_look(struct engine *engine, struct inode *inode, struct content *content);
/* Whether nothing shows a write between two looks. */
static inline bool writing_look_alike(const struct content *a, const struct content *b)
{
	return a->copy_mtime_ns == b->copy_mtime_ns && a->size_bytes == b->size_bytes;
}
/* Looks, and records that in the index. `finished` also queues it anew, since its last writer has gone. Needs
 * the lock. */
int writing_record_stat(struct file *file, bool finished, struct error *err);
/* Sets a regular file's mtime, and that of its copy if that is the one shown. Needs the lock. */
int writing_set_mtime(struct file *file, int64_t mtime_ns, struct error *err);

/* Checksums the content and seals it. STILL_WRITTEN while a writer or a writable mapping remains. */
int writing_seal(struct file *file, struct error *err);
/* For a file whose writers remain: makes its present bytes the generation before the open one, as if it had
 * been sealed and opened again. So they are not uploaded twice if it ends up unchanged. Gives its records;
 * or OUTDATED, if it is sealed or changing. */
int writing_checkpoint(struct file *file, struct inode *ret_inode, struct content *ret, struct error *err);

/* Reads a file's records: -ESTALE if it is gone. And in a transaction, stores and commits them. */
int writing_load(struct file *file, struct inode *inode, struct content *content, struct error *err);
int writing_store(struct file *file, const struct inode *inode, const struct content *content,
		  struct error *err);
