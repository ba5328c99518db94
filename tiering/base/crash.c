#include "base/crash.h"

#include "base/log.h"
#include "base/scope.h"

#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>

static bool crash_is_first(const char *directory, const char *name)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return fd >= 0;
}

void crash_point(const char *name)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static long passed;
	const char *nth = getenv("TIERFS_CRASH_AT"), *once = getenv("TIERFS_CRASH_ONCE");
	if (!nth && !once)
		return;
	LOCKED(&lock); /* So that one stop does not use up two names. */
	if ((nth && ++passed == strtol(nth, NULL, 10)) || (once && crash_is_first(once, name))) {
		log_info("crash point %s", name);
		raise(SIGSTOP);
	}
}
