#include "mounts.h"

#include "base/scope.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#define TIERFS_MARK " - fuse.tierfs tierfs:"
#define CONNECTION_MARK "fuse_connection:"

static char **mountinfo_lines(const char *process)
{
	g_autofree char *path = g_strdup_printf("/proc/%s/mountinfo", process);
	g_autofree char *text = NULL;
	return g_strsplit(g_file_get_contents(path, &text, NULL, NULL) ? text : "", "\n", -1);
}

/* A line is "ID PARENT MAJOR:MINOR ROOT PATH ... - TYPE SOURCE ...". Other filesystems get supervisor 0. */
static bool mountinfo_parse(const char *line, struct mount_entry *ret)
{
	g_auto(GStrv) fields = g_strsplit(line, " ", 6);
	if (g_strv_length(fields) < 6 || !strchr(fields[2], ':'))
		return false;
	ret->device = makedev(strtoul(fields[2], NULL, 10), strtoul(strchr(fields[2], ':') + 1, NULL, 10));
	g_autofree char *path = g_strcompress(fields[4]);
	g_strlcpy(ret->path, path, sizeof(ret->path));
	const char *mark = strstr(fields[5], TIERFS_MARK);
	ret->supervisor = mark ? (pid_t)strtol(mark + strlen(TIERFS_MARK), NULL, 10) : 0;
	return true;
}

bool mounts_find_path(const char *path, struct mount_entry *ret)
{
	g_auto(GStrv) lines = mountinfo_lines("self");
	for (guint i = g_strv_length(lines); i--;)
		if (mountinfo_parse(lines[i], ret) && g_str_equal(ret->path, path))
			return ret->supervisor > 0;
	return false;
}

bool mounts_find_device(const char *process, dev_t device, struct mount_entry *ret)
{
	g_auto(GStrv) lines = mountinfo_lines(process);
	for (char **line = lines; *line; line++)
		if (strstr(*line, TIERFS_MARK) && mountinfo_parse(*line, ret) && ret->device == device)
			return ret->supervisor > 0;
	return false;
}

static bool is_connection(const struct mount_entry *mount, const char *fd_name, bool alive)
{
	g_autofree char *link = g_strdup_printf("/proc/%d/fd/%s", mount->supervisor, fd_name);
	g_autofree char *target = g_file_read_link(link, NULL);
	g_autofree char *info_path = g_strdup_printf("/proc/%d/fdinfo/%s", mount->supervisor, fd_name);
	g_autofree char *info = NULL;
	if (g_strcmp0(target, "/dev/fuse") != 0 || !g_file_get_contents(info_path, &info, NULL, NULL))
		return false;
	const char *mark = strstr(info, CONNECTION_MARK);
	return mark ? strtoul(mark + strlen(CONNECTION_MARK), NULL, 10) == minor(mount->device) : alive;
}

int mounts_open_supervisor(const struct mount_entry *mount, bool alive)
{
	/* First the pidfd, then the check: if the pid is reused in between, the pidfd is of one that ended.
	 */
	AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, mount->supervisor, 0);
	if (pidfd < 0)
		return -ESRCH;
	g_autofree char *path = g_strdup_printf("/proc/%d/fd", mount->supervisor);
	g_autoptr(GDir) fds = g_dir_open(path, 0, NULL);
	for (const char *name; fds && (name = g_dir_read_name(fds));)
		if (is_connection(mount, name, alive))
			return scope_take_fd(&pidfd);
	return -ESRCH;
}

bool mounts_supervisor_ends(int pidfd, int wait_ms)
{
	struct pollfd ended = {.fd = pidfd, .events = POLLIN};
	return poll(&ended, 1, wait_ms) > 0;
}
