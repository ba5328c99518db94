#include "base/crash.h"

#include "base/log.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

void crash_point(const char *name)
{
	static atomic_long passed;
	const char *nth = getenv("TIERFS_CRASH_AT");
	if (nth && ++passed == strtol(nth, NULL, 10)) {
		log_info("crash point %s", name);
		raise(SIGSTOP);
	}
}
