#include "flush.h"

#include "client.h"

#include "base/clock.h"
#include "base/units.h"
#include "fs/protocol.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

/* Opens the nearest directory at or above `path` in its mount. Opening a file would fetch it. */
static int open_directory_near(const char *path, const struct stat *st)
{
	g_autofree char *start = S_ISLNK(st->st_mode) ? g_path_get_dirname(path) : g_strdup(path);
	char real[PATH_MAX];
	if (!realpath(start, real))
		return -1;
	for (struct stat now; *real && stat(real, &now) == 0 && now.st_dev == st->st_dev;
	     *strrchr(real, '/') = '\0') {
		int fd = open(real, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (fd >= 0)
			return fd;
	}
	return -1;
}

/* Makes the kernel hand over what it still holds, such as stores to a mapping. If some of that is lost, it
 * sets *status, since the rest must still be flushed (I12). */
static int sync_mount(const char *given, GHashTable *synced, int *status)
{
	g_autofree char *path = client_resolve(given);
	struct stat st;
	if (lstat(path, &st) < 0 || (lgetxattr(path, PROTOCOL_SOCKET, NULL, 0) < 0 && errno != EPERM))
		return client_fail(given, -errno);
	if (!g_hash_table_add(synced, GSIZE_TO_POINTER(st.st_dev)))
		return 0;
	AUTO_CLOSE int fd = open_directory_near(path, &st);
	if (fd < 0)
		sync(); /* A lone file that is bind-mounted has no directory. */
	else if (syncfs(fd) < 0)
		*status = command_fail("cannot sync %s: %s; see the mount's log", given, g_strerror(errno));
	return 0;
}

int flush_paths(char *const *paths)
{
	struct progress_bar progress = progress_bar_begin();
	g_autoptr(GHashTable) synced = g_hash_table_new(NULL, NULL);
	int status = 0;
	for (char *const *path = paths; *path; path++)
		STEP(sync_mount(*path, synced, &status));
	g_autoptr(json_t) order = json_pack("{ss}", "order", "flush");
	STEP(client_order(order, paths, &progress));
	progress_bar_conclude(&progress, status ? "flushed the rest:" : "flushed");
	return status;
}

/* A thread, because the time may run out inside any call into the mount. */
static void *give_up_later(void *arg)
{
	const int64_t *timeout_ns = arg;
	struct timespec rest = clock_to_timespec(*timeout_ns);
	TEMP_FAILURE_RETRY(nanosleep(&rest, &rest));
	progress_bar_clear(&(struct progress_bar){.on_screen = isatty(STDERR_FILENO)});
	_exit(command_fail("timed out after %s with data still unflushed; write-back goes on, and 'tierfs "
			   "status' shows it",
			   units_duration(*timeout_ns).text));
}

static int timeout_start(const char *text)
{
	static int64_t timeout_ns;
	struct error err;
	if (units_parse_duration(text, &timeout_ns, &err) < 0)
		return command_misused(&command_flush, "--timeout: %s", err.text);
	if (!timeout_ns)
		return command_misused(&command_flush,
				       "--timeout must be above 0; leave it out to wait without limit");
	pthread_t thread;
	int r = pthread_create(&thread, NULL, give_up_later, &timeout_ns);
	if (r)
		return command_fail("cannot start the timer: %s", g_strerror(r));
	pthread_detach(thread);
	return 0;
}

static int flush_run(char **arguments)
{
	g_autofree char *timeout = NULL;
	const GOptionEntry options[] = {
		{"timeout", 0, 0, G_OPTION_ARG_FILENAME, &timeout, "Fail after this long, such as 30s or 10m",
		 "TIME"},
		{0},
	};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_flush, arguments, options, &paths));
	if (timeout)
		STEP(timeout_start(timeout));
	return flush_paths(paths);
}

const struct command command_flush = {
	.name = "flush",
	.operands = "PATH...",
	.summary = "Wait until the cold tier has everything written under a path",
	.run = flush_run,
};
