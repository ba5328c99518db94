/* scope: the line that acquires a resource also arranges its release. */
#pragma once

#include "base/lock.h"

#include <dirent.h>
#include <errno.h>
#include <glib.h>
#include <pthread.h>
#include <unistd.h>

static inline void scope_close(const int *fd)
{
	int saved = errno;
	if (*fd >= 0)
		close(*fd);
	errno = saved;
}

static inline int scope_take_fd(int *fd)
{
	int taken = *fd;
	*fd = -1;
	return taken;
}

struct locked {
	pthread_mutex_t *mutex;
	enum rank rank;
};

static inline struct locked scope_lock_mutex(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	rank_enter(RANK_NONE);
	return (struct locked){mutex, RANK_NONE};
}

static inline struct locked scope_lock(struct lock *lock)
{
	lock_take(lock);
	return (struct locked){&lock->mutex, lock->rank};
}

static inline void scope_unlock(const struct locked *locked)
{
	rank_leave(locked->rank);
	pthread_mutex_unlock(locked->mutex);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

#define AUTO(release) __attribute__((cleanup(release)))
#define AUTO_CLOSE AUTO(scope_close)
/* Holds a struct lock or a plain mutex until the end of the enclosing block. */
#define LOCKED(held) \
	AUTO(scope_unlock) \
	G_GNUC_UNUSED struct locked G_PASTE(locked_, __LINE__) = _Generic((held), struct lock * \
									  : scope_lock, default \
									  : scope_lock_mutex)(held)

/* Returns from the calling function if `call` gives a negative errno. */
#define TRY(call) \
	do { \
		int tried_ = (call); \
		if (tried_ < 0) \
			return tried_; \
	} while (0)
