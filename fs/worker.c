#include "fs/worker.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/scope.h"
#include "channel.h"
#include "control.h"
#include "controlfile.h"
#include "engine/inquiry.h"
#include "engine/io.h"
#include "engine/mount.h"
#include "exporter.h"
#include "filesystem.h"
#include "fs/sandbox.h"
#include "image_keeper.h"
#include "loop.h"
#include "notifier.h"
#include "open_table.h"
#include "request.h"
#include "resend.h"
#include "session.h"
#include "stop.h"
#include "waits.h"

#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define TICK_NS (200 * NS_PER_MS)

static sigset_t worker_signals(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGQUIT);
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
	TRY(open_table_map(table_fd, &fs->memory, err));
	TRY(config_import(config, settings, err));
	/* Each arena has a lock, but memory freed in one is of no use to the others. */
	mallopt(M_ARENA_MAX, (int)machine_sizing(g_get_num_processors(), config->memory_bytes).malloc_arenas);
	if (config->local_only)
		TRY(sandbox_forbid_network(err));
	fs->table = open_table_open(fs->memory);
	fs->started_ns = clock_steady_ns();
	fs->waits = waits_new();
	fs->stop = stop_new(fs);
	notifier_open(fs);
	image_keeper_open(fs);
	TRY(exporter_open(fs, err));
	const struct engine_hooks hooks = {
		.attach = session_attach,
		.detach = session_detach,
		.passes_through = session_passes_through,
		.stale = notifier_wake,
		.remembers = worker_remembers,
		.abandon = worker_abandon,
		.packs_changed = image_keeper_update,
		.arg = fs,
		.handover = &fs->memory->handover,
		.further_handover = &fs->memory->further_handover,
	};
	TRY(engine_open(config, &hooks, &fs->engine, err));
	TRY(engine_load_policy(fs->engine, fs->memory->connection, err));
	TRY(resend_open(fs, err));
	controlfile_open(fs);
	return control_open(fs, err);
}

static void worker_resume_handle(void *arg, const struct handle *handle)
{
	struct filesystem *fs = arg;
	if (engine_resume_file(fs->engine, handle->ino, handle->write, handle->backing_id) == 0)
		return;
	struct handle lost;
	log_error("inode %" PRIu64 " is open, but is no longer in the index", handle->ino);
	if (open_table_remove_handle(fs->table, handle->fh, &lost))
		open_table_note_closed(fs->table);
}

static void worker_close_handle(void *engine, const struct handle *handle)
{
	engine_close_file(engine, handle->ino, handle->write);
}

static void worker_await_stop(struct filesystem *fs)
{
	const sigset_t signals = worker_signals();
	for (int got;
	     (got = sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = TICK_NS})) != SIGTERM;) {
		if (got == SIGQUIT) {
			stop_skip(fs->stop);
			return;
		}
		if (got == SIGHUP)
			engine_reload_policy(fs->engine);
		requests_interrupt(fs);
		resend_expire(fs);
		engine_check_alive(fs->engine);
		fs->memory->heartbeat += loop_is_alive(fs);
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
	open_table_each_handle(fs->table, worker_note_writer, &written);
	return !kernel_is_connected(fs->device) || (fs->memory->ending && !written);
}

/* Returns whether the mount has ended. */
static bool worker_serve(struct filesystem *fs, bool *ret_unflushed)
{
	open_table_each_handle(fs->table, worker_resume_handle, fs);
	requests_open(fs);
	engine_start(fs->engine, fs->mountpoint, fs->memory->restarts);
	loop_start(fs);
	notifier_start(fs);
	image_keeper_start(fs);
	control_start(fs);
	exporter_start(fs);

	worker_await_stop(fs);
	image_keeper_stop(fs);
	/* Jobs that are being stopped along with us may use this time to finish. */
	if (fs->memory->ending && kernel_is_connected(fs->device))
		stop_flush_closed(fs->stop);

	/* A notification may be waiting for a request, which only the next worker will answer. */
	notifier_stop(fs);
	loop_stop(fs);
	if (!filesystem_resends(fs) && !fs->memory->ending && kernel_is_connected(fs->device))
		requests_finish(fs);
	requests_stop(fs);
	bool ended = worker_is_last(fs);
	if (ended) /* The last RELEASEs need not have come. */
		open_table_each_handle(fs->table, worker_close_handle, fs->engine);
	if (ended || fs->memory->ending)
		*ret_unflushed = !stop_flush_rest(fs->stop);
	engine_stop(fs->engine, ended);
	return ended;
}

static void worker_close(struct filesystem *fs, bool unmounted)
{
	exporter_close(fs, unmounted);
	control_close(fs);
	controlfile_close(fs);
	if (fs->engine)
		engine_close(fs->engine, unmounted);
	if (fs->requests)
		requests_close(fs);
	g_clear_pointer(&fs->stop, stop_free);
	g_clear_pointer(&fs->waits, waits_free);
	resend_close(fs);
	notifier_close(fs);
	image_keeper_close(fs);
	session_close(fs);
	g_clear_pointer(&fs->table, open_table_close);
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
	report.read_only = report.result == 0 && engine_is_read_only(fs.engine);
	channel_send_report(CHANNEL_FD, &report);

	int r = report.result < 0 ? report.result : channel_receive_device(CHANNEL_FD);
	if (r >= 0) {
		report.result = r = session_open(&fs, r, &report.err);
		channel_send_report(CHANNEL_FD, &report);
	}
	bool unflushed = false;
	worker_close(&fs, r < 0 ? fs.engine && !fs.memory->restarts : worker_serve(&fs, &unflushed));
	config_free(config);
	int status = unflushed ? WORKER_EXIT_UNFLUSHED : r < 0;
	if (engine_left_calls_waiting())
		fs.memory->parting_status = 1 + status;
	return status;
}
