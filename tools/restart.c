#include "restart.h"

#include "client.h"
#include "mounts.h"

#include "base/clock.h"
#include "base/units.h"
#include "fs/protocol.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define POLL_MS 20
#define PATIENCE_NS (120 * NS_PER_S)

static int ask_status(const char *path, json_t **ret)
{
	int r = client_ask(path, PROTOCOL_STATUS, ret);
	if (r == -ECONNABORTED) /* A kernel that cannot resend failed it along with the worker. */
		r = client_ask(path, PROTOCOL_STATUS, ret);
	return r < 0 ? client_fail(path, r) : 0;
}

/* A worker that waits for a disk cannot exit, and the whole mount would wait with it. */
static int refuse_if_stalled(const json_t *status)
{
	size_t i;
	const json_t *tier;
	json_array_foreach (json_object_get(status, "tiers"), i, tier) {
		if (client_flag(tier, "stalled"))
			return command_fail("the %s tier has stalled, and a restart would hold up every job "
					    "until it answers; see to %s first",
					    client_text(tier, "name"), client_text(tier, "path"));
	}
	return 0;
}

static int await_new_worker(const char *path, int pidfd, long long old_pid)
{
	for (int64_t began_ns = clock_steady_ns(); clock_steady_ns() - began_ns < PATIENCE_NS;) {
		if (mounts_supervisor_ends(pidfd, POLL_MS))
			return command_fail(
				"%s: the daemon exited instead of restarting; see the mount's log", path);
		g_autoptr(json_t) status = NULL;
		STEP(ask_status(path, &status));
		long long pid = client_number(status, "pid");
		if (pid != old_pid && client_flag(status, "old_program"))
			return command_fail("%s: the new program failed to start, so the old one carries on; "
					    "see the mount's log",
					    path);
		if (pid != old_pid) {
			command_say("restarted: worker %lld replaces %lld", pid, old_pid);
			return 0;
		}
	}
	return command_fail("%s: the old worker still runs after %s; see the mount's log", path,
			    units_duration(PATIENCE_NS).text);
}

static int restart_run(char **arguments)
{
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_restart, arguments, NULL, &paths));
	g_autofree char *path = client_resolve(paths[0]);
	g_autoptr(json_t) status = NULL;
	STEP(ask_status(path, &status));
	STEP(refuse_if_stalled(status));

	struct stat st;
	if (lstat(path, &st) < 0)
		return client_fail(path, -errno);
	struct mount_entry mount;
	AUTO_CLOSE int pidfd =
		mounts_find_device("self", st.st_dev, &mount) ? mounts_open_supervisor(&mount, true) : -ESRCH;
	if (pidfd < 0)
		return command_fail(
			"%s: only root and the mount's owner may restart it, and only where it was mounted",
			path);
	if (syscall(SYS_pidfd_send_signal, pidfd, SIGUSR1, NULL, 0) < 0)
		return client_fail(path, -errno);
	return await_new_worker(path, pidfd, client_number(status, "pid"));
}

const struct command command_restart = {
	.name = "restart",
	.operands = "PATH",
	.summary = "Replace the worker process without unmounting",
	.run = restart_run,
};
