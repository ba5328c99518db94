#include "ballast.h"

#include "base/log.h"
#include "store/blocks.h"

#include <fcntl.h>

#define BALLAST "ballast"
#define BALLAST_INODES BALLAST ".inodes"
/* A share is what the index needs to start: room for a log and for one table. */
#define SHARES 4
#define SHARE_INODES 16
#define DISK_PARTS 8

struct ballast {
	int directory_fd, fd;
	uint64_t bytes, wanted_bytes, share_bytes;
	struct local_space disk;
};

static void ballast_close(const struct ballast *ballast)
{
	scope_close(&ballast->fd);
	scope_close(&ballast->directory_fd);
}

/* `fd` is -1 if the index's directory is not there; it may be anyone's mount point by now. */
static struct ballast ballast_open(const struct config *config, int flags)
{
	struct ballast ballast = {open(config->index_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), -1};
	struct stat file;
	if (local_space(&(struct local){.fd = ballast.directory_fd}, &ballast.disk) < 0 ||
	    faccessat(ballast.directory_fd, "db", F_OK, 0) < 0)
		return ballast;
	ballast.fd = openat(ballast.directory_fd, BALLAST, O_RDWR | O_NOFOLLOW | O_CLOEXEC | flags, 0600);
	ballast.bytes = fstat(ballast.fd, &file) == 0 ? (uint64_t)file.st_size : 0;
	ballast.share_bytes = 2 * index_buffer_bytes(config->memory_bytes);
	ballast.wanted_bytes = MIN(SHARES * ballast.share_bytes, ballast.disk.total_bytes / DISK_PARTS);
	return ballast;
}

struct inode_name {
	char text[32];
};

static struct inode_name ballast_inode(unsigned number)
{
	struct inode_name name;
	snprintf(name.text, sizeof(name.text), BALLAST_INODES "/%u", number);
	return name;
}

static bool ballast_has_inode(const struct ballast *ballast, unsigned number)
{
	return faccessat(ballast->directory_fd, ballast_inode(number).text, F_OK, 0) == 0;
}

void ballast_release(const struct config *config)
{
	AUTO(ballast_close) struct ballast ballast = ballast_open(config, 0);
	if (ballast.fd < 0)
		return;
	for (unsigned n = SHARES * SHARE_INODES; n-- && ballast.disk.free_files < SHARE_INODES;)
		ballast.disk.free_files += unlinkat(ballast.directory_fd, ballast_inode(n).text, 0) == 0;

	uint64_t bytes =
		MIN(ballast.bytes, ballast.share_bytes - MIN(ballast.share_bytes, ballast.disk.free_bytes));
	if (!bytes || ftruncate(ballast.fd, (off_t)(ballast.bytes - bytes)) < 0)
		return;
	fsync(ballast.fd); /* A journal may hold freed blocks back until it commits. */
	log_warning("the disk of %s is full, so the index takes %s of its ballast", config->index_path,
		    units_size(bytes).text);
}

/* By trial, since the disk's figures do not show every quota. */
static bool ballast_finds_room(const struct ballast *ballast)
{
	AUTO_CLOSE int fd = openat(ballast->directory_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	return fd >= 0 && blocks_reserve(fd, 0, ballast->share_bytes) == 0;
}

static void ballast_note_full(void *arg)
{
	struct engine *engine = arg;
	AUTO(ballast_close) struct ballast ballast = ballast_open(engine->config, 0);
	bool has_blocks =
		ballast.bytes || ballast.disk.free_bytes >= MIN(ballast.share_bytes, ballast.wanted_bytes);
	bool has_inodes = ballast_has_inode(&ballast, 0) || ballast.disk.free_files >= SHARE_INODES;
	/* A quota is full where the disk is not; each restart must be paid for, or they would never end. */
	bool pays = ballast.disk.free_bytes < ballast.share_bytes || ballast.disk.free_files < SHARE_INODES;
	if (ballast.fd >= 0 && has_blocks && has_inodes && pays &&
	    (ballast.bytes || ballast_has_inode(&ballast, 0)))
		engine->hooks.abandon(engine->hooks.arg, "the index has run out of room");
	/* After a quota, RocksDB takes no write until it is opened again. */
	if (ballast.fd >= 0 && !pays && ballast_finds_room(&ballast))
		engine->hooks.abandon(engine->hooks.arg, "the index has room again");
}

void ballast_guard(struct engine *engine)
{
	if (engine->hooks.abandon)
		index_watch_room(engine->index, ballast_note_full, engine);
}

static void ballast_restore_inodes(const struct ballast *ballast)
{
	const unsigned count = SHARES * SHARE_INODES;
	if (ballast->disk.free_files < 2 * (uint64_t)count || ballast_has_inode(ballast, count - 1))
		return;
	mkdirat(ballast->directory_fd, BALLAST_INODES, 0700);
	for (unsigned n = 0; n < count; n++)
		mknodat(ballast->directory_fd, ballast_inode(n).text, S_IFREG | 0600, 0);
}

uint64_t ballast_restore(const struct config *config)
{
	AUTO(ballast_close) struct ballast ballast = ballast_open(config, O_CREAT);
	if (ballast.fd < 0)
		return 0;
	ballast_restore_inodes(&ballast);
	if (ballast.bytes >= ballast.wanted_bytes)
		return 0;
	uint64_t missing_bytes = ballast.wanted_bytes - ballast.bytes;
	if (ballast.disk.free_bytes < missing_bytes + MIN(ballast.share_bytes, ballast.wanted_bytes / SHARES))
		return missing_bytes;
	/* A filesystem that cannot reserve blocks gets no ballast. */
	int r = blocks_reserve(ballast.fd, ballast.bytes, ballast.wanted_bytes);
	return r == -ENOSPC || r == -EDQUOT ? missing_bytes : 0;
}
