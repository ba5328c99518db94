/* crash: a named point after each durable step, so that one test can stop the worker at them all.
 *
 * Empty unless built with -Dcrash_points=true. Then, with TIERFS_CRASH_AT=N in its environment, the
 * process logs the Nth point it passes and stops itself there (SIGSTOP), for the test to kill it or to cut
 * the power first.
 */
#pragma once

void crash_point(const char *name);

#ifdef TIERFS_CRASH_POINTS
#define CRASH_POINT(name) crash_point(name)
#else
#define CRASH_POINT(name) ((void)0)
#endif
