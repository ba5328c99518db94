/* file_table: the files that are in memory, and their handles.
 *
 * Ownership  file_get() gives a reference, and each handle holds one. Files with none stay in a bounded
 * cache, backing id and all, so that opening one again does not touch the index.
 */
#pragma once

#include "base/clock.h"
#include "file.h"

/* RELEASE comes a moment after close() returns. This long is allowed for it. */
#define RELEASE_GRACE_NS (250 * NS_PER_MS)

struct file_table *file_table_new(void);
void file_table_free(struct engine *engine);

/* -ESTALE if the inode is gone or is no regular file. Not inside a transaction. */
int file_get(struct engine *engine, uint64_t ino, struct file **ret);
/* NULL unless it is in memory. */
struct file *file_find(struct engine *engine, uint64_t ino);
struct file *file_ref(struct file *file);
/* Accepts NULL. */
void file_unref(struct file *file);
static inline void file_unref_scoped(struct file *const *file)
{
	file_unref(*file);
}
#define AUTO_FILE AUTO(file_unref_scoped)

/* References to the files that have handles, or only to those that have writers. */
GPtrArray *file_table_in_use(struct engine *engine, bool only_written);
bool file_table_any_open(struct engine *engine);
bool file_table_others_open(const struct file *file);
/* Those whose opens were lazy count only from the first change. */
bool file_has_writers(struct engine *engine, uint64_t ino);
/* Its inode is deleted, so it leaves memory with its last reference. */
void file_mark_gone(struct file *file);

/* The rest need the file's lock. */
void file_add_handle(struct file *file, bool write);
void file_remove_handle(struct file *file, bool write);

/* Call after committing a change to the content's copy or state. */
void file_note_content(struct file *file, const struct content *content);
/* Lets go of the copy, so that the kernel no longer holds it open. Only when it has no handles. */
void file_release_copy(struct file *file);
