#include "disk_life.h"

#include "engine/core/drive.h"

#include <linux/btrfs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#define UUID_BYTES 16
#define UNKNOWN_BOOT "unknown"

static char *disk_life_btrfs_directory(int fd)
{
	struct btrfs_ioctl_fs_info_args info = {0};
	if (ioctl(fd, BTRFS_IOC_FS_INFO, &info) < 0)
		return NULL;
	GString *path = g_string_new("/sys/fs/btrfs/");
	for (int i = 0; i < UUID_BYTES; i++)
		g_string_append_printf(path, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "",
				       info.fsid[i]);
	return g_string_free(path, FALSE);
}

/* The directory in sysfs that the kernel makes for a superblock, and removes with it. NULL if there is none.
 */
static char *disk_life_directory(int fd)
{
	struct statfs fs;
	struct stat st;
	if (fstatfs(fd, &fs) < 0 || fstat(fd, &st) < 0)
		return NULL;
	uint32_t type = (uint32_t)fs.f_type;
	if (type == BTRFS_SUPER_MAGIC)
		return disk_life_btrfs_directory(fd);
	const char *driver = type == EXT4_SUPER_MAGIC   ? "ext4"
			     : type == XFS_SUPER_MAGIC  ? "xfs"
			     : type == F2FS_SUPER_MAGIC ? "f2fs"
							: NULL;
	g_autofree char *link = g_strdup_printf("/sys/dev/block/%u:%u", major(st.st_dev), minor(st.st_dev));
	g_autofree char *device = driver ? g_file_read_link(link, NULL) : NULL;
	g_autofree char *name = device ? g_path_get_basename(device) : NULL;
	return name ? g_build_filename("/sys/fs", driver, name, NULL) : NULL;
}

/* Within a boot, sysfs never gives an inode number twice, and shows every container the same. 0 if unknown.
 */
static uint64_t disk_life_superblock(int fd)
{
	struct statfs fs;
	struct stat st;
	if (fstatfs(fd, &fs) == 0 && fs.f_type == TMPFS_MAGIC)
		return 1; /* Its files do not outlive its cache. */
	g_autofree char *directory = disk_life_directory(fd);
	return directory && stat(directory, &st) == 0 ? st.st_ino : 0;
}

void disk_life_describe(struct engine *engine, char *ret, size_t capacity)
{
	g_autofree char *boot = NULL;
	g_file_get_contents("/proc/sys/kernel/random/boot_id", &boot, NULL, NULL);
	g_autoptr(GString) text = g_string_new(boot ? g_strstrip(boot) : UNKNOWN_BOOT);
	unsigned end = 0;
	FOR_EACH_DRIVE (drive, engine)
		end = drive->number + 1;
	/* For each pair of numbers, the mounts and then the superblocks. */
	for (unsigned first = 0; first < end; first += LOCAL_TIERS) {
		for (unsigned field = 0; field < 2 * LOCAL_TIERS; field++) {
			const struct drive *drive = &engine->drives[first + field % LOCAL_TIERS];
			g_string_append_printf(text, " %" PRIu64,
					       !drive->disk ? 0
					       : field < LOCAL_TIERS
						       ? local_mount_id(drive->local->fd, "")
						       : disk_life_superblock(drive->local->fd));
		}
	}
	g_strlcpy(ret, text->str, capacity);
}

void disk_life_forget(char *ret, size_t capacity)
{
	g_strlcpy(ret, UNKNOWN_BOOT, capacity);
}

static uint64_t disk_life_field(char **fields, unsigned number)
{
	return number < g_strv_length(fields) ? g_ascii_strtoull(fields[number], NULL, 10) : 0;
}

bool disk_life_has_lasted(const char *before, const char *now)
{
	g_auto(GStrv) old = g_strsplit(before, " ", -1);
	g_auto(GStrv) current = g_strsplit(now, " ", -1);
	/* The other numbers are unique only within a boot. */
	bool lasted = g_strcmp0(old[0], current[0]) == 0 && g_strcmp0(old[0], UNKNOWN_BOOT) != 0;
	for (unsigned number = 0; number < DRIVES_MAX; number++) {
		unsigned mount = 1 + number / LOCAL_TIERS * 2 * LOCAL_TIERS + number % LOCAL_TIERS;
		unsigned superblock = mount + LOCAL_TIERS;
		unsigned field = disk_life_field(old, superblock) && disk_life_field(current, superblock)
					 ? superblock
					 : mount;
		uint64_t was = disk_life_field(old, field), is = disk_life_field(current, field);
		lasted &=
			was == is || !was || !is; /* A drive that only one of them had has nothing to lose. */
	}
	return lasted;
}
