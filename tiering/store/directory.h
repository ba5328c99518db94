/* directory: a cold tier that is a plain directory. This header is shared by the store's own files.
 *
 * Paths     Everything is reached from one held descriptor, and no symlink is ever followed.
 * Versions  A file's version is its inode number, size and mtime.
 * Changes   A new file is built under a stage name and renamed into place. Whatever a change displaces is
 *           moved to a stage name and looked at there, so a file that someone else wrote at the last moment
 *           is put back, not lost (I7). Such a name lists the versions that may be deleted under it, which
 *           keeps that promise across a crash.
 */
#pragma once

#include "base/scope.h"
#include "store/store.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#define STAGE_PREFIX ".tierfs-tmp-"

struct directory {
	struct store store;
	int root_fd;
	struct cold_handover *handover, own_handover;
	atomic_bool away; /* root_fd only holds the place, until a check finds the directory back. */
	struct budget *budget;
	char *state_path;
	char *node_prefix;    /* Starts every stage name of this node, */
	char *session_prefix; /* and this, every one made since the store was opened. */
	atomic_uint_fast64_t stages;
	atomic_bool stage_beside;  /* A rename from the usual place was refused. */
	pthread_mutex_t mode_lock; /* Held while a directory's mode is changed or on loan. */
	pthread_mutex_t return_lock;
};

static inline struct directory *directory_of(struct store *store)
{
	return (struct directory *)store;
}

/* A key's last component, and the directory that holds it. */
struct place {
	const char *key;
	int parent_fd;
	size_t parent_bytes; /* How much of the key is the parent's key. */
	char name[NAME_MAX + 1];
};

static inline void place_close(const struct place *place)
{
	scope_close(&place->parent_fd);
}

/* directory.c. Functions without an `err` return the system's errno, for directory_fail(). */

/* Counts a request, and refuses it if the key is invalid or the store is stopping. */
int directory_begin(struct directory *directory, const char *key, struct error *err);
/* Describes a system error, with a code that cannot be taken for "absent" or "changed". */
int directory_fail(struct directory *directory, int code, const char *verb, const char *key,
		   struct error *err);
int directory_stale(struct directory *directory, const char *key, struct error *err);
/* Opens the first `bytes` of a key. -ENOENT also if a file or symlink is in the way. */
int directory_open_key(struct directory *directory, const char *key, size_t bytes, int flags);
/* Opens a directory under STORE_PRIVATE, making it and its parents if need be. */
int directory_open_private(struct directory *directory, const char *key, size_t bytes);
int place_open(struct directory *directory, const char *key, int flags, struct place *ret);
bool directory_key_is_directory(const char *key);
/* False for a special file. */
bool directory_describe(const struct stat *st, struct object *ret);
/* Looks at `name`, or at `fd` itself if that is "". A special file has an empty version. */
int directory_look(int fd, const char *name, struct object *ret);

/* Without root, a read-only directory of ours is made writable for the length of one call. */
int directory_loan_begin(struct directory *directory, int fd);
void directory_loan_end(struct directory *directory, int fd, int mode);
/* Makes a system call that changes the directory `fd`, and gives its result or a negative errno. */
#define CHANGING(directory, fd, call) \
	({ \
		int result_ = (call); \
		result_ = result_ < 0 ? -errno : result_; \
		int mode_ = result_ == -EACCES ? directory_loan_begin(directory, fd) : -1; \
		if (mode_ >= 0) { \
			result_ = (call); \
			result_ = result_ < 0 ? -errno : result_; \
			directory_loan_end(directory, fd, mode_); \
		} \
		result_; \
	})

/* directory_read.c */
int directory_read(struct store *store, const char *key, const char *version, uint64_t offset_bytes,
		   void *buf, size_t bytes, struct error *err);
int directory_read_any(struct store *store, const char *key, void *buf, size_t bytes, struct object *ret,
		       struct error *err);
int directory_list(struct store *store, const char *key, store_page_fn *page, void *arg, struct error *err);
int directory_stat(struct store *store, const char *key, struct object *ret,
		   struct store_details *ret_details, struct error *err);
/* Returns a descriptor for exactly this version of a regular file, or -ESTALE. */
int directory_open_version(struct directory *directory, const char *key, const char *version,
			   struct stat *ret, struct error *err);
int directory_still(struct directory *directory, int fd, const char *key, const char *version,
		    struct error *err);
/* Best effort. Call it once the file's size and mtime are final. */
void directory_set_write_id(int fd, const char *key, const char *write_id);

/* directory_stage.c */

/* A private name on the same filesystem as a place. Ending it deletes what it holds, if that is safe. */
struct stage {
	struct directory *directory; /* NULL until begun. */
	int fd;
	char name[NAME_MAX + 1];
	char *note_path; /* Only for a stage beside its place: the note that leads `tidy` there. */
};

/* Whether a key's first component is the stage name of any node. Those are never listed or accepted. */
bool stage_is_name(const char *key);
int stage_begin(struct directory *directory, const struct place *place, struct stage *ret);
/* Gives the name under which only these two versions may be deleted. */
int stage_guarded_name(const struct stage *stage, const char *ours, const char *theirs,
		       char ret[NAME_MAX + 1]);
void stage_end(struct stage *stage);
int directory_tidy(struct store *store, struct error *err);

/* directory_publish.c */

/* -ESTALE unless the place holds `expected`, or is free when that is NULL. */
int place_expect(struct directory *directory, const struct place *place, const struct object *expected,
		 struct error *err);
/* Moves the staged file, whose version is `ours`, into place durably. */
int stage_publish(struct stage *stage, const struct place *place, const char *ours,
		  const struct object *expected, struct error *err);
void directory_remove(struct store *store, struct store_removal *removals, size_t count, struct error *err);

/* directory_fill.c */

/* Copies into an empty file, keeping holes. -EAGAIN if the source is too short. `within` says that both
 * files are in the store, so the filesystem may be able to copy by itself. */
int directory_fill(struct directory *directory, const struct store_change *change, int from_fd, int to_fd,
		   uint64_t size_bytes, bool within, struct error *err);
/* -ECANCELED if the change is no longer wanted. */
int directory_proceed(struct directory *directory, const struct store_change *change, uint64_t sent_bytes,
		      struct error *err);

/* directory_write.c */
int directory_put(struct store *store, const struct store_change *change, const struct store_source *source,
		  struct object *ret, struct error *err);
int directory_copy(struct store *store, const struct store_change *change, const char *from_key,
		   const struct object *from, bool moving, struct object *ret, struct error *err);
