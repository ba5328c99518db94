#include "fs/image.h"

#include "base/scope.h"
#include "engine/packs.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <linux/mount.h>
#include <linux/openat2.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#define BLOCK_BYTES 4096
/* Another process may take a free loop device first. */
#define LOOP_TRIES 64
/* <sys/mount.h> clashes with <linux/mount.h> in some releases of glibc. */
#define UNMOUNT_DETACH 2
#define UNMOUNT_NOFOLLOW 8

/* Which image of this mount the device stands for. */
static bool image_find_slot(const char *mountpoint, const char *device, uint64_t *ret)
{
	g_autofree char *name = g_path_get_basename(device);
	g_autofree char *path = g_strdup_printf("/sys/block/%s/loop/backing_file", name);
	g_autofree char *prefix = g_build_filename(mountpoint, PACK_IMAGE_PREFIX, NULL);
	g_autofree char *file = NULL;
	if (!g_file_get_contents(path, &file, NULL, NULL) || !g_str_has_prefix(file, prefix))
		return false;
	*ret = g_ascii_strtoull(file + strlen(prefix), NULL, 10);
	return true;
}

GArray *image_list(const char *mountpoint, pid_t supervisor)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	if (!table)
		return NULL;
	g_autofree char *source = g_strdup_printf("tierfs:%d", supervisor);
	g_autofree char *inside = g_strconcat(mountpoint, "/", NULL);
	GArray *found = NULL;
	char line[8 * PATH_MAX];
	struct image_mount mount;
	for (struct mntent entry; getmntent_r(table, &entry, line, sizeof(line));) {
		if (g_str_equal(entry.mnt_dir, mountpoint)) {
			g_clear_pointer(&found, g_array_unref);
			if (g_str_equal(entry.mnt_fsname, source))
				found = g_array_new(FALSE, FALSE, sizeof(mount));
		} else if (found && g_str_equal(entry.mnt_type, "erofs") &&
			   g_str_has_prefix(entry.mnt_dir, inside) &&
			   image_find_slot(mountpoint, entry.mnt_fsname, &mount.slot)) {
			g_strlcpy(mount.path, entry.mnt_dir, sizeof(mount.path));
			g_array_append_val(found, mount);
		}
	}
	endmntent(table);
	return found;
}

/* Users own parts of the path, and a symlink there must not lead root anywhere else. */
static int image_open_directory(int from, const char *path, uint64_t resolve)
{
	struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
			       .resolve = resolve | RESOLVE_NO_SYMLINKS};
	int fd = (int)syscall(__NR_openat2, from, path, &how, sizeof(how));
	return fd < 0 ? -errno : fd;
}

int image_unmount(const char *path, int flags)
{
	g_autofree char *parent_path = g_path_get_dirname(path);
	AUTO_CLOSE int parent = image_open_directory(AT_FDCWD, parent_path, 0);
	TRY(parent);
	g_autofree char *target = g_strdup_printf("/proc/self/fd/%d%s", parent, strrchr(path, '/'));
	return syscall(SYS_umount2, target, flags | UNMOUNT_NOFOLLOW) < 0 ? -errno : 0;
}

/* Returns the loop device's descriptor. The device ends once that is closed and nothing has it mounted. */
static int image_attach(int image, char **ret_device, struct error *err)
{
	AUTO_CLOSE int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
	if (control < 0)
		return error_sys(err, -errno, "cannot open /dev/loop-control");
	/* Direct, or each byte would be cached once more, under the image. */
	const struct loop_config config = {
		.fd = (uint32_t)image,
		.block_size = BLOCK_BYTES,
		.info.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO,
	};
	for (unsigned tries = 1;; tries++) {
		int number = ioctl(control, LOOP_CTL_GET_FREE);
		if (number < 0)
			return error_sys(err, -errno, "cannot get a loop device");
		g_autofree char *device = g_strdup_printf("/dev/loop%d", number);
		AUTO_CLOSE int loop = open(device, O_RDONLY | O_CLOEXEC);
		/* udev leaves a locked device alone, and a mounted one cannot be claimed. Otherwise it could
		 * take a file in the image for the label of an array, and have the kernel assemble that. */
		if (loop >= 0 && flock(loop, LOCK_EX) == 0 && ioctl(loop, LOOP_CONFIGURE, &config) == 0) {
			*ret_device = g_steal_pointer(&device);
			return scope_take_fd(&loop);
		}
		if ((errno != EBUSY && errno != ENXIO) || tries == LOOP_TRIES)
			return error_sys(err, -errno, "cannot set up %s", device);
	}
}

/* Returns the descriptor of a mount that nobody can see yet. */
static int image_make_mount(const char *device, bool may_execute, struct error *err)
{
	AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "erofs", FSOPEN_CLOEXEC);
	if (context < 0)
		return errno == ENODEV ? error_set(err, -ENODEV, "this kernel has no EROFS")
				       : error_sys(err, -errno, "the daemon may not mount EROFS");
	unsigned attributes = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOATIME |
			      (may_execute ? 0 : MOUNT_ATTR_NOEXEC);
	int mount = -1;
	if (syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "source", device, 0) < 0 ||
	    syscall(SYS_fsconfig, context, FSCONFIG_SET_FLAG, "ro", NULL, 0) < 0 ||
	    syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0 ||
	    (mount = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, attributes)) < 0)
		return error_sys(err, -errno, "the kernel refuses the image (see dmesg)");
	return mount;
}

static bool image_enforces_acls(int mount)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", mount);
	return getxattr(path, "system.posix_acl_access", NULL, 0) >= 0 || errno == ENODATA;
}

/* Anyone who may write to the root, or to the cold tier, can give a real file that name. */
static int image_open(int root, const char *name, uint64_t ino, struct error *err)
{
	struct stat file;
	AUTO_CLOSE int found = openat(root, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (found < 0 || fstat(found, &file) < 0)
		return error_sys(err, -errno, "cannot open its image");
	if (file.st_ino != ino)
		return error_set(err, -EEXIST,
				 "a file named %s in the mount's root hides its image; remove that", name);
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", found);
	int image = open(link, O_RDONLY | O_DIRECT | O_CLOEXEC);
	return image < 0 ? error_sys(err, -errno, "cannot open its image") : image;
}

static int image_mount(const char *mountpoint, const char *name, uint64_t image_ino, const char *path,
		       uint64_t ino, bool has_acls, struct error *err)
{
	AUTO_CLOSE int root = image_open_directory(AT_FDCWD, mountpoint, 0);
	AUTO_CLOSE int target =
		root < 0 ? root : image_open_directory(root, path, RESOLVE_BENEATH | RESOLVE_NO_XDEV);
	if (target == -EXDEV)
		return error_set(err, target, "something else is mounted on its path");
	struct stat directory;
	struct statvfs filesystem;
	if (target < 0 || fstat(target, &directory) < 0 || fstatvfs(root, &filesystem) < 0)
		return error_sys(err, target < 0 ? target : -errno, "cannot open its directory");
	if (directory.st_ino != ino)
		return error_set(err, -ESTALE, "its path leads to another directory");

	AUTO_CLOSE int image = image_open(root, name, image_ino, err);
	TRY(image);
	g_autofree char *device = NULL;
	AUTO_CLOSE int loop = image_attach(image, &device, err);
	TRY(loop);
	uint64_t slot;
	if (!image_find_slot(mountpoint, device, &slot))
		return error_set(err, -ENOENT, "/sys does not show %s, so it could not be found again",
				 device);
	AUTO_CLOSE int mount = image_make_mount(device, !(filesystem.f_flag & ST_NOEXEC), err);
	TRY(mount);
	if (has_acls && !image_enforces_acls(mount)) /* I10 */
		return error_set(err, -EOPNOTSUPP,
				 "it has ACLs, and this kernel's EROFS does not enforce them");
	if (syscall(SYS_move_mount, mount, "", target, "",
		    MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
		return error_sys(err, -errno, "cannot mount its image");
	return 0;
}

int image_main(char **arguments)
{
	struct error err = {"this is run by a mount's daemon, not by hand"};
	unsigned count = g_strv_length(arguments);
	int r = -EINVAL;
	if (count == 7 && g_str_equal(arguments[0], "mount"))
		r = image_mount(arguments[1], arguments[2], g_ascii_strtoull(arguments[3], NULL, 10),
				arguments[4], g_ascii_strtoull(arguments[5], NULL, 10),
				g_str_equal(arguments[6], "acls"), &err);
	else if (count == 2 && g_str_equal(arguments[0], "detach") &&
		 (r = image_unmount(arguments[1], UNMOUNT_DETACH)) < 0)
		error_sys(&err, r, "cannot unmount %s", arguments[1]);
	if (r < 0)
		puts(err.text);
	return r < 0;
}
