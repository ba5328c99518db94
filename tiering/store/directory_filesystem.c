#include "directory_filesystem.h"

#include "base/clock.h"
#include "directory_attributes.h"

#include <string.h>
#include <sys/vfs.h>

#define NFS_DELETED_PREFIX ".nfs"
#define NFS_DELETED_DIGITS 24
/* The kernel stamps files from a clock that moves once in a jiffy. */
#define STAMP_LAG_NS (20 * NS_PER_MS)

enum {
	LOCAL = 1,
	RENUMBERS = 2, /* It may number a file anew whenever it is loaded. */
	FAT = 4,       /* No ctime and no symlinks; fewer characters in a name, and one letter case. */
};

#define TYPE_EXT4 0xef53
#define TYPE_FAT 0x4d44

/* Any other is taken to have a server, as NFS, Lustre, GPFS, CephFS and BeeGFS do. */
static const struct {
	uint32_t type;
	unsigned traits;
} filesystems[] = {
	{TYPE_EXT4, LOCAL},
	{0x58465342, LOCAL},                   /* XFS */
	{0x9123683e, LOCAL},                   /* Btrfs */
	{0x2fc12fc1, LOCAL},                   /* ZFS */
	{0xf2f52010, LOCAL},                   /* F2FS */
	{0xca451a4e, LOCAL},                   /* bcachefs */
	{0x01021994, LOCAL},                   /* tmpfs */
	{0x794c7630, LOCAL},                   /* overlayfs */
	{0xe0f5e1e2, LOCAL},                   /* EROFS */
	{0x73717368, LOCAL},                   /* SquashFS */
	{0x2011bab0, LOCAL | RENUMBERS | FAT}, /* exFAT */
	{TYPE_FAT, LOCAL | RENUMBERS | FAT},
	{0x65735546, RENUMBERS}, /* FUSE */
	{0xff534d42, RENUMBERS}, /* CIFS */
	{0xfe534d42, RENUMBERS}, /* SMB2 */
};

/* Where anyone may write, only a write would tell. */
static bool filesystem_may_squash(int root_fd)
{
	struct stat root;
	if (geteuid() != 0 || fstat(root_fd, &root) < 0)
		return false;
	return root.st_mode & S_IWOTH || root.st_uid == SQUASHED_ID ||
	       (faccessat(root_fd, ".", W_OK, AT_EACCESS) < 0 && errno == EACCES);
}

void filesystem_learn(struct directory *directory, int root_fd)
{
	struct statfs fs = {0};
	fstatfs(root_fd, &fs);
	uint32_t type = (uint32_t)fs.f_type;
	unsigned traits = 0;
	for (size_t i = 0; i < G_N_ELEMENTS(filesystems); i++)
		if (filesystems[i].type == type)
			traits = filesystems[i].traits;
	directory->networked = !(traits & LOCAL);
	directory->store.squashed = directory->networked && filesystem_may_squash(root_fd);
	directory->ignores_inodes = traits & RENUMBERS;
	directory->is_fat = directory->store.lacks_symlinks = traits & FAT;
	directory->store.lacks_acls = directory_lacks_acls(root_fd);
	/* pathconf() only guesses. */
	directory->store.object_bytes_max = type == TYPE_EXT4  ? (uint64_t)fs.f_bsize * UINT32_MAX
					    : type == TYPE_FAT ? UINT32_MAX
							       : 0;
}

bool filesystem_accepts(const struct directory *directory, const char *key)
{
	if (!directory->is_fat || !*key)
		return true;
	g_autofree char *name = g_path_get_basename(key);
	for (const char *at = name; *at; at++)
		if ((unsigned char)*at < ' ' || strchr("\"*:<>?\\|", *at))
			return false;
	return g_utf8_validate(name, -1, NULL) && !g_str_has_suffix(name, ".");
}

static char *name_fold(const char *name)
{
	return g_utf8_validate(name, -1, NULL) ? g_utf8_strup(name, -1) : g_ascii_strup(name, -1);
}

/* Takes `fd`. */
static bool name_has_other_case(int fd, const char *name)
{
	g_autoptr(DIR) entries = fdopendir(fd);
	if (!entries) {
		close(fd);
		return false;
	}
	if (faccessat(fd, name, F_OK, 0) < 0)
		return false;
	g_autofree char *wanted = name_fold(name);
	for (const struct dirent *entry; (entry = readdir(entries));) {
		g_autofree char *folded = name_fold(entry->d_name);
		if (g_str_equal(folded, wanted))
			return !g_str_equal(entry->d_name, name);
	}
	return false;
}

bool filesystem_has_other_case(struct directory *directory, const char *key)
{
	if (!directory->is_fat || g_str_has_prefix(key, STORE_PRIVATE))
		return false;
	for (size_t at = 0; key[at]; at += key[at] == '/') {
		g_autofree char *name = g_strndup(key + at, strcspn(key + at, "/"));
		int fd = directory_open_key(directory, key, at, O_RDONLY | O_DIRECTORY);
		if (fd < 0)
			return false;
		if (name_has_other_case(fd, name))
			return true;
		at += strlen(name);
	}
	return false;
}

bool filesystem_hides(const struct directory *directory, const char *name)
{
	if (!directory->networked || !g_str_has_prefix(name, NFS_DELETED_PREFIX))
		return false;
	const char *digits = name + strlen(NFS_DELETED_PREFIX);
	return strspn(digits, "0123456789abcdef") == NFS_DELETED_DIGITS && !digits[NFS_DELETED_DIGITS];
}

/* Nobody can set a ctime, so its zeros show the clock's step. */
bool filesystem_has_mtime(const struct stat *st, int64_t wanted_ns)
{
	static const int64_t steps_ns[] = {NS_PER_S, 10 * NS_PER_MS, NS_PER_MS, 1000, 100, 1};
	int64_t mtime_ns = clock_from_timespec(st->st_mtim);
	const int64_t *step_ns = steps_ns;
	while (st->st_ctim.tv_nsec % *step_ns || st->st_mtim.tv_nsec % *step_ns)
		step_ns++;
	return wanted_ns >= mtime_ns && wanted_ns < mtime_ns + *step_ns;
}

void filesystem_await_tick(const struct stat *st)
{
	if (st->st_ctim.tv_nsec)
		return;
	int64_t age_ns = clock_wall_ns() - clock_from_timespec(st->st_ctim);
	if (age_ns >= 0 && age_ns < NS_PER_S + STAMP_LAG_NS)
		g_usleep((NS_PER_S + STAMP_LAG_NS - age_ns) / 1000);
}
