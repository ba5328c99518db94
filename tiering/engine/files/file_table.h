/* file_table: what is known in memory about regular files that are in use, or lately were.
 *
 * Ownership  file_get() gives a reference, and each handle holds one. Files with none stay in a bounded
 *            cache, backing id and all, so that opening one again does not touch the index.
 * Locking    Whoever opens a file or changes its copy holds its lock.
 */
#pragma once

#include "base/clock.h"
#include "engine/core/engine.h"
#include "policy/heat.h"

/* RELEASE comes a moment after close() returns. This long is allowed for it. */
#define RELEASE_GRACE_NS (250 * NS_PER_MS)

struct file {
	struct engine *engine;
	uint64_t ino, content;
	atomic_uint write_opens; /* Rises before a writer can change a byte, which an upload checks (I3). */
	atomic_uint handles, writers;  /* Changed under `lock`. */
	atomic_int_fast64_t opened_ns; /* Since when it has had handles, on the steady clock. */

	atomic_int_fast64_t closing_ns; /* When a close() that waited for the cold tier last returned. */

	pthread_mutex_t lock;
	int backing_id; /* With handles and no id, the daemon serves it: one mode until the last closes. */
	int fds[2];     /* For reading and for writing, or -1; kept only while it has handles. */
	atomic_uint fd_users[2];
	unsigned backing_returns; /* Its tier's, when the id was made; UINT_MAX if an earlier worker made it.
				   */
	uint64_t fds_serial;      /* The copy that they are of, which may since have been lost. */
	unsigned moving;
	atomic_uint moves_refused; /* Because another was under way. */
	struct frames *frames; /* The table of a compressed copy, or NULL; kept only while it has handles. */
	bool compress_queued;
	/* As in the index. */
	bool for_versions, plain, compressed, sampled, open;
	enum tier tier;
	uint64_t serial, size_bytes, disk_bytes;

	atomic_bool evicting; /* Someone counts on its room. */
	/* For prefetch: it was opened while cold, with no plan; and how much of it has been read since. */
	atomic_bool missed;
	atomic_uint_fast64_t served_bytes;
	/* For usage: the directory that it counts under, or 0; and what was promoted since its last open. */
	atomic_uint_fast64_t dataset, unread_bytes;

	struct stream *stream; /* Under the streams' lock. */

	/* Under warmth's lock. */
	uint64_t parent;
	struct heat heat;
	double newcomer_ticks; /* The estimate straight after its last read. */
	bool heat_unsaved;

	/* Under the table's lock. */
	atomic_bool gone;
	unsigned references;
	GList idle_link;
};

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

/* A descriptor for a plain copy, from a bounded cache if the file has a handle of that kind. */
struct copy_fd {
	int fd;             /* Or a negative errno. */
	atomic_uint *users; /* NULL unless it is the cached one. */
	uint64_t serial;    /* The file's, at the time. */
	unsigned write_opens;
	enum tier tier;
};
/* Takes a read-only descriptor into that cache, if there is room. */
void file_keep_descriptor(struct file *file, int *fd);
/* Takes the file's lock itself. A caller with no handle must be done with it before taking that again. */
struct copy_fd file_descriptor(struct file *file, bool write);
void copy_fd_done(const struct copy_fd *copy);
#define AUTO_COPY_FD AUTO(copy_fd_done)

static inline struct local *file_local(const struct file *file)
{
	return file->engine->tier[file->tier].local;
}

static inline struct local_name file_copy_name(const struct file *file)
{
	return (struct local_name){file->content, file->serial};
}
