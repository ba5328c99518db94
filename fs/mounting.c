#include "fs/mounting.h"

#include "base/scope.h"
#include "fs/kernel.h"

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>

#define READAHEAD_KB "1024"

static char *mounting_options(const struct config *config, bool read_only)
{
	const char *given = config->fuse_options ? config->fuse_options : "";
	bool shared = geteuid() == 0 || strstr(given, "allow_");
	GString *options = g_string_new(NULL);
	g_string_printf(options, "-ofsname=tierfs:%d,subtype=tierfs,default_permissions,noatime%s%s",
			getpid(), shared ? ",allow_other" : "", read_only ? ",ro" : "");
	g_auto(GStrv) each = g_strsplit(given, ",", -1);
	for (char **option = each; *option; option++)
		if (!g_str_has_prefix(*option, "allow_")) /* The worker enforces allow_root. */
			g_string_append_printf(options, ",%s", *option);
	return g_string_free(options, FALSE);
}

static int mounting_save_init(struct mounting *mounting, struct table_memory *table, struct error *err)
{
	char request[FUSE_MIN_READ_BUFFER];
	ssize_t bytes = read(mounting->device, request, sizeof(request));
	if (bytes < 0 || (size_t)bytes > sizeof(table->init))
		return error_sys(err, bytes < 0 ? -errno : -EPROTO, "cannot read the kernel's first request");
	memcpy(table->init, request, (size_t)bytes);
	return 0;
}

int mounting_begin(struct mounting *mounting, const struct config *config, bool read_only,
		   struct table_memory *table, struct error *err)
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
	mounting->device = fcntl(fuse_session_fd(session), F_DUPFD_CLOEXEC, 0);
	return mounting_save_init(mounting, table, err);
}

int mounting_await_answer(struct mounting *mounting, struct error *err)
{
	struct stat root;
	if (stat(mounting->mountpoint, &root) < 0)
		return error_sys(err, -errno, "the mount at %s does not answer", mounting->mountpoint);
	/* INIT can only lower readahead, and only root can raise it. */
	g_autofree char *path =
		g_strdup_printf("/sys/class/bdi/%u:%u/read_ahead_kb", major(root.st_dev), minor(root.st_dev));
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd >= 0)
		dprintf(fd, READAHEAD_KB);
	return 0;
}

void mounting_detach(struct mounting *mounting)
{
	if (!mounting->session)
		return;
	fuse_session_unmount(mounting->session);
	g_clear_pointer(&mounting->session, fuse_session_destroy);
}

void mounting_end(struct mounting *mounting)
{
	/* Closing the device is not enough while a notification is blocked in it. */
	if (mounting->session && kernel_is_connected(mounting->device))
		umount2(mounting->mountpoint, MNT_FORCE | MNT_DETACH | UMOUNT_NOFOLLOW);
	mounting_detach(mounting);
	scope_close(&mounting->device);
	mounting->device = -1;
}
