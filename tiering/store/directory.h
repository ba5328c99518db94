/* directory: a cold tier that is a plain directory. This header is shared by the store's own files.
 *
 * Paths     Everything is reached from one held descriptor, and no symlink is ever followed.
 * Versions  See directory_version.h.
 * Changes   A new file is built under a stage name and renamed into place. Whatever a change displaces is
 *           moved to a stage name and looked at there, so a file that someone else wrote at the last moment
 *           is put back, not lost (I7). Such a name lists the versions that may be deleted under it, which
 *           keeps that promise across a crash.
 */
#pragma once

#include "base/key.h"
#include "base/scope.h"
#include "identity.h"
#include "store/store.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#define STAGE_PREFIX ".tierfs-tmp-"
#define XATTR_PREFIX "user.tierfs."

struct directory {
	struct store store;
	int root_fd;
	struct cold_handover *handover, own_handover;
	atomic_bool away; /* root_fd only holds the place, until a check finds the directory back. */
	/* See directory_filesystem.c. */
	atomic_bool networked;
	bool ignores_inodes, is_fat;
	struct timeout *timeout;
	struct budget *budget;
	char *state_path;
	char *node_prefix;    /* Starts every stage name of this node, */
	char *opening_prefix; /* and this, every one made since the store was opened. */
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

/* Functions without an `err` return the system's errno, for directory_fail(). */

/* Counts a request, and refuses it if the key is invalid or the store is stopping. */
int directory_begin(struct directory *directory, const char *key, struct error *err);
/* Describes a system error, with a code that cannot be taken for "absent" or "changed". */
int directory_fail(struct directory *directory, int code, const char *verb, const char *key,
		   struct error *err);
int directory_stale(struct directory *directory, const char *key, struct error *err);
/* Opens the first `bytes` of a key. -ENOENT also if a file or symlink is in the way. */
int directory_open_key(struct directory *directory, const char *key, size_t bytes, int flags);
/* Makes a directory in `fd`. */
int directory_make(struct directory *directory, int fd, const char *name, mode_t mode);
/* Opens a directory under STORE_PRIVATE, making it and its parents if need be. */
int directory_open_private(struct directory *directory, const char *key, size_t bytes);
int place_open(struct directory *directory, const char *key, int flags, struct place *ret);
/* Whether any directory store could have the key. */
int directory_check_key(const char *key);

/* Without root's rights, a read-only directory is made writable to its owner for the length of one call. */
int directory_loan_begin(struct directory *directory, int fd);
void directory_loan_end(struct directory *directory, int fd, int mode);
#define WITH_LOAN(order, directory, fd, call) \
	({ \
		int result_ = AS_ONE_OF(order, fd, call); \
		int mode_ = result_ == -EACCES ? directory_loan_begin(directory, fd) : -1; \
		if (mode_ >= 0) { \
			result_ = AS_ONE_OF(order, fd, call); \
			directory_loan_end(directory, fd, mode_); \
		} \
		result_; \
	})
/* Makes a system call that changes the directory `fd`, and gives its result or a negative errno. */
#define CHANGING(directory, fd, call) WITH_LOAN(IDENTITIES_CHANGE, directory, fd, call)
/* The same for one that makes a file, which on a server may have to keep the owner that it is made with. */
#define CREATING(directory, fd, call) \
	WITH_LOAN((directory)->networked ? IDENTITIES_CREATE : IDENTITIES_CHANGE, directory, fd, call)
