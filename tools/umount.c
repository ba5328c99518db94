#include "umount.h"

#include "client.h"
#include "flush.h"
#include "mounts.h"

#include "base/units.h"
#include "fs/protocol.h"
#include "policy.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>

#define PATIENCE_ROUNDS 5

/* realpath() would ask the mount, which may be dead. */
static int mount_find(const char *given, struct mount_entry *ret)
{
	AUTO_CLOSE int fd = open(given, O_PATH | O_CLOEXEC);
	if (fd < 0)
		return client_fail(given, -errno);
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
	g_autofree char *path = g_file_read_link(link, NULL);
	if (!path || !mounts_find_path(path, ret))
		return command_fail("%s is not a tierfs mount point; 'findmnt -t fuse.tierfs' lists them",
				    given);
	return 0;
}

static int fail_as_busy(const char *path)
{
	return command_fail("%s is busy: a process has a file or its working directory there; 'fuser -vm' on "
			    "it lists them",
			    path);
}

static int unmount_by_helper(const char *path, bool detach)
{
	const char *arguments[] = {"fusermount3", detach ? "-uz" : "-u", "--", path, NULL};
	g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "LC_ALL", "C", TRUE);
	g_autofree char *complaint = NULL;
	g_autoptr(GError) error = NULL;
	int wait_status;
	if (!g_spawn_sync(NULL, (char **)arguments, environment, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL,
			  &complaint, &wait_status, &error))
		return command_fail("cannot unmount %s: %s; install fuse3, or run this as root", path,
				    error->message);
	if (wait_status == 0)
		return 0;
	if (strstr(complaint, strerror(EBUSY)))
		return fail_as_busy(path);
	return command_fail("cannot unmount %s (%s); only root and the mount's owner may", path,
			    g_strchomp(complaint));
}

static int unmount(const char *path, bool detach)
{
	if (umount2(path, UMOUNT_NOFOLLOW | (detach ? MNT_DETACH : 0)) == 0)
		return 0;
	if (errno == EPERM)
		return unmount_by_helper(path, detach);
	return errno == EBUSY ? fail_as_busy(path)
			      : command_fail("cannot unmount %s: %s", path, g_strerror(errno));
}

/* Says so if `process` still sees the filesystem somewhere. */
static bool is_kept_alive(const struct mount_entry *mount, const char *process)
{
	struct mount_entry other;
	if (!mounts_find_device(process, mount->device, &other) || other.supervisor != mount->supervisor)
		return false;
	g_autofree char *viewer = g_str_equal(process, "self")
					  ? g_strdup("")
					  : g_strdup_printf(" (as process %s sees it)", process);
	command_say("unmounted %s, but the daemon runs on until the bind mount at %s%s is gone too",
		    mount->path, other.path, viewer);
	return true;
}

static bool is_kept_alive_elsewhere(const struct mount_entry *mount)
{
	g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
	for (const char *name; processes && (name = g_dir_read_name(processes));)
		if (g_ascii_isdigit(*name) && is_kept_alive(mount, name))
			return true;
	return false;
}

static void await_supervisor(const struct mount_entry *mount, int pidfd)
{
	for (unsigned round = 1; !mounts_supervisor_ends(pidfd, 1000); round++) {
		if (is_kept_alive_elsewhere(mount))
			return;
		if (round == PATIENCE_ROUNDS)
			command_say("waiting for the daemon (pid %d) to exit", mount->supervisor);
	}
}

static void warn_of_unflushed(const json_t *status)
{
	long long files = client_number(status, "unflushed_files");
	long long changes = client_number(status, "queued_changes");
	if (files)
		command_say("warning: %lld unflushed file%s (%s) must wait on flash for the next mount",
			    files, command_plural(files),
			    units_size(client_number(status, "unflushed_bytes")).text);
	else if (changes)
		command_say("warning: %lld unflushed change%s must wait for the next mount", changes,
			    command_plural(changes));
}

static int umount_run(char **arguments)
{
	gboolean flush = FALSE;
	const GOptionEntry options[] = {
		{"flush", 0, 0, G_OPTION_ARG_NONE, &flush, "First wait until the cold tier has everything",
		 NULL},
		{0},
	};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_umount, arguments, options, &paths));
	struct mount_entry mount = {0};
	STEP(mount_find(paths[0], &mount));
	if (flush)
		STEP(flush_paths((char *[]){mount.path, NULL}));

	g_autoptr(json_t) status = NULL;
	int r = client_ask(mount.path, PROTOCOL_STATUS, &status);
	bool dead = r == -ENOTCONN || r == -ECONNABORTED;
	AUTO_CLOSE int pidfd = mounts_open_supervisor(&mount, !dead);
	/* Files that are open on a dead mount are no reason to keep it. */
	STEP(unmount(mount.path, dead));
	if (!dead && is_kept_alive(&mount, "self"))
		return 0;
	warn_of_unflushed(status);
	if (pidfd >= 0)
		await_supervisor(&mount, pidfd);
	else if (!dead)
		command_say("unmounted %s, but its daemon cannot be seen from here and may still be running",
			    mount.path);
	return 0;
}

const struct command command_umount = {
	.name = "umount",
	.operands = "MOUNTPOINT",
	.summary = "Unmount, and wait until the daemon has exited",
	.details = "Unflushed data stays on flash, and the next mount writes it back.",
	.run = umount_run,
};
