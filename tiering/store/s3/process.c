/* credential_process. Its arguments and both of its outputs may hold secrets, so no message quotes them. */
#include "process.h"

#include "base/clock.h"
#include "base/scope.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#define LIMIT_S 60
#define OUTPUT_BYTES_MAX (64 << 10)
#define POLL_MS 10

static int process_start(char **argv, int output_fd, pid_t *ret_pid)
{
	posix_spawn_file_actions_t files;
	posix_spawn_file_actions_init(&files);
	posix_spawn_file_actions_adddup2(&files, output_fd, STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

	sigset_t none, all;
	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_t attributes;
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes,
				 POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

	int r = posix_spawnp(ret_pid, argv[0], &files, &attributes, argv, environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&files);
	return -r;
}

/* Returns the wait status. It watches the process, not the pipe, which an agent left behind may hold open. */
static int process_collect(pid_t pid, int fd, const atomic_bool *stopping, GString *output)
{
	int64_t deadline_ns = clock_steady_ns() + LIMIT_S * NS_PER_S;
	struct pollfd readable = {.fd = fd, .events = POLLIN};
	int status = 0;
	bool exited = false;
	while (!*stopping && clock_steady_ns() < deadline_ns && output->len <= OUTPUT_BYTES_MAX) {
		if (poll(&readable, 1, exited ? 0 : POLL_MS) > 0) {
			char chunk[4096];
			ssize_t bytes = read(fd, chunk, sizeof(chunk));
			if (bytes > 0)
				g_string_append_len(output, chunk, bytes);
			else
				readable.fd = -1;
		} else if (exited) {
			return status;
		} else {
			exited = waitpid(pid, &status, WNOHANG) != 0;
		}
	}
	if (!exited) {
		kill(-pid, SIGKILL);
		waitpid(pid, NULL, 0);
	}
	return *stopping ? -ECANCELED : output->len > OUTPUT_BYTES_MAX ? -EMSGSIZE : -ETIMEDOUT;
}

int s3_keys_from_process(const char *command, const atomic_bool *stopping, struct s3_keys *ret,
			 struct error *err)
{
	g_auto(GStrv) argv = NULL;
	if (!g_shell_parse_argv(command, NULL, &argv, NULL))
		return error_set(err, -EACCES, "credential_process is not a command; check its quotes");
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, -errno, "cannot run credential_process");
	AUTO_CLOSE int fd = ends[0];
	pid_t pid;
	int r = process_start(argv, ends[1], &pid);
	close(ends[1]);
	if (r < 0)
		return error_sys(err, r, "cannot run credential_process");

	g_autoptr(GString) output = g_string_new(NULL);
	r = process_collect(pid, fd, stopping, output);
	if (r < 0)
		return error_sys(err, r, "gave up on credential_process %s", argv[0]);
	if (r > 0)
		return error_set(err, -EACCES,
				 "credential_process %s failed with status %d; run it to see why", argv[0],
				 WIFEXITED(r) ? WEXITSTATUS(r) : 128 + WTERMSIG(r));
	if (!s3_keys_from_json(output, true, ret))
		return error_set(err, -EACCES,
				 "credential_process %s must print JSON with Version 1, AccessKeyId and "
				 "SecretAccessKey",
				 argv[0]);
	return 0;
}
