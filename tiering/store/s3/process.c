/* credential_process. Its arguments and both of its outputs may hold secrets, so no message quotes them. */
#include "process.h"

#include "base/clock.h"
#include "base/scope.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#define LIMIT_S 60
#define OUTPUT_BYTES_MAX (64 << 10)
#define POLL_MS 10

/* Runs in the child. A group of its own lets us end whatever it starts. */
static void process_prepare(void *arg)
{
	setpgid(0, 0);
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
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
	AUTO_CLOSE int fd = -1;
	GPid pid;
	g_autoptr(GError) error = NULL;
	GSpawnFlags flags = G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDERR_TO_DEV_NULL |
			    G_SPAWN_CLOEXEC_PIPES;
	if (!g_spawn_async_with_pipes(NULL, argv, NULL, flags, process_prepare, NULL, &pid, NULL, &fd, NULL,
				      &error))
		return error_set(err, -EACCES, "cannot run credential_process: %s", error->message);

	g_autoptr(GString) output = g_string_new(NULL);
	int r = process_collect(pid, fd, stopping, output);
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
