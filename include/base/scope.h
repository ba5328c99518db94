/* scope: the line that acquires a resource also arranges its release. */
#pragma once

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

static inline pthread_mutex_t *scope_lock(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	return mutex;
}

static inline void scope_unlock(pthread_mutex_t *const *mutex)
{
	pthread_mutex_unlock(*mutex);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

#define AUTO(release) __attribute__((cleanup(release)))
#define AUTO_CLOSE AUTO(scope_close)
/* Holds `mutex` until the end of the enclosing block. */
#define LOCKED(mutex) \
	AUTO(scope_unlock) G_GNUC_UNUSED pthread_mutex_t *G_PASTE(locked_, __LINE__) = scope_lock(mutex)

/* Returns from the calling function if `call` gives a negative errno. */
#define TRY(call) \
	do { \
		int tried_ = (call); \
		if (tried_ < 0) \
			return tried_; \
	} while (0)
