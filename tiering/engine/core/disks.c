#include "disks.h"

#include "base/scope.h"
#include "marker.h"

#include <mntent.h>
#include <sys/stat.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, endmntent)

/* The longest mount point in a table that `path` is under, or NULL. */
static char *disks_find(const char *table_path, const char *path)
{
	char *found = NULL;
	g_autofree char *below = g_strconcat(path, "/", NULL);
	g_autoptr(FILE) table = setmntent(table_path, "re");
	for (const struct mntent *entry; table && (entry = getmntent(table));) {
		if (entry->mnt_dir[0] != '/' || hasmntopt(entry, MNTOPT_NOAUTO))
			continue;
		g_autofree char *point = g_canonicalize_filename(entry->mnt_dir, NULL);
		g_autofree char *prefix = g_strconcat(point, "/", NULL);
		if (g_str_has_prefix(below, prefix) && (!found || strlen(point) > strlen(found))) {
			g_free(found);
			found = g_steal_pointer(&point);
		}
	}
	return found;
}

static bool disks_is_mounted(const char *point)
{
	g_autofree char *mounted = disks_find("/proc/self/mounts", point);
	return g_strcmp0(mounted, point) == 0;
}

int disks_check_mounted(const char *role, const char *path, struct error *err)
{
	g_autofree char *listed = disks_find(_PATH_MNTTAB, path);
	if (!listed)
		return 0;
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL); /* This also sets off an automount. */
	if (directory && g_dir_read_name(directory))
		return 0;
	g_autofree char *real = realpath(listed, NULL);
	if (real && disks_is_mounted(real))
		return 0;
	return error_set(err, -ENODEV,
			 "the %s %s is on %s, which is in " _PATH_MNTTAB
			 " but is not mounted; mount that first",
			 role, path, listed);
}

char *disks_mount_point(const char *path)
{
	g_autofree char *point = marker_resolve_path(path);
	struct stat here, above;
	for (;;) {
		g_autofree char *parent = g_path_get_dirname(point);
		if (g_str_equal(parent, point))
			return NULL;
		if (stat(point, &here) == 0 && stat(parent, &above) == 0 && here.st_dev != above.st_dev &&
		    disks_is_mounted(point)) /* A btrfs subvolume has a device of its own too. */
			return g_steal_pointer(&point);
		g_free(point);
		point = g_steal_pointer(&parent);
	}
}

bool disks_error_is_sickness(int code)
{
	return code == -EIO || code == -EROFS || code == -EUCLEAN || code == -EBADMSG || code == -ENODEV ||
	       code == -ENXIO || code == -ENOTCONN || code == -ESHUTDOWN;
}
