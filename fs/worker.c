/* The process that serves a mount, until it is told to stop or the mount ends. */
#include "base/log.h"
#include "fs/channel.h"
#include "fs/control.h"
#include "fs/metrics.h"
#include "fs/notifier.h"
#include "fs/request.h"
#include "fs/sandbox.h"
#include "fs/session.h"
#include "fs/supervisor.h"
#include "fs/waits.h"
#include "mover/placement/tuning.h"
#include "mover/prefetch/plan.h"
#include "mover/reading/open.h"
#include "mover/repair/care.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define TICK_NS (200 * NS_PER_MS)
/* Memory freed in one arena is of no use to the others. */
#define MALLOC_ARENAS 4

static sigset_t worker_signals(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGHUP);
	return signals;
}

static void worker_prepare_process(void)
{
	const sigset_t signals = worker_signals();
	signal(SIGINT, SIG_IGN); /* The terminal sends it to the supervisor too. */
	signal(SIGUSR1, SIG_IGN);
	signal(SIGIO, SIG_IGN); /* A lease is being broken. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	prctl(PR_SET_NAME, "tierfs");
	mallopt(M_ARENA_MAX, MALLOC_ARENAS);
	umask(077);
	fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC);
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static bool worker_remembers(void *arg, uint64_t ino)
{
	return kernel_has_inode(((struct filesystem *)arg)->device, ino);
}

static void worker_abandon(void *arg, const char *why)
{
	log_warning("%s, so the worker restarts", why);
	_exit(WORKER_EXIT_AGAIN);
}

static int worker_open(struct filesystem *fs, struct config *config, char **settings, struct error *err)
{
	AUTO_CLOSE int table_fd = CHANNEL_TABLE_FD;
	TRY(table_map(table_fd, &fs->shared, err));
	TRY(config_import(config, settings, err));
	if (config->local_only)
		TRY(sandbox_forbid_network(err));
	fs->table = table_open(fs->shared);
	fs->started_ns = clock_steady_ns();
	fs->waits = waits_new();
	notifier_open(fs);
	TRY(exporter_open(fs, err));
	const struct tiers_hooks hooks = {
		.attach = session_attach,
		.detach = session_detach,
		.stale = notifier_wake,
		.remembers = worker_remembers,
		.abandon = worker_abandon,
		.arg = fs,
		.legacy = &fs->shared->legacy,
	};
	TRY(tiers_open(config, &hooks, &fs->tiers, err));
	TRY(tuning_open(fs->tiers, fs->shared->connection, err));
	TRY(replay_open(fs, err));
	return control_open(fs, err);
}

static void worker_resume_handle(void *arg, const struct handle *handle)
{
	struct filesystem *fs = arg;
	if (file_resume(fs->tiers, handle->ino, handle->write, handle->backing_id) == 0)
		return;
	struct handle lost;
	log_error("inode %" PRIu64 " is open, but is no longer in the index", handle->ino);
	table_remove_handle(fs->table, handle->fh, &lost);
}

static void worker_close_handle(void *tiers, const struct handle *handle)
{
	file_close(tiers, handle->ino, handle->write);
}

static void worker_await_stop(struct filesystem *fs)
{
	const sigset_t signals = worker_signals();
	for (int got;
	     (got = sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = TICK_NS})) != SIGTERM;) {
		if (got == SIGHUP)
			tuning_reload_soon(fs->tiers);
		requests_interrupt(fs);
		replay_expire(fs);
		TRANSACTION(fs->tiers->index); /* Whatever deadlocks is soon holding this, or every thread. */
		fs->shared->heartbeat += loop_is_alive(fs);
	}
}

static void worker_note_writer(void *any, const struct handle *handle)
{
	*(bool *)any |= handle->write;
}

/* A job that merely reads, or stands in a directory, keeps the connection but can change nothing more. */
static bool worker_is_last(struct filesystem *fs)
{
	bool written = false;
	table_each_handle(fs->table, worker_note_writer, &written);
	return !kernel_is_connected(fs->device) || (fs->shared->ending && !written);
}

/* Returns whether the mount has ended. */
static bool worker_serve(struct filesystem *fs)
{
	table_each_handle(fs->table, worker_resume_handle, fs);
	requests_open(fs);
	tiers_start(fs->tiers);
	plans_start(fs->tiers, fs->mountpoint, fs->shared->restarts);
	loop_start(fs);
	notifier_start(fs);
	control_start(fs);
	exporter_start(fs);

	worker_await_stop(fs);

	/* A notification may be waiting for a request, which only the next worker will answer. */
	notifier_stop(fs);
	loop_stop(fs);
	if (!(kernel_offers(fs->shared->init) & KERNEL_RESEND) && !fs->shared->ending &&
	    kernel_is_connected(fs->device))
		requests_finish(fs);
	requests_stop(fs);
	bool ended = worker_is_last(fs);
	if (ended) /* The last RELEASEs need not have come. */
		table_each_handle(fs->table, worker_close_handle, fs->tiers);
	if (ended)
		care_finish(fs->tiers);
	tiers_stop(fs->tiers);
	return ended;
}

static void worker_close(struct filesystem *fs, bool unmounted)
{
	exporter_close(fs, unmounted);
	control_close(fs);
	if (fs->tiers)
		tiers_close(fs->tiers, unmounted);
	if (fs->requests)
		requests_close(fs);
	g_clear_pointer(&fs->waits, waits_free);
	replay_close(fs);
	notifier_close(fs);
	session_close(fs);
	g_clear_pointer(&fs->table, table_close);
}

int worker_main(char **arguments)
{
	if (!arguments[0] || fcntl(CHANNEL_TABLE_FD, F_GET_SEALS) < 0) {
		log_error("a worker is started by 'tierfs mount', not by hand");
		return 2;
	}
	worker_prepare_process();
	struct config *config = config_new();
	struct filesystem fs = {
		.config = config, .mountpoint = arguments[0], .device = -1, .passthrough_off = "starting"};
	struct report report = {0};
	report.result = worker_open(&fs, config, arguments + 1, &report.err);
	report.read_only = report.result == 0 && fs.tiers->read_only;
	channel_send_report(CHANNEL_FD, &report);

	int r = report.result < 0 ? report.result : channel_receive_device(CHANNEL_FD);
	if (r >= 0) {
		report.result = r = session_open(&fs, r, &report.err);
		channel_send_report(CHANNEL_FD, &report);
	}
	worker_close(&fs, r < 0 ? fs.tiers && !fs.shared->restarts : worker_serve(&fs));
	config_free(config);
	return r < 0;
}
