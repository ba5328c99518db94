#include "mounting.h"

#include "base/crash.h"
#include "base/scope.h"
#include "channel.h"
#include "fs/kernel.h"
#include "fs/supervisor.h"
#include "session.h"
#include "splice.h"

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#define RELAY_PATIENCE_MS 5000
#define UNMOUNT_PATIENCE_MS 5000

static char *mounting_options(const struct config *config, bool read_only)
{
	const char *given = config->fuse_options ? config->fuse_options : "";
	bool shared = geteuid() == 0 || strstr(given, "allow_");
	GString *options = g_string_new(NULL);
	g_string_printf(options,
			"-ofsname=tierfs:%d,subtype=tierfs,default_permissions,noatime,max_read=%u%s%s",
			getpid(), SPLICE_BYTES_MAX, shared ? ",allow_other" : "", read_only ? ",ro" : "");
	g_auto(GStrv) each = g_strsplit(given, ",", -1);
	for (char **option = each; *option; option++)
		if (!g_str_has_prefix(*option, "allow_")) /* The worker enforces allow_root. */
			g_string_append_printf(options, ",%s", *option);
	return g_string_free(options, FALSE);
}

static int mounting_save_init(struct mounting *mounting, struct open_table_memory *table, struct error *err)
{
	char request[FUSE_MIN_READ_BUFFER];
	ssize_t bytes = read(mounting->device, request, sizeof(request));
	if (bytes < 0 || (size_t)bytes > sizeof(table->init))
		return error_sys(err, bytes < 0 ? -errno : -EPROTO, "cannot read the kernel's first request");
	memcpy(table->init, request, (size_t)bytes);
	if (CRASH_SWITCH("TIERFS_NO_RESEND"))
		kernel_withdraw(table->init, KERNEL_RESEND);
	mounting->resends = kernel_offers(table->init) & KERNEL_RESEND;
	return 0;
}

/* What the mount point leads to now, or 0. This sends no request. */
static dev_t mounting_filesystem(const struct mounting *mounting)
{
	struct statx root;
	if (statx(AT_FDCWD, mounting->mountpoint, AT_STATX_DONT_SYNC | AT_SYMLINK_NOFOLLOW, 0, &root) < 0)
		return 0;
	return makedev(root.stx_dev_major, root.stx_dev_minor);
}

int mounting_begin(struct mounting *mounting, const struct config *config, bool read_only,
		   struct open_table_memory *table, struct error *err)
{
	static const struct fuse_lowlevel_ops none;
	g_autofree char *options = mounting_options(config, read_only);
	struct fuse_args arguments = FUSE_ARGS_INIT(2, ((char *[]){"tierfs", options, NULL}));
	struct fuse_session *session = fuse_session_new(&arguments, &none, sizeof(none), NULL);
	fuse_opt_free_args(&arguments);
	if (!session || fuse_session_mount(session, mounting->mountpoint) != 0) {
		g_clear_pointer(&session, fuse_session_destroy);
		return error_set(err, -EPERM,
				 "cannot mount at %s; that takes access to /dev/fuse, and either root or "
				 "fusermount3 and a mount point of your own",
				 mounting->mountpoint);
	}
	mounting->session = session;
	mounting->filesystem = mounting_filesystem(mounting);
	table->filesystem = (uint32_t)mounting->filesystem;
	mounting->device = fcntl(fuse_session_fd(session), F_DUPFD_CLOEXEC, 0);
	return mounting_save_init(mounting, table, err);
}

static void mounting_run(const char *const *arguments)
{
	g_spawn_sync(NULL, (char **)arguments, NULL, G_SPAWN_STDOUT_TO_DEV_NULL | G_SPAWN_STDERR_TO_DEV_NULL,
		     NULL, NULL, NULL, NULL, NULL, NULL);
}

/* umount(8) takes every FUSE mount for plain "fuse", unless libmount's own table has a line for it. These two
 * commands change only that table: the first drops the line that an earlier mount may have left. */
void mounting_register(const struct mounting *mounting)
{
	if (geteuid() != 0 || access("/sbin/" UMOUNT_HELPER, X_OK) < 0)
		return;
	g_autofree char *source = g_strdup_printf("tierfs:%d", getpid());
	mounting_run((const char *[]){"/bin/umount", "--fake", "--internal-only", "--no-canonicalize",
				      mounting->mountpoint, NULL});
	mounting_run((const char *[]){"/bin/mount", "--fake", "--internal-only", "--no-canonicalize",
				      "--types=fuse.tierfs", "--options=x-tierfs", source,
				      mounting->mountpoint, NULL});
}

/* The path may lead to another mount by now, and libfuse would unmount that. It leaves the path alone if its
 * descriptor polls as broken, as half of a pipe does. */
static void mounting_disown(struct mounting *mounting)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return;
	dup3(ends[1], fuse_session_fd(mounting->session), O_CLOEXEC);
	close(ends[0]);
	close(ends[1]);
}

static void *mounting_unmount(void *arg)
{
	struct mounting *mounting = arg;
	fuse_session_unmount(mounting->session);
	mounting->unmounted = true;
	return NULL;
}

/* Unmounting also ends the images inside, and waits for their reads. Only a worker, or the end of the
 * connection, answers those, and the supervisor must be free to see to either. */
void mounting_detach(struct mounting *mounting)
{
	if (!mounting->session || mounting->unmounting)
		return;
	if (mounting_filesystem(mounting) != mounting->filesystem)
		mounting_disown(mounting);
	mounting->unmounting = g_thread_new("unmount", mounting_unmount, mounting);
	for (unsigned waited_ms = 0; !mounting->unmounted && waited_ms < UNMOUNT_PATIENCE_MS; waited_ms++)
		g_usleep(1000);
}

/* A notification may be waiting for a request. It keeps the device open, and so the request waiting. */
static void mounting_free_relays(struct mounting *mounting)
{
	g_autofree struct fuse_in_header *request = g_malloc(SESSION_REQUEST_BYTES);
	fcntl(mounting->device, F_SETFL, O_NONBLOCK);
	if (mounting->resends)
		kernel_resend(mounting->device);
	for (unsigned idle_ms = 0; channel_count_relays() && idle_ms < RELAY_PATIENCE_MS;) {
		if (read(mounting->device, request, SESSION_REQUEST_BYTES) > 0) {
			kernel_reply_error(mounting->device, request->unique, -ENOTCONN);
		} else {
			g_usleep(1000);
			idle_ms++;
		}
	}
}

/* Without the control filesystem, callers wait until the worker is gone. */
static void mounting_abort(struct mounting *mounting)
{
	g_autofree char *path =
		g_strdup_printf("/sys/fs/fuse/connections/%u/abort", minor(mounting->filesystem));
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd >= 0)
		dprintf(fd, "1");
}

void mounting_end(struct mounting *mounting, bool abandoned)
{
	mounting_detach(mounting);
	if (mounting->device >= 0 && kernel_is_connected(mounting->device)) {
		if (abandoned)
			mounting_abort(mounting);
		else
			mounting_free_relays(mounting);
	}
	scope_close(&mounting->device);
	mounting->device = -1;
	g_clear_pointer(&mounting->unmounting, g_thread_join);
	g_clear_pointer(&mounting->session, fuse_session_destroy);
}
