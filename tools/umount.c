#include "umount.h"

#include "client.h"
#include "flush.h"
#include "mounts.h"

#include "base/clock.h"
#include "base/units.h"
#include "fs/image.h"
#include "fs/protocol.h"
#include "fs/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>

#define PATIENCE_ROUNDS 5
/* The daemon holds an image for a moment after mounting it, and a loop device for a moment after the unmount,
 * or longer if udev is looking at it. */
#define IMAGE_RELEASE_NS (2 * NS_PER_S)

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

static int unmount(const char *path, int flags)
{
	if (umount2(path, UMOUNT_NOFOLLOW | flags) == 0)
		return 0;
	if (errno == EPERM)
		return unmount_by_helper(path, flags & MNT_DETACH);
	return errno == EBUSY ? fail_as_busy(path)
			      : command_fail("cannot unmount %s: %s", path, g_strerror(errno));
}

/* Returns the path of one that is busy, or NULL. */
static char *unmount_images(const struct mount_entry *mount)
{
	g_autoptr(GArray) images = image_list(mount->path, mount->supervisor);
	for (guint i = 0; images && i < images->len; i++) {
		const char *path = g_array_index(images, struct image_mount, i).path;
		if (image_unmount(path, 0) == -EBUSY)
			return g_strdup(path);
	}
	return NULL;
}

/* The images of packed versions come first, as each keeps the mount busy. If it stays, the daemon mounts them
 * again. */
static int unmount_with_images(const struct mount_entry *mount)
{
	for (int64_t until_ns = clock_steady_ns() + IMAGE_RELEASE_NS;; g_usleep(10000)) {
		g_autofree char *busy = unmount_images(mount);
		if (!busy && umount2(mount->path, UMOUNT_NOFOLLOW) == 0)
			return 0;
		if ((!busy && errno != EBUSY) || clock_steady_ns() > until_ns)
			return busy ? fail_as_busy(busy) : unmount(mount->path, 0);
	}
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

static void warn_of_unflushed(const json_t *status, const char *until)
{
	long long files = client_number(status, "unflushed_files");
	long long changes = client_number(status, "queued_changes");
	if (files)
		command_say("warning: %lld unflushed file%s (%s) must wait on flash %s", files,
			    command_plural(files), units_size(client_number(status, "unflushed_bytes")).text,
			    until);
	else if (changes)
		command_say("warning: %lld unflushed change%s must wait %s", changes, command_plural(changes),
			    until);
}

/* Returns the worker's next message, or NULL if it has gone. */
static json_t *receive(int orders)
{
	static char message[PROTOCOL_MESSAGE_BYTES];
	ssize_t length = TEMP_FAILURE_RETRY(recv(orders, message, sizeof(message), 0));
	return length > 0 ? json_loadb(message, length, 0, NULL) : NULL;
}

/* Returns a connection on which the worker will report its last write-back, or -1. */
static int announce_stop(const char *path, bool flush)
{
	const char *order = flush ? "{\"order\":\"stop\"}" : "{\"order\":\"stop\",\"flush\":false}";
	AUTO_CLOSE int orders = client_try_connect(path);
	if (orders < 0 || send(orders, order, strlen(order), MSG_NOSIGNAL) < 0)
		return -1;
	g_autoptr(json_t) reply = receive(orders);
	return json_object_get(reply, "progress") ? scope_take_fd(&orders) : -1;
}

/* Returns the exit status, or -EBUSY if the mount lives on elsewhere. */
static int follow_stop(const struct mount_entry *mount, int orders)
{
	AUTO(progress_bar_clear) struct progress_bar progress = progress_bar_begin();
	bool told = false;
	for (bool begun = false;; begun = true) {
		while (!begun && poll(&(struct pollfd){orders, POLLIN}, 1, 1000) == 0)
			if (is_kept_alive_elsewhere(mount))
				return -EBUSY;
		g_autoptr(json_t) reply = receive(orders);
		const json_t *report = json_object_get(reply, "progress");
		if (report && !told && clock_steady_ns() - progress.began_ns > PATIENCE_ROUNDS * NS_PER_S) {
			progress_bar_clear(&progress);
			command_say(
				"unmounted %s, and writing back; the daemon goes on if this is interrupted",
				mount->path);
			told = true;
		}
		if (report) {
			progress_bar_update(&progress, report);
			continue;
		}
		progress_bar_clear(&progress);
		if (json_object_get(reply, "done")) {
			progress_bar_add_done(&progress, json_object_get(reply, "done"));
			return 0;
		}
		fprintf(stderr, "tierfs: %s\n", /* It comes escaped. */
			reply ? client_text(reply, "error")
			      : "the daemon died before it had written back; mount again to finish that");
		return EXIT_UNFLUSHED;
	}
}

static int unmount_and_wait(const struct mount_entry *mount, bool flush)
{
	g_autoptr(json_t) status = NULL;
	int r = client_ask(mount->path, PROTOCOL_STATUS, &status);
	bool dead = r == -ENOTCONN || r == -ECONNABORTED;
	AUTO_CLOSE int pidfd = mounts_open_supervisor(mount, !dead);
	AUTO_CLOSE int orders = dead ? -1 : announce_stop(mount->path, flush);
	/* Files that are open on a dead mount are no reason to keep it. */
	STEP(dead ? unmount(mount->path, MNT_DETACH) : unmount_with_images(mount));
	int result = !dead && is_kept_alive(mount, "self") ? -EBUSY
		     : orders >= 0                         ? follow_stop(mount, orders)
							   : 0;
	if (result == -EBUSY) {
		warn_of_unflushed(status, "until the daemon has written back");
		return 0;
	}
	if (orders < 0 || !flush)
		warn_of_unflushed(status,
				  flush ? "unless the daemon's log says otherwise" : "for the next mount");
	if (pidfd >= 0)
		await_supervisor(mount, pidfd);
	else if (!dead)
		command_say("unmounted %s, but its daemon cannot be seen from here and may still be running",
			    mount->path);
	return result;
}

static int umount_run(char **arguments)
{
	gboolean flush = FALSE, no_flush = FALSE;
	const GOptionEntry options[] = {
		{"flush", 0, 0, G_OPTION_ARG_NONE, &flush,
		 "Stay mounted unless the cold tier takes everything", NULL},
		{"no-flush", 0, 0, G_OPTION_ARG_NONE, &no_flush, "Leave unflushed data for the next mount",
		 NULL},
		{0},
	};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_umount, arguments, options, &paths));
	if (flush && no_flush)
		return command_misused(&command_umount, "give --flush or --no-flush, not both");
	struct mount_entry mount = {0};
	STEP(mount_find(paths[0], &mount));
	if (flush)
		STEP(flush_paths((char *[]){mount.path, NULL}));
	return unmount_and_wait(&mount, !no_flush);
}

const struct command command_umount = {
	.name = "umount",
	.operands = "MOUNTPOINT",
	.summary = "Unmount, write back, and wait until the daemon has exited",
	.details = "Write-back goes on for as long as it makes progress. If anything is left, the exit\n"
		   "status is 3: the data stays on flash, and the next mount writes it back.",
	.run = umount_run,
};

static const struct command helper = {
	.name = UMOUNT_HELPER,
	.operands = "MOUNTPOINT",
	.summary = "What 'umount' runs, so that it waits for write-back as 'tierfs umount' does",
	.own_program = true,
};

static int enter_namespace(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || setns(fd, CLONE_NEWNS) < 0)
		return command_fail("cannot enter the mount namespace %s: %s", path, g_strerror(errno));
	return 0;
}

int umount_helper_main(char **arguments)
{
	gboolean lazy = FALSE, force = FALSE, ignored = FALSE;
	g_autofree char *type = NULL;
	g_autofree char *namespace = NULL;
	const GOptionEntry options[] = {
		{"lazy", 'l', 0, G_OPTION_ARG_NONE, &lazy, "Detach it even if it is busy, and do not wait",
		 NULL},
		{"force", 'f', 0, G_OPTION_ARG_NONE, &force, "Cut the connection, and do not wait", NULL},
		{"namespace", 'N', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_FILENAME, &namespace},
		{"types", 't', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_FILENAME, &type},
		{"no-mtab", 'n', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &ignored},
		{"read-only", 'r', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &ignored},
		{"verbose", 'v', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &ignored},
		{0},
	};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&helper, arguments, options, &paths));
	if (namespace)
		STEP(enter_namespace(namespace));
	if (lazy || force) /* The mount may hang, so nothing is asked of it. */
		return unmount(paths[0], (lazy ? MNT_DETACH : 0) | (force ? MNT_FORCE : 0));
	struct mount_entry mount = {0};
	STEP(mount_find(paths[0], &mount));
	return unmount_and_wait(&mount, true);
}
