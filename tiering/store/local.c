#include "store/local.h"

#include "base/scope.h"
#include "store/blocks.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <xxhash.h>

#define FOLDERS 256
#define LABEL_XATTR "user.tfs"    /* Short, so that most labels fit in the inode itself. */
#define STATX_MOUNT_UNIQUE 0x4000 /* Linux 6.8. Older kernels give an id that a remount may reuse. */
#define SYSCALL_CACHESTAT 451     /* On every architecture. libc has no wrapper. */
#define LABEL_VERSION 1
#define LABEL_FLUSHED 1
#define LABEL_COMPRESSED 2
#define WITNESS_XATTR "user.tfs.position1"

struct label_record {
	uint8_t version, flags;
	uint64_t version_hash, sum_low, sum_high; /* Little-endian. If unflushed: mode, uid and gid. */
	char key[sizeof(((struct local_label *)NULL)->key)];
} __attribute__((packed));

struct local_path {
	char text[48];
};

/* Copies made together share a folder, which keeps them close on disk. */
static struct local_path local_folder(struct local_name name)
{
	struct local_path path;
	snprintf(path.text, sizeof(path.text), "%02x", (unsigned)(name.serial / 4096 % FOLDERS));
	return path;
}

static struct local_path local_path(struct local_name name)
{
	struct local_path path;
	snprintf(path.text, sizeof(path.text), "%.2s/%" PRIx64 "-%" PRIx64, local_folder(name).text,
		 name.content, name.serial);
	return path;
}

static bool local_probe_leases(int directory_fd)
{
	AUTO_CLOSE int fd = openat(directory_fd, "probe", O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0)
		return true; /* A full disk says nothing of its kind, and local_in_use() errs towards "yes".
			      */
	unlinkat(directory_fd, "probe", 0);
	return fcntl(fd, F_SETLEASE, F_RDLCK) == 0;
}

int local_open(const char *tier_path, const char *name, struct local **ret, struct error *err)
{
	g_autofree char *path = g_build_filename(tier_path, name, NULL);
	if (mkdir(path, 0700) < 0 && errno != EEXIST)
		return error_sys(err, -errno, "cannot create %s", path);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct statfs kind;
	if (fd < 0 || fstatfs(fd, &kind) < 0)
		return error_sys(err, -errno, "cannot open %s", path);

	struct local *local = *ret = g_new0(struct local, 1);
	local->has_leases = local_probe_leases(fd);
	local->mtime_misses_mmap = kind.f_type == TMPFS_MAGIC;
	local->path = g_steal_pointer(&path);
	local->fd = scope_take_fd(&fd);
	return 0;
}

void local_close(struct local *local)
{
	close(local->fd);
	g_free(local->path);
	g_free(local);
}

int local_open_copy(struct local *local, struct local_name name, int flags)
{
	int fd = openat(local->fd, local_path(name).text, flags | O_NOFOLLOW | O_NOATIME | O_CLOEXEC, 0600);
	return fd < 0 ? -errno : fd;
}

int local_create(struct local *local, struct local_name name)
{
	int fd = local_open_copy(local, name, O_RDWR | O_CREAT | O_EXCL);
	if (fd != -ENOENT)
		return fd;
	if (mkdirat(local->fd, local_folder(name).text, 0700) < 0 && errno != EEXIST)
		return -errno;
	return local_open_copy(local, name, O_RDWR | O_CREAT | O_EXCL);
}

int local_stat(struct local *local, struct local_name name, struct stat *ret)
{
	if (fstatat(local->fd, local_path(name).text, ret, AT_SYMLINK_NOFOLLOW) < 0)
		return -errno;
	blocks_correct(local->fd, ret);
	return 0;
}

void local_remove(struct local *local, struct local_name name)
{
	unlinkat(local->fd, local_path(name).text, 0);
}

int local_move(struct local *from, struct local_name old_name, struct local *to, struct local_name new_name)
{
	mkdirat(to->fd, local_folder(new_name).text, 0700);
	return renameat(from->fd, local_path(old_name).text, to->fd, local_path(new_name).text) < 0 ? -errno
												    : 0;
}

int local_sync_name(struct local *local, struct local_name name)
{
	AUTO_CLOSE int fd = openat(local->fd, local_folder(name).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 || fsync(fd) < 0 ? -errno : 0;
}

static bool local_parse_name(const char *text, struct local_name *ret)
{
	char *end;
	ret->content = g_ascii_strtoull(text, &end, 16);
	ret->serial = *end == '-' ? g_ascii_strtoull(end + 1, NULL, 16) : 0;
	return strcmp(strchr(local_path(*ret).text, '/') + 1, text) == 0;
}

int local_scan(struct local *local, bool (*visit)(void *arg, struct local_name name), void *arg)
{
	for (uint64_t folder = 0; folder < FOLDERS; folder++) {
		int fd = openat(local->fd, local_folder((struct local_name){.serial = folder * 4096}).text,
				O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		if (fd < 0 && errno == ENOENT)
			continue;
		g_autoptr(DIR) directory = fd < 0 ? NULL : fdopendir(fd);
		if (!directory)
			return -errno;
		struct dirent *entry;
		while ((errno = 0, entry = readdir(directory))) {
			struct local_name name;
			if (local_parse_name(entry->d_name, &name) &&
			    name.serial / 4096 % FOLDERS == folder && !visit(arg, name))
				return 0;
		}
		if (errno)
			return -errno;
	}
	return 0;
}

char *local_copy_path(struct local *local, struct local_name name)
{
	return g_build_filename(local->path, local_path(name).text, NULL);
}

void local_scan_foreign(struct local *local, void (*visit)(void *arg, const char *path), void *arg)
{
	g_autoptr(GDir) top = g_dir_open(local->path, 0, NULL);
	for (const char *folder; top && (folder = g_dir_read_name(top));) {
		g_autofree char *above = g_build_filename(local->path, folder, NULL);
		bool ours = strlen(folder) == 2 && strspn(folder, "0123456789abcdef") == 2;
		g_autoptr(GDir) directory = ours ? g_dir_open(above, 0, NULL) : NULL;
		if (!directory)
			visit(arg, above);
		for (const char *text; directory && (text = g_dir_read_name(directory));) {
			struct local_name name;
			if (local_parse_name(text, &name) && g_str_equal(local_folder(name).text, folder))
				continue;
			g_autofree char *path = g_build_filename(above, text, NULL);
			visit(arg, path);
		}
	}
}

bool local_in_use(struct local *local, struct local_name name, bool only_writing)
{
	if (!local->has_leases)
		return false;
	AUTO_CLOSE int fd = local_open_copy(local, name, O_RDONLY);
	if (fd < 0)
		return error_is_shortage(fd);
	return fcntl(fd, F_SETLEASE, only_writing ? F_RDLCK : F_WRLCK) < 0; /* Closing ends the lease. */
}

uint64_t local_version_hash(const char *version)
{
	return XXH3_64bits(version, strlen(version));
}

void local_set_label(int fd, const struct local_label *label)
{
	struct label_record record = {
		.version = LABEL_VERSION,
		.flags = (label->flushed ? LABEL_FLUSHED : 0) | (label->compressed ? LABEL_COMPRESSED : 0),
		.version_hash = GUINT64_TO_LE(label->flushed ? label->version_hash : label->mode),
		.sum_low = GUINT64_TO_LE(label->flushed ? label->sum.low : label->uid),
		.sum_high = GUINT64_TO_LE(label->flushed ? label->sum.high : label->gid),
	};
	size_t key_bytes = g_strlcpy(record.key, label->key, sizeof(record.key));
	if (fsetxattr(fd, LABEL_XATTR, &record, offsetof(struct label_record, key) + key_bytes, 0) < 0)
		fremovexattr(fd, LABEL_XATTR); /* No label is safer than an old one. */
}

int local_get_label(int fd, struct local_label *ret)
{
	struct label_record record = {0};
	ssize_t bytes = fgetxattr(fd, LABEL_XATTR, &record, sizeof(record) - 1);
	if (bytes < 0)
		return -errno;
	if (record.version != LABEL_VERSION || (size_t)bytes < offsetof(struct label_record, key))
		return -EPROTO;
	ret->flushed = record.flags & LABEL_FLUSHED;
	ret->compressed = record.flags & LABEL_COMPRESSED;
	ret->version_hash = GUINT64_FROM_LE(record.version_hash);
	ret->sum = (struct checksum){GUINT64_FROM_LE(record.sum_low), GUINT64_FROM_LE(record.sum_high)};
	ret->mode = (uint32_t)ret->version_hash;
	ret->uid = (uint32_t)ret->sum.low;
	ret->gid = (uint32_t)ret->sum.high;
	g_strlcpy(ret->key, record.key, sizeof(ret->key));
	return 0;
}

bool local_may_be_unflushed(int fd, struct local_label *ret)
{
	struct stat copy;
	if (local_get_label(fd, ret) == 0)
		return !ret->flushed;
	*ret = (struct local_label){0};
	return fstat(fd, &copy) < 0 || copy.st_size > 0;
}

void local_set_synced_position(struct local *local, uint64_t position)
{
	uint64_t little = GUINT64_TO_LE(position);
	fsetxattr(local->fd, WITNESS_XATTR, &little, sizeof(little), 0);
}

uint64_t local_get_synced_position(struct local *local)
{
	uint64_t little = 0;
	fgetxattr(local->fd, WITNESS_XATTR, &little, sizeof(little));
	return GUINT64_FROM_LE(little);
}

uint64_t local_mount_id(int directory_fd, const char *path)
{
	struct statx mount;
	if (statx(directory_fd, path, AT_EMPTY_PATH, STATX_MNT_ID | STATX_MOUNT_UNIQUE, &mount) < 0)
		return 0;
	return mount.stx_mnt_id ? mount.stx_mnt_id : makedev(mount.stx_dev_major, mount.stx_dev_minor);
}

int local_space(struct local *local, struct local_space *ret)
{
	struct statvfs space;
	if (fstatvfs(local->fd, &space) < 0)
		return -errno;
	ret->total_bytes = (uint64_t)space.f_blocks * space.f_frsize;
	ret->free_bytes = (uint64_t)space.f_bavail * space.f_frsize;
	ret->free_files = space.f_files ? space.f_favail : UINT32_MAX; /* btrfs has no such limit. */
	return 0;
}

/* XFS frees them in the background, and btrfs when it commits. */
void local_settle_space(struct local *local)
{
	struct statfs kind;
	if (fstatfs(local->fd, &kind) == 0 &&
	    (kind.f_type == XFS_SUPER_MAGIC || kind.f_type == BTRFS_SUPER_MAGIC))
		syncfs(local->fd);
}

struct page_counts {
	uint64_t cached, dirty, writeback, evicted, recently_evicted;
};

/* Fails before Linux 6.5. 0 bytes are all of the rest. */
static bool local_count_pages(int fd, uint64_t offset_bytes, uint64_t bytes, struct page_counts *ret)
{
	return syscall(SYSCALL_CACHESTAT, fd, (const uint64_t[]){offset_bytes, bytes}, ret, 0) == 0;
}

bool local_is_written_out(struct local *local, struct local_name name)
{
	struct page_counts pages;
	AUTO_CLOSE int fd = local_open_copy(local, name, O_RDONLY);
	return fd >= 0 && lseek(fd, 0, SEEK_END) > 0 && local_count_pages(fd, 0, 0, &pages) && !pages.dirty &&
	       !pages.writeback;
}

bool local_page_is_cached(int fd, uint64_t offset_bytes)
{
	struct page_counts pages;
	if (local_count_pages(fd, offset_bytes, 1, &pages))
		return pages.cached;
	void *page = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, (off_t)offset_bytes);
	unsigned char resident = 1;
	if (page != MAP_FAILED) {
		mincore(page, 1, &resident);
		munmap(page, 1);
	}
	return resident & 1;
}
