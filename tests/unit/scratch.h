/* scratch: a temporary working directory for each test, and files in it. */
#pragma once

#include "base/scope.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cmocka.h>

static inline int scratch_enter(void **state)
{
	*state = g_dir_make_tmp("tierfs-unit-XXXXXX", NULL);
	return *state ? chdir(*state) : -1;
}

static inline int scratch_leave(void **state)
{
	g_autofree char *path = *state;
	const char *arguments[] = {"sh", "-c", "chmod -R u+rwx \"$0\"; rm -rf \"$0\"", path, NULL};
	int status = -1;
	g_spawn_sync("/", (char **)arguments, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, NULL, &status,
		     NULL);
	return chdir("/") < 0 ? -1 : status;
}

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

/* Writes in place, so an existing file keeps its inode. */
static inline void scratch_write(const char *path, const char *text)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

static inline void assert_file_holds(const char *path, const char *text)
{
	g_autofree char *found = NULL;
	assert_true(g_file_get_contents(path, &found, NULL, NULL));
	assert_string_equal(found, text);
}

static inline void assert_mentions(const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_msg("'%s' does not mention '%s'", text, part);
}

/* One of the texts, at random. */
#define PICK(random, ...) \
	((const char *[]){ \
		__VA_ARGS__})[g_rand_int_range(random, 0, G_N_ELEMENTS(((const char *[]){__VA_ARGS__})))]

/* For tests that change the process for good. The child passes by returning true. */
static inline void assert_in_child(bool (*run)(void))
{
	fflush(NULL);
	pid_t pid = fork();
	if (pid == 0) {
		g_setenv("CMOCKA_TEST_ABORT", "1", TRUE);
		signal(SIGABRT, SIG_DFL);
		_exit(!run());
	}
	int status = -1;
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
}
