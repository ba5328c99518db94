/* crash: a named point after each durable step, so that one test can stop the worker at them all.
 *
 * Empty unless built with -Dcrash_points=true. Then the process logs a point and stops itself there
 * (SIGSTOP), for the test to kill it or to cut the power first, as its environment says:
 *
 *   TIERFS_CRASH_AT=N      at the Nth point that it passes
 *   TIERFS_CRASH_ONCE=DIR  at any point for which DIR has no file yet; it makes that file
 *
 * A switch is an environment variable that only such a build heeds.
 */
#pragma once

#include <stdlib.h>

void crash_point(const char *name);

#ifdef TIERFS_CRASH_POINTS
#define CRASH_POINT(name) crash_point(name)
#define CRASH_SWITCH(variable) (getenv(variable) != NULL)
#else
#define CRASH_POINT(name) ((void)0)
#define CRASH_SWITCH(variable) 0
#endif
