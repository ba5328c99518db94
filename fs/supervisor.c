#include "fs/supervisor.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/scope.h"
#include "fs/channel.h"
#include "fs/kernel.h"
#include "fs/mounting.h"
#include "mover/claim.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define OWN_PROGRAM "/proc/self/exe"
/* A worker without a heartbeat for this long is hung. One that is stopping for good has more time to sync. */
#define HUNG_S 60
#define HUNG_STOPPING_S 600
/* This many workers in a row that fail of themselves, each this soon, are a crash loop. */
#define FAILURES_MAX 8
#define SETTLED_NS (10 * NS_PER_S)
#define FIRST_PAUSE_US 20000

struct supervisor {
	const struct config *config;
	char *program; /* By path, so that a restart picks up a new binary. */
	struct mounting mounting;
	int table_fd;
	struct table_memory *table;
	GPid worker;
	bool stopping;
};

static sigset_t supervisor_signals(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	for (const int *signal = (const int[]){SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGCHLD, 0}; *signal;
	     signal++)
		sigaddset(&signals, *signal);
	return signals;
}

/* Starts a worker, and waits until it has opened the tiers. Returns its channel. */
static int supervisor_spawn(struct supervisor *supervisor, const char *program, struct report *report)
{
	g_auto(GStrv) settings = config_export(supervisor->config);
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	g_strv_builder_add_many(builder, program, "tierfs", "worker", supervisor->mounting.mountpoint, NULL);
	g_strv_builder_addv(builder, (const char **)settings);
	if (supervisor->table->restarts) /* That consent was for the tiers as they were then. */
		g_strv_builder_add(builder, "mount.discard_unflushed=false");
	g_auto(GStrv) arguments = g_strv_builder_end(builder);

	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(&report->err, -errno, "cannot start a worker");
	AUTO_CLOSE int channel = ends[0];
	g_autoptr(GError) error = NULL;
	bool started = g_spawn_async_with_pipes_and_fds(
		NULL, (const char *const *)arguments, NULL,
		G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO | G_SPAWN_STDOUT_TO_DEV_NULL, NULL,
		NULL, -1, -1, -1, (int[]){ends[1], supervisor->table_fd},
		(int[]){CHANNEL_FD, CHANNEL_TABLE_FD}, 2, &supervisor->worker, NULL, NULL, NULL, &error);
	close(ends[1]);
	if (!started)
		return error_set(&report->err, -ENOEXEC, "cannot start a worker: %s", error->message);
	if (channel_receive_report(channel, report) == 0)
		return scope_take_fd(&channel);
	waitpid(supervisor->worker, NULL, 0);
	return report->result;
}

/* Takes the channel. A worker that does not get the device exits, which is noticed like any other exit. */
static void supervisor_hand_over(struct supervisor *supervisor, int channel)
{
	channel_send_device(channel, supervisor->mounting.device);
	channel_start_relay(channel, supervisor->mounting.device);
}

static int supervisor_open_log(const struct config *config, struct error *err)
{
	AUTO_CLOSE int fd = open(config->log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (fd < 0)
		return error_sys(err, -errno, "cannot open the log %s", config->log_path);
	return scope_take_fd(&fd);
}

static int supervisor_mount_for_worker(struct supervisor *supervisor, bool read_only, bool foreground,
				       struct error *err)
{
	AUTO_CLOSE int log = -1;
	if (!foreground)
		TRY(log = supervisor_open_log(supervisor->config, err));
	TRY(mounting_begin(&supervisor->mounting, supervisor->config, read_only, supervisor->table, err));
	if (!foreground)
		dup2(log, STDERR_FILENO);
	return 0;
}

static int supervisor_start(struct supervisor *supervisor, bool foreground, struct error *err)
{
	TRY(supervisor->table_fd = table_create(err));
	TRY(table_map(supervisor->table_fd, &supervisor->table, err));
	supervisor->table->supervisor_pid = getpid();
	supervisor->table->connection = (uint64_t)g_random_int() << 32 | g_random_int();

	struct report report;
	int channel = supervisor_spawn(supervisor, OWN_PROGRAM, &report);
	if (channel < 0)
		return error_set(err, channel, "%s", report.err.text);
	int r = supervisor_mount_for_worker(supervisor, report.read_only, foreground, err);
	if (r < 0) {
		close(channel);
		waitpid(supervisor->worker, NULL, 0);
		return r;
	}
	supervisor_hand_over(supervisor, channel);
	return 0;
}

/* Obeys signals until the worker exits. Returns its wait status. */
static int supervisor_watch(struct supervisor *supervisor)
{
	const sigset_t signals = supervisor_signals();
	unsigned heartbeat = 0, silent_s = 0;
	int status;
	while (waitpid(supervisor->worker, &status, WNOHANG) == 0) {
		int signal = sigtimedwait(&signals, NULL, &(struct timespec){.tv_sec = 1});
		if (signal == SIGTERM || signal == SIGINT) {
			supervisor->stopping = true;
			mounting_detach(&supervisor->mounting);
		}
		if (signal == SIGTERM || signal == SIGINT || signal == SIGUSR1)
			kill(supervisor->worker, SIGTERM);
		if (signal == SIGHUP)
			kill(supervisor->worker, SIGHUP);

		/* Counted rather than timed, so that being frozen along with the worker proves nothing. */
		silent_s = heartbeat == supervisor->table->heartbeat ? silent_s + (signal < 0) : 0;
		heartbeat = supervisor->table->heartbeat;
		if (silent_s >=
		    (kernel_is_connected(supervisor->mounting.device) ? HUNG_S : HUNG_STOPPING_S)) {
			log_error("worker %d has been hung for %u s, and is being killed", supervisor->worker,
				  silent_s);
			kill(supervisor->worker, SIGKILL);
			silent_s = 0;
		}
	}
	return status;
}

/* Returns whether the worker was to blame. */
static bool supervisor_note_exit(struct supervisor *supervisor, int status)
{
	if (WIFSIGNALED(status))
		log_error("worker %d died: %s", supervisor->worker, g_strsignal(WTERMSIG(status)));
	else if (status)
		log_error("worker %d failed with status %d", supervisor->worker, WEXITSTATUS(status));
	return status && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static int supervisor_replace_worker(struct supervisor *supervisor, unsigned *failures, struct error *err)
{
	if (kernel_offers(supervisor->table->init) & KERNEL_RESEND)
		kernel_resend(supervisor->mounting.device);
	supervisor->table->restarts++;
	for (; *failures < FAILURES_MAX; ++*failures) {
		if (*failures)
			g_usleep((gulong)FIRST_PAUSE_US << *failures);
		/* If a new binary is what fails, the one that made the mount can still serve it. */
		struct report report;
		int channel = supervisor_spawn(supervisor, *failures < 2 ? supervisor->program : OWN_PROGRAM,
					       &report);
		if (channel >= 0) {
			supervisor_hand_over(supervisor, channel);
			return 0;
		}
		log_error("a new worker could not start: %s", report.err.text);
	}
	return error_set(
		err, -EIO,
		"%u workers in a row have failed, so %s is being unmounted; unflushed data is kept. Deal "
		"with the cause, logged above, and mount again",
		*failures, supervisor->mounting.mountpoint);
}

static int supervisor_serve(struct supervisor *supervisor, struct error *err)
{
	for (unsigned failures = 0;;) {
		int64_t began_ns = clock_steady_ns();
		int status = supervisor_watch(supervisor);
		bool failed = supervisor_note_exit(supervisor, status);
		if (supervisor->stopping || !kernel_is_connected(supervisor->mounting.device))
			return status ? error_set(err, -EIO,
						  "the worker did not stop cleanly; the next mount recovers")
				      : 0;
		failures = failed ? (clock_steady_ns() - began_ns < SETTLED_NS ? failures : 0) + 1 : 0;
		TRY(supervisor_replace_worker(supervisor, &failures, err));
	}
}

struct greeting {
	struct mounting mounting;
	int caller; /* The socket on which `tierfs mount` waits, or -1. */
};

/* On a thread of its own, as the worker that is to answer may have to be replaced first. */
static void *supervisor_greet(void *arg)
{
	g_autofree struct greeting *greeting = arg;
	AUTO_CLOSE int caller = greeting->caller;
	struct report report = {0};
	report.result = mounting_await_answer(&greeting->mounting, &report.err);
	if (report.result == 0)
		log_info("mounted at %s", greeting->mounting.mountpoint);
	if (caller >= 0)
		channel_send_report(caller, &report);
	return NULL;
}

static int supervisor_run(const struct config *config, const char *mountpoint, int caller, struct error *err)
{
	const sigset_t signals = supervisor_signals();
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	g_autofree char *program = g_file_read_link(OWN_PROGRAM, NULL);
	struct supervisor supervisor = {config, program, {mountpoint, NULL, -1}, .table_fd = -1};

	struct claim claim;
	TRY(claim_take(&claim, config, mountpoint, err));
	int r = supervisor_start(&supervisor, caller < 0, err);
	bool started = r == 0;
	GThread *greeter = NULL;
	if (started) {
		struct greeting greeting = {supervisor.mounting,
					    caller < 0 ? -1 : fcntl(caller, F_DUPFD_CLOEXEC, 0)};
		greeter = g_thread_new("greet", supervisor_greet, g_memdup2(&greeting, sizeof(greeting)));
		r = supervisor_serve(&supervisor, err);
	}
	mounting_end(&supervisor.mounting);
	g_clear_pointer(&greeter, g_thread_join);
	claim_release(&claim, !started);
	scope_close(&supervisor.table_fd);
	if (started && r < 0 && caller >= 0)
		log_error("%s", err->text);
	return r;
}

static G_NORETURN void supervisor_become_daemon(const struct config *config, const char *mountpoint,
						int caller)
{
	struct report report = {0};
	setsid();
	if (chdir("/") < 0 || !freopen("/dev/null", "r", stdin) || !freopen("/dev/null", "w", stdout))
		report.result = error_sys(&report.err, -errno, "cannot leave the terminal");
	else
		report.result = supervisor_run(config, mountpoint, caller, &report.err);
	channel_send_report(caller, &report);
	exit(report.result < 0);
}

int supervisor_mount(const struct config *config, const char *mountpoint, bool foreground, struct error *err)
{
	if (foreground)
		return supervisor_run(config, mountpoint, -1, err);

	int ends[2];
	pid_t daemon = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : fork();
	if (daemon < 0)
		return error_sys(err, -errno, "cannot start the daemon");
	close(ends[!!daemon]);
	if (!daemon)
		supervisor_become_daemon(config, mountpoint, ends[1]);

	AUTO_CLOSE int channel = ends[0];
	struct report report;
	if (channel_receive_report(channel, &report) == 0)
		return 0;
	kill(daemon, SIGTERM);
	waitpid(daemon, NULL, 0); /* So that its locks are gone. */
	return error_set(err, report.result, "%s", report.err.text);
}
