#include "watch.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/pool.h"
#include "fs/kernel.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#define TICK_MS 100
/* While a worker runs, only a hang needs a timer, and waking is most of what an idle mount costs. */
#define QUIET_TICK_MS_MAX 1000
#define QUIET_TICKS_PER_HANG 12
/* Multiples of stall_timeout, and then of that. A start may have a power loss to recover from. */
#define HUNG_STALLS 6
#define STARTING_HANGS 10

int watch_open(struct watch *watch, const struct config *config, struct error *err)
{
	sigset_t signals;
	sigemptyset(&signals);
	for (const int *signal = (const int[]){SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGCHLD, 0};
	     *signal; signal++)
		sigaddset(&signals, *signal);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	watch->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	if (watch->signals < 0)
		return error_sys(err, -errno, "cannot watch for signals");
	watch->hung_ns = MIN(config->stall_ns, INT64_MAX / HUNG_STALLS / STARTING_HANGS) * HUNG_STALLS;
	watch->log = pool_new("log", 1);
	return 0;
}

void watch_close(struct watch *watch)
{
	pool_free(watch->log);
	close(watch->signals);
}

static void watch_write_log(void *text)
{
	log_error("%s", (char *)text);
	g_free(text);
}

void watch_log(struct watch *watch, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	pool_submit(watch->log, URGENCY_DEMAND, watch_write_log, g_strdup_vprintf(format, args));
	va_end(args);
}

bool watch_is_ending(const struct watch *watch)
{
	return watch->table->ending || !kernel_is_connected(watch->mounting->device);
}

static void watch_obey(struct watch *watch, bool starting)
{
	struct signalfd_siginfo info;
	while (read(watch->signals, &info, sizeof(info)) == sizeof(info)) {
		int signal = (int)info.ssi_signo;
		if (signal == SIGTERM || signal == SIGINT || signal == SIGQUIT) {
			watch->quits |= signal == SIGQUIT;
			watch->table->ending = true;
			/* First, or the worker might begin to write back as the connection ends. */
			if (watch->worker && signal == SIGQUIT && !starting)
				kill(watch->worker, SIGQUIT);
			mounting_detach(watch->mounting);
		}
		if (watch->worker && signal != SIGCHLD && !starting)
			kill(watch->worker, signal == SIGHUP ? SIGHUP : SIGTERM);
	}
}

/* Returns the time that passed, or -1 if `channel` is readable. Ticks are counted rather than timed, so that
 * being frozen along with the worker proves nothing. */
static int64_t watch_tick(struct watch *watch, int channel, int tick_ms)
{
	struct pollfd events[] = {{watch->signals, POLLIN}, {channel, POLLIN}};
	int count = poll(events, G_N_ELEMENTS(events), tick_ms);
	watch_obey(watch, channel >= 0);
	return events[1].revents ? -1 : count ? 0 : tick_ms * NS_PER_MS;
}

/* A worker with a call to a dead server may linger, and is reaped along with a later one. */
static bool watch_reap(struct watch *watch)
{
	int status;
	for (pid_t child; watch->worker && (child = waitpid(-1, &status, WNOHANG)) != 0;) {
		if (child == watch->worker)
			watch->status = status;
		if (child == watch->worker || child < 0)
			watch->worker = 0;
	}
	int parting_status = atomic_exchange(&watch->table->parting_status, 0);
	if (watch->worker && parting_status) {
		watch->status = W_EXITCODE(parting_status - 1, 0);
		watch->worker = 0;
	}
	return !watch->worker;
}

/* A thread that waits for a disk may outlive SIGKILL. It keeps the index locked, so no successor can start.
 */
static void watch_kill(struct watch *watch)
{
	kill(watch->worker, SIGKILL);
	bool told = false;
	for (int64_t waited_ns = 0; !watch_reap(watch); waited_ns += watch_tick(watch, -1, TICK_MS)) {
		if (waited_ns < watch->hung_ns / HUNG_STALLS)
			continue;
		if (!told)
			watch_log(watch, "worker %d cannot die until a stalled disk answers it",
				  watch->worker);
		told = true;
		if (watch_is_ending(watch))
			return;
	}
}

static void watch_kill_hung(struct watch *watch, int64_t silent_ns)
{
	watch_log(watch, "worker %d has been hung for %s, and is being killed", watch->worker,
		  units_duration(silent_ns).text);
	watch->hung = true;
	watch_kill(watch);
}

bool watch_start(struct watch *watch, int channel)
{
	int64_t silent_ns = 0;
	while (silent_ns < watch->hung_ns * STARTING_HANGS) {
		int64_t passed_ns = watch_tick(watch, channel, TICK_MS);
		if (passed_ns < 0)
			return true;
		if (watch_is_ending(watch)) {
			watch_kill(watch);
			return false;
		}
		silent_ns += passed_ns;
	}
	watch_kill_hung(watch, silent_ns);
	return false;
}

void watch_exit(struct watch *watch)
{
	unsigned heartbeat = watch->table->heartbeat;
	int tick_ms =
		(int)CLAMP(watch->hung_ns / QUIET_TICKS_PER_HANG / NS_PER_MS, TICK_MS, QUIET_TICK_MS_MAX);
	for (int64_t silent_ns = 0; !watch_reap(watch); silent_ns += watch_tick(watch, -1, tick_ms)) {
		if (heartbeat != watch->table->heartbeat) {
			heartbeat = watch->table->heartbeat;
			silent_ns = 0;
		}
		if (silent_ns >= watch->hung_ns) {
			watch_kill_hung(watch, silent_ns);
			return;
		}
	}
}

void watch_pause(struct watch *watch, int64_t pause_ns)
{
	while (pause_ns > 0 && !watch_is_ending(watch))
		pause_ns -= watch_tick(watch, -1, TICK_MS);
}
