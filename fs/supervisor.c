#include "fs/supervisor.h"

#include "base/log.h"
#include "base/scope.h"
#include "channel.h"
#include "engine/tier_lock.h"
#include "fs/kernel.h"
#include "fs/worker.h"
#include "mounting.h"
#include "open_table.h"
#include "readahead.h"
#include "watch.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>

/* This many workers in a row that fail before they have settled are a crash loop. */
#define FAILURES_MAX 8
#define SETTLED_HEARTBEATS 50

struct supervisor {
	const struct config *config;
	char *program; /* The path that it was run by, so that a restart picks up a new binary. */
	bool foreground;
	struct mounting mounting;
	struct watch watch;
	int table_fd;
	struct open_table_memory *table;
};

/* What a worker is given between fork and exec. */
struct inheritance {
	int channel, table_fd;
	bool detach;
};

static void supervisor_prepare_child(void *arg)
{
	const struct inheritance *given = arg;
	/* First out of the way, as either may have the number that the other is to get. */
	int channel = fcntl(given->channel, F_DUPFD_CLOEXEC, CHANNEL_TABLE_FD + 1);
	int table_fd = fcntl(given->table_fd, F_DUPFD_CLOEXEC, CHANNEL_TABLE_FD + 1);
	if (dup2(channel, CHANNEL_FD) < 0 || dup2(table_fd, CHANNEL_TABLE_FD) < 0)
		_exit(EXIT_FAILURE);
	if (given->detach)
		setsid();
}

static char **supervisor_worker_arguments(const struct supervisor *supervisor, const char *program)
{
	g_auto(GStrv) settings = config_export(supervisor->config);
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	g_strv_builder_add_many(builder, program, "tierfs", "worker", supervisor->mounting.mountpoint, NULL);
	g_strv_builder_addv(builder, (const char **)settings);
	if (supervisor->table->restarts) /* That consent was for the tiers as they were then. */
		g_strv_builder_add(builder, "mount.discard_unflushed=false");
	return g_strv_builder_end(builder);
}

/* Starts a worker, and waits until it has opened the tiers. Returns its channel. */
static int supervisor_spawn(struct supervisor *supervisor, const char *program, struct report *report)
{
	struct watch *watch = &supervisor->watch;
	g_auto(GStrv) arguments = supervisor_worker_arguments(supervisor, program);
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(&report->err, -errno, "cannot start a worker");
	AUTO_CLOSE int channel = ends[0];
	g_autoptr(GError) error = NULL;
	watch->hung = false;
	struct inheritance given = {ends[1], supervisor->table_fd, !supervisor->foreground};
	bool started = g_spawn_async(NULL, arguments, NULL,
				     G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO |
					     G_SPAWN_STDOUT_TO_DEV_NULL,
				     supervisor_prepare_child, &given, &watch->worker, &error);
	close(ends[1]);
	if (!started)
		return error_set(&report->err, -ENOEXEC, "cannot start a worker: %s", error->message);
	if (!watch_start(watch, channel))
		return error_set(&report->err, -ECANCELED, "the daemon %s while starting",
				 watch->hung ? "hung" : "was stopped");
	if (channel_receive_report(channel, report) == 0)
		return scope_take_fd(&channel);
	watch_exit(watch);
	return report->result;
}

/* Takes the channel, and returns once the worker has answered INIT. If it fails, the worker exits. */
static int supervisor_hand_over(struct supervisor *supervisor, int channel, struct error *err)
{
	struct watch *watch = &supervisor->watch;
	struct report report;
	channel_send_device(channel, supervisor->mounting.device);
	int r = watch_start(watch, channel)
			? channel_receive_report(channel, &report)
			: error_set(&report.err, -ECANCELED, "the daemon was stopped while starting");
	channel_start_relay(channel, supervisor->mounting.device);
	if (watch->worker && supervisor->table->ending)
		kill(watch->worker, watch->quits ? SIGQUIT : SIGTERM);
	return r < 0 ? error_set(err, r, "%s", report.err.text) : 0;
}

static int supervisor_open_log(const struct config *config, struct error *err)
{
	AUTO_CLOSE int fd = open(config->log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (fd < 0)
		return error_sys(err, -errno, "cannot open the log %s", config->log_path);
	return scope_take_fd(&fd);
}

static int supervisor_mount_for_worker(struct supervisor *supervisor, bool read_only, struct error *err)
{
	AUTO_CLOSE int log = -1;
	if (!supervisor->foreground)
		TRY(log = supervisor_open_log(supervisor->config, err));
	TRY(mounting_begin(&supervisor->mounting, supervisor->config, read_only, supervisor->table, err));
	if (!supervisor->foreground)
		dup2(log, STDERR_FILENO);
	return 0;
}

static int supervisor_start(struct supervisor *supervisor, struct error *err)
{
	TRY(supervisor->table_fd = open_table_create(err));
	TRY(open_table_map(supervisor->table_fd, &supervisor->table, err));
	supervisor->watch.table = supervisor->table;
	supervisor->table->supervisor_pid = getpid();
	supervisor->table->connection = (uint64_t)g_random_int() << 32 | g_random_int();

	struct report report;
	int channel = supervisor_spawn(supervisor, OWN_PROGRAM, &report);
	if (channel < 0)
		return error_set(err, channel, "%s", report.err.text);
	int r = supervisor->table->ending
			? error_set(err, -ECANCELED, "the daemon was stopped while starting")
			: supervisor_mount_for_worker(supervisor, report.read_only, err);
	if (r < 0)
		close(channel);
	else
		r = supervisor_hand_over(supervisor, channel, err);
	if (r < 0)
		watch_exit(&supervisor->watch);
	return r;
}

/* Waits for the worker to exit. Returns whether it was to blame, as it is not for a SIGKILL from outside. */
static bool supervisor_await_exit(struct supervisor *supervisor)
{
	struct watch *watch = &supervisor->watch;
	GPid worker = watch->worker;
	watch_exit(watch);
	if (watch->hung)
		return true;
	if (WIFSIGNALED(watch->status)) {
		watch_log(watch, "worker %d died: %s", worker, g_strsignal(WTERMSIG(watch->status)));
		return WTERMSIG(watch->status) != SIGKILL;
	}
	int status = WEXITSTATUS(watch->status);
	bool failed = status && status != WORKER_EXIT_AGAIN && status != WORKER_EXIT_UNFLUSHED;
	if (failed)
		watch_log(watch, "worker %d failed with status %d", worker, status);
	return failed;
}

static bool supervisor_is_outdated(const struct supervisor *supervisor)
{
	struct stat own, named;
	return stat(OWN_PROGRAM, &own) < 0 || stat(supervisor->program, &named) < 0 ||
	       own.st_dev != named.st_dev || own.st_ino != named.st_ino;
}

/* The log may have been rotated, or wiped along with its disk. */
static void supervisor_renew_log(const struct supervisor *supervisor)
{
	struct error err;
	AUTO_CLOSE int log = supervisor->foreground ? -1 : supervisor_open_log(supervisor->config, &err);
	if (log >= 0)
		dup2(log, STDERR_FILENO);
}

/* Returns 1 once there is a new worker, or 0 if the mount is ending. */
static int supervisor_replace_worker(struct supervisor *supervisor, unsigned *failures, struct error *err)
{
	struct watch *watch = &supervisor->watch;
	if (supervisor->mounting.resends)
		kernel_resend(supervisor->mounting.device);
	else if (watch->status && !supervisor->table->cloned)
		return error_set(
			err, -EIO,
			"this kernel can neither resend nor fail the requests that the worker held, so "
			"%s is being unmounted; unflushed data is kept. Mount again",
			supervisor->mounting.mountpoint);
	supervisor->table->restarts++;
	for (; *failures < FAILURES_MAX; ++*failures) {
		/* The pauses add up to about as long as a hang, for the cause to pass. */
		watch_pause(watch, *failures < 2 ? 0 : watch->hung_ns >> (FAILURES_MAX - *failures));
		if (watch_is_ending(watch))
			return 0;
		/* If a new binary is what fails, the one that made the mount can still serve it. */
		supervisor->table->fell_back = *failures >= 2 && supervisor_is_outdated(supervisor);
		struct report report;
		int channel = supervisor_spawn(
			supervisor, supervisor->table->fell_back ? OWN_PROGRAM : supervisor->program,
			&report);
		if (channel >= 0) {
			supervisor_renew_log(supervisor);
			if (supervisor_hand_over(supervisor, channel, err) < 0)
				watch_log(watch, "%s", err->text);
			return 1;
		}
		watch_log(watch, "a new worker could not start: %s", report.err.text);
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
		unsigned heartbeat = supervisor->table->heartbeat;
		bool failed = supervisor_await_exit(supervisor);
		bool settled = supervisor->table->heartbeat - heartbeat >= SETTLED_HEARTBEATS;
		failures = failed ? (settled ? 0 : failures) + 1 : 0;
		bool ending = watch_is_ending(&supervisor->watch);
		if (ending && !supervisor->watch.hung && !supervisor->watch.status)
			return 0;
		if (ending && WIFEXITED(supervisor->watch.status) &&
		    WEXITSTATUS(supervisor->watch.status) == WORKER_EXIT_UNFLUSHED)
			return error_set(err, SUPERVISOR_UNFLUSHED,
					 "%s is unmounted, but not everything was written back",
					 supervisor->mounting.mountpoint);
		int r = ending ? 0 : supervisor_replace_worker(supervisor, &failures, err);
		if (r <= 0)
			return r < 0 ? r
				     : error_set(err, -EIO,
						 "the worker did not stop cleanly, so data may be unflushed; "
						 "the next mount recovers");
	}
}

/* Symlinks stay as they are, since an upgrade may be one that points somewhere new. */
static char *supervisor_program(void)
{
	const char *path = GSIZE_TO_POINTER(getauxval(AT_EXECFN));
	g_autofree char *directory = g_get_current_dir();
	return g_build_filename(g_path_is_absolute(path) ? "" : directory, path, NULL);
}

static int supervisor_run_locked(struct supervisor *supervisor, int caller, bool *ret_started,
				 struct error *err)
{
	int r = supervisor_start(supervisor, err);
	if ((*ret_started = r == 0)) {
		readahead_widen(supervisor->mounting.filesystem);
		mounting_register(&supervisor->mounting);
		log_info("mounted at %s", supervisor->mounting.mountpoint);
		if (caller >= 0) {
			/* No sooner: autofs makes all but its own process group wait at the mount point. */
			setsid();
			channel_send_report(caller, &(struct report){0});
		} else {
			sd_notify(0, "READY=1");
		}
		r = supervisor_serve(supervisor, err);
	}
	mounting_end(&supervisor->mounting, supervisor->watch.worker);
	scope_close(&supervisor->table_fd);
	if (*ret_started && r < 0 && caller >= 0)
		watch_log(&supervisor->watch, "%s", err->text);
	return r;
}

static int supervisor_run(struct supervisor *supervisor, int caller, struct error *err)
{
	struct tier_lock lock;
	supervisor->watch.mounting = &supervisor->mounting;
	TRY(tier_lock_take(&lock, supervisor->config, supervisor->mounting.mountpoint, err));
	bool started = false;
	int r = watch_open(&supervisor->watch, supervisor->config, err);
	if (r == 0) {
		r = supervisor_run_locked(supervisor, caller, &started, err);
		watch_close(&supervisor->watch);
	}
	tier_lock_release(&lock, !started);
	return r;
}

static G_NORETURN void supervisor_become_daemon(struct supervisor *supervisor, int caller)
{
	struct report report = {0};
	if (chdir("/") < 0 || !freopen("/dev/null", "r", stdin) || !freopen("/dev/null", "w", stdout))
		report.result = error_sys(&report.err, -errno, "cannot leave the terminal");
	else
		report.result = supervisor_run(supervisor, caller, &report.err);
	channel_send_report(caller, &report);
	exit(report.result < 0);
}

int supervisor_mount(const struct config *config, const char *mountpoint, bool foreground, struct error *err)
{
	g_autofree char *program = supervisor_program();
	struct supervisor supervisor = {config, program, foreground, {mountpoint, NULL, -1}, .table_fd = -1};
	if (foreground)
		return supervisor_run(&supervisor, -1, err);

	int ends[2];
	pid_t daemon = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : fork();
	if (daemon < 0)
		return error_sys(err, -errno, "cannot start the daemon");
	close(ends[!!daemon]);
	if (!daemon)
		supervisor_become_daemon(&supervisor, ends[1]);

	AUTO_CLOSE int channel = ends[0];
	struct report report;
	struct stat root;
	/* Not the supervisor's to ask: killed while it waited, it would keep open the device that it waits
	 * on. */
	if (channel_receive_report(channel, &report) == 0 && stat(mountpoint, &root) < 0)
		report.result = error_sys(&report.err, -errno, "the mount at %s does not answer", mountpoint);
	if (report.result == 0)
		return 0;
	kill(daemon, SIGTERM);
	waitpid(daemon, NULL, 0); /* So that its locks are gone. */
	return error_set(err, report.result, "%s", report.err.text);
}
