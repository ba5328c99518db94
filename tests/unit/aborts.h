/* cmocka, and a check that a statement trips an assertion. */
#pragma once

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

/* Returns 0 in a child that leaves no message and no core, and ends if it hangs. */
static inline pid_t fork_quietly(void)
{
	pid_t child = fork();
	if (!child) {
		close(STDERR_FILENO);
		prctl(PR_SET_DUMPABLE, 0);
		alarm(30);
	}
	return child;
}

static inline int fatal_signal(pid_t child)
{
	int status;
	return waitpid(child, &status, 0) == child && WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

#define assert_aborts(statement) \
	do { \
		pid_t child_ = fork_quietly(); \
		if (!child_) { \
			statement; \
			_exit(0); \
		} \
		assert_int_equal(fatal_signal(child_), SIGABRT); \
	} while (0)
