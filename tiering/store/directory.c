/* Opening the directory store, and finding keys in it. */
#include "directory.h"

#include "base/log.h"
#include "directory_append.h"
#include "directory_filesystem.h"
#include "directory_publish.h"
#include "directory_read.h"
#include "directory_rename.h"
#include "directory_stage.h"
#include "directory_version.h"
#include "directory_write.h"
#include "timeout_ops.h"

#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>

int directory_check_key(const char *key)
{
	if (strlen(key) >= KEY_BYTES)
		return -ENAMETOOLONG;
	while (*key) {
		size_t length = strcspn(key, "/");
		if (length > NAME_MAX)
			return -ENAMETOOLONG;
		if ((length <= 2 && strspn(key, ".") == length) || stage_is_name(key))
			return -EINVAL;
		key += length + (key[length] == '/');
	}
	return 0;
}

static int directory_accepts(struct store *store, const char *key)
{
	TRY(directory_check_key(key));
	return filesystem_accepts(directory_of(store), key) ? 0 : -EINVAL;
}

static bool directory_has_entries(int fd)
{
	g_autoptr(DIR) entries = fdopendir(identity_open(fd, "", O_RDONLY | O_DIRECTORY, 0));
	for (const struct dirent *entry; entries && (entry = readdir(entries));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			return true;
	return false;
}

/* An empty directory that is not the one we had is where its disk used to be mounted. */
static int directory_return(struct directory *directory, struct error *err)
{
	LOCKED(&directory->return_lock);
	if (!directory->away)
		return 0;
	struct stat root;
	struct cold_handover *had = directory->handover;
	AUTO_CLOSE int fd = identity_open(AT_FDCWD, directory->store.name, O_RDONLY | O_DIRECTORY, 0);
	if (fd < 0 || fstat(fd, &root) < 0 ||
	    ((root.st_dev != had->device || root.st_ino != had->ino) && !directory_has_entries(fd)))
		return error_set(err, -EHOSTUNREACH,
				 "the cold directory %s is missing or empty; is its disk mounted?",
				 directory->store.name);
	had->device = root.st_dev;
	had->ino = root.st_ino;
	filesystem_learn(directory, fd);
	directory_version_begin(directory, fd);
	dup3(fd, directory->root_fd, O_CLOEXEC);
	directory->away = false;
	return 0;
}

int directory_begin(struct directory *directory, const char *key, struct error *err)
{
	directory->store.requests++;
	if (directory->store.stopping)
		return error_set(err, -ECANCELED, "the cold tier is being closed");
	if (directory->away)
		TRY(directory_return(directory, err));
	int r = directory_check_key(key);
	return r < 0 ? error_sys(err, r, "%s cannot hold the name %s", directory->store.name, key) : 0;
}

int directory_fail(struct directory *directory, int code, const char *verb, const char *key,
		   struct error *err)
{
	error_sys(err, code, "cannot %s %s/%s", verb, directory->store.name, key);
	switch (-code) {
	case ESTALE: /* A network filesystem lost its handle. */
	case EAGAIN: /* Someone holds a lease. */
	case ENOTCONN:
	case ETIMEDOUT:
	case EHOSTDOWN:
	case ENETUNREACH:
		return -EHOSTUNREACH;
	case ENOENT:
		return -EIO;
	case EPERM: /* Nobody that we can be may do it. */
		return directory->networked ? -EACCES : code;
	default:
		return code;
	}
}

int directory_stale(struct directory *directory, const char *key, struct error *err)
{
	return error_set(err, -ESTALE, "%s/%s was changed from outside; run 'tierfs refresh'",
			 directory->store.name, key);
}

static int open_beneath(int fd, const char *path, int flags)
{
	int opened = identity_open(fd, path, flags, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
	return opened == -ELOOP || opened == -ENOTDIR ? -ENOENT : opened;
}

static int open_in_pieces(int root_fd, char *path, int flags)
{
	AUTO_CLOSE int piece_fd = -1;
	while (strlen(path) >= PATH_MAX) {
		char *slash = memrchr(path, '/', PATH_MAX);
		if (!slash)
			return -ENAMETOOLONG;
		*slash = '\0';
		int next_fd = open_beneath(piece_fd < 0 ? root_fd : piece_fd, path, O_PATH | O_DIRECTORY);
		TRY(next_fd);
		scope_close(&piece_fd);
		piece_fd = next_fd;
		path = slash + 1;
	}
	return open_beneath(piece_fd < 0 ? root_fd : piece_fd, path, flags);
}

int directory_open_key(struct directory *directory, const char *key, size_t bytes, int flags)
{
	g_autofree char *path = g_strndup(key, bytes);
	AUTO_CLOSE int fd = open_in_pieces(directory->root_fd, path, flags);
	if (fd == -ENOENT || (fd >= 0 && !bytes)) {
		/* In a deleted root everything looks absent, when it is only out of reach (I5). */
		struct stat root;
		if (fstat(directory->root_fd, &root) < 0 || !root.st_nlink)
			return -ESTALE;
	}
	return scope_take_fd(&fd);
}

int directory_make(struct directory *directory, int fd, const char *name, mode_t mode)
{
	int r = CREATING(directory, fd, mkdirat(fd, name, mode));
	/* NFS asks whether it is allowed before whether it is there. */
	return r == -EACCES && directory_look(directory, fd, name, &(struct object){0}) == 0 ? -EEXIST : r;
}

int directory_open_private(struct directory *directory, const char *key, size_t bytes)
{
	int fd = directory_open_key(directory, key, bytes, O_RDONLY | O_DIRECTORY);
	if (fd != -ENOENT)
		return fd;
	ACTING_FOR(&((struct attributes){.uid = geteuid(), .gid = getegid()}), true);
	AUTO_CLOSE int parent_fd = directory_open_key(directory, "", 0, O_RDONLY | O_DIRECTORY);
	for (size_t at = 0; at < bytes && parent_fd >= 0;) {
		g_autofree char *name = g_strndup(key + at, strcspn(key + at, "/"));
		/* Files that are moved to these two have left the directories that kept others out (I10). */
		bool shut = g_str_equal(name, "tmp") || g_str_equal(name, "lost+found");
		int r = directory_make(directory, parent_fd, name, shut ? 0700 : 0755);
		if (r < 0 && r != -EEXIST)
			return r;
		if (fsync(parent_fd) < 0)
			return -errno;
		fd = open_beneath(parent_fd, name, O_RDONLY | O_DIRECTORY);
		scope_close(&parent_fd);
		parent_fd = fd;
		at += strlen(name) + 1;
	}
	return scope_take_fd(&parent_fd);
}

int place_open(struct directory *directory, const char *key, int flags, struct place *ret)
{
	ret->key = key;
	ret->parent_bytes = key_parent_bytes(key);
	g_strlcpy(ret->name, *key ? key + ret->parent_bytes : ".", sizeof(ret->name));
	ret->name[strcspn(ret->name, "/")] = '\0';
	ret->parent_fd = directory_open_key(directory, key, ret->parent_bytes, flags | O_DIRECTORY);
	return MIN(ret->parent_fd, 0);
}

int directory_loan_begin(struct directory *directory, int fd)
{
	struct stat st;
	pthread_mutex_lock(&directory->mode_lock);
	if (fstat(fd, &st) == 0 && ~st.st_mode & (S_IWUSR | S_IXUSR) &&
	    AS_OWNER(fd, fchmod(fd, st.st_mode | S_IWUSR | S_IXUSR)) == 0)
		return (int)(st.st_mode & ALLPERMS);
	pthread_mutex_unlock(&directory->mode_lock);
	return -1;
}

void directory_loan_end(struct directory *directory, int fd, int mode)
{
	if (AS_OWNER(fd, fchmod(fd, mode)) < 0)
		log_warning("cannot give a directory in %s its mode %o back: %s", directory->store.name, mode,
			    g_strerror(errno));
	pthread_mutex_unlock(&directory->mode_lock);
}

static int directory_check(struct store *store, struct error *err)
{
	struct stat held, named;
	TRY(directory_return(directory_of(store), err));
	AUTO_CLOSE int fd = identity_open(AT_FDCWD, store->name, O_PATH, 0);
	if (fd < 0 || fstat(directory_of(store)->root_fd, &held) < 0 || fstat(fd, &named) < 0) {
		error_sys(err, fd < 0 ? fd : -errno,
			  "cannot reach the cold directory %s (is its disk mounted?)", store->name);
		return -EHOSTUNREACH;
	}
	if (held.st_dev != named.st_dev || held.st_ino != named.st_ino)
		return error_set(err, -EHOSTUNREACH,
				 "%s is no longer the directory that was mounted; put it back, or run "
				 "'tierfs restart'",
				 store->name);
	return 0;
}

static int directory_space(struct store *store, uint64_t *ret_total_bytes, uint64_t *ret_free_bytes)
{
	struct statvfs fs;
	if (directory_of(store)->away)
		return -EHOSTUNREACH;
	if (fstatvfs(directory_of(store)->root_fd, &fs) < 0)
		return -errno;
	*ret_total_bytes = (uint64_t)fs.f_blocks * fs.f_frsize;
	*ret_free_bytes = (uint64_t)fs.f_bavail * fs.f_frsize;
	return fs.f_blocks ? 0 : -ENOTSUP;
}

static void directory_close(struct store *store)
{
	struct directory *directory = directory_of(store);
	close(directory->root_fd);
	budget_free(directory->budget);
	g_free((char *)store->name);
	g_free(directory->state_path);
	g_free(directory->node_prefix);
	g_free(directory->opening_prefix);
	g_free(directory);
}

static const struct store_ops directory_ops = {
	.read = directory_read,
	.read_any = directory_read_any,
	.list = directory_list,
	.stat = directory_stat_settled,
	.put = directory_put,
	.copy = directory_copy,
	.rename = directory_rename,
	.remove = directory_remove,
	.check = directory_check,
	.accepts = directory_accepts,
	.tidy = directory_tidy,
	.space = directory_space,
	.close = directory_close,
};

/* A squashed root can still write where users can. That cannot be told of a directory that is root's own. */
static bool directory_is_read_only(int fd, const struct stat *root)
{
	int r = AS_OWNER(fd, faccessat(fd, ".", W_OK, AT_EACCESS));
	return r < 0 && (r != -EACCES || geteuid() != 0 || root->st_uid != 0);
}

static int directory_open_root(const struct config_cold *cold, struct cold_handover *ret, struct error *err)
{
	struct stat root;
	AUTO_CLOSE int fd = identity_open(AT_FDCWD, cold->path, O_RDONLY | O_DIRECTORY, 0);
	if (fd == -ENOENT)
		return error_set(err, -ENOENT,
				 "the cold directory %s does not exist; mount its disk, or create it",
				 cold->path);
	if (fd == -ENOSYS)
		return error_sys(err, fd,
				 "cannot open the cold directory %s with openat2 (Linux 5.6 or newer)",
				 cold->path);
	if (fd < 0 || fstat(fd, &root) < 0)
		return error_sys(err, fd < 0 ? fd : -errno, "cannot open the cold directory %s", cold->path);
	AUTO_CLOSE int probe_fd = open_beneath(fd, "", O_PATH);
	if (probe_fd < 0)
		return error_sys(err, probe_fd, "cannot enter the cold directory %s", cold->path);
	*ret = (struct cold_handover){root.st_dev, root.st_ino, directory_is_read_only(fd, &root)};
	return scope_take_fd(&fd);
}

int directory_store_open(const struct store_setup *setup, struct store **ret, struct error *err)
{
	const struct config_cold *cold = setup->place;
	g_autofree struct directory *directory = g_new0(struct directory, 1);
	directory->handover = setup->handover ? setup->handover : &directory->own_handover;
	directory->away = directory->handover->ino;
	TRY(directory->root_fd = directory->away ? open("/dev/null", O_RDONLY | O_CLOEXEC)
						 : directory_open_root(cold, directory->handover, err));
	directory->store.origin = setup->origin;
	if (!directory->away) {
		filesystem_learn(directory, directory->root_fd);
		directory_version_begin(directory, directory->root_fd);
	}
	directory->store.ops = &directory_ops;
	directory->store.name = g_strdup(cold->path);
	directory->store.directory_fd = directory->root_fd;
	directory->store.read_only = directory->handover->read_only;
	directory->store.parallelism = cold->connections;
	directory->store.key_bytes_safe = KEY_BYTES - 1;
	directory->budget = budget_ref(setup->budget); /* A call may be abandoned. */
	directory->state_path = g_strdup(setup->state_path);
	directory->node_prefix = g_strdup_printf(STAGE_PREFIX "%s-", setup->node);
	directory->opening_prefix =
		g_strdup_printf("%s%08x%08x-", directory->node_prefix, g_random_int(), g_random_int());
	pthread_mutex_init(&directory->mode_lock, NULL);
	pthread_mutex_init(&directory->return_lock, NULL);
	timeout_install(directory, setup);
	*ret = &((struct directory *)g_steal_pointer(&directory))->store;
	return 0;
}
