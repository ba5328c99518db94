/* Sizes, modes, owners and times. Doing one of these twice is harmless. */
#include "fs/operations.h"
#include "mover/health.h"
#include "mover/placement/move.h"
#include "mover/reading/open.h"
#include "mover/writeback/queue.h"
#include "mover/writeback/written.h"

/* libfuse keeps FATTR_KILL_SUIDGID to itself, and no flag of its own has this bit. */
#define SET_UNPRIVILEGED (1 << 30)
#define SET_STORED (FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID | FUSE_SET_ATTR_MTIME)

static uint32_t setattr_unprivileged(uint32_t mode)
{
	return S_ISDIR(mode) ? mode : mode & ~(uint32_t)(S_ISUID | (mode & S_IXGRP ? S_ISGID : 0));
}

static int setattr_store(struct request *request, uint64_t ino, const struct stat *wanted, int set)
{
	TRANSACTION(request->index);
	struct inode inode;
	TRY(lookup_inode(request, ino, &inode));
	struct attributes *attributes = &inode.attributes;
	uint32_t mode_before = attributes->mode;
	if (set & SET_UNPRIVILEGED)
		attributes->mode = setattr_unprivileged(attributes->mode);
	if (set & FUSE_SET_ATTR_MODE)
		attributes->mode = (attributes->mode & S_IFMT) | (wanted->st_mode & ALLPERMS);
	if (set & FUSE_SET_ATTR_UID)
		attributes->uid = wanted->st_uid;
	if (set & FUSE_SET_ATTR_GID)
		attributes->gid = wanted->st_gid;
	if (set & FUSE_SET_ATTR_ATIME)
		inode.atime_ns = clock_from_timespec(wanted->st_atim);
	if (set & FUSE_SET_ATTR_MTIME && !inode.content)
		attributes->mtime_ns = clock_from_timespec(wanted->st_mtim);
	inode.ctime_ns = clock_wall_ns();
	index_put_inode(request->index, &inode);
	if (set & SET_STORED || attributes->mode != mode_before)
		TRY(queue_inode(request->tiers, &inode));
	return index_commit(request->index, &request->err);
}

int setattr_drop_privileges(struct request *request, uint64_t ino)
{
	struct inode inode;
	TRY(lookup_inode(request, ino, &inode));
	if (setattr_unprivileged(inode.attributes.mode) == inode.attributes.mode)
		return 0;
	/* The kernel does not expect the mode to change. */
	{
		TRANSACTION(request->index);
		index_put_stale(request->index, ino, "");
		TRY(index_commit(request->index, &request->err));
	}
	TRY(setattr_store(request, ino, &(struct stat){0}, SET_UNPRIVILEGED));
	request->tiers->hooks.stale(request->fs);
	return 0;
}

static int setattr_resize_copy(struct request *request, struct file *file, off_t size_bytes)
{
	AUTO_COPY_FD struct copy_fd copy = file_descriptor(file, true);
	int r = copy.fd < 0 ? copy.fd : ftruncate(copy.fd, size_bytes) < 0 ? -errno : 0;
	if (r < 0 && r != -EFBIG && r != -EINVAL)
		return health_local_error(request->tiers, file->tier, r, "truncate a file", &request->err);
	return r;
}

/* As a writer that comes and goes, so that every rule for writers holds (I3). */
static int setattr_resize(struct request *request, struct file *file, off_t size_bytes)
{
	TRY(file_open(request->tiers, file->ino, (struct opening){.write = true, .truncate = !size_bytes},
		      &request->waiter, &request->err));
	int r = size_bytes ? setattr_resize_copy(request, file, size_bytes) : 0;
	file_close(request->tiers, file->ino, true);
	return r;
}

static int setattr_file(struct request *request, uint64_t ino, const struct stat *wanted, int set)
{
	AUTO_FILE struct file *file = NULL;
	TRY(files_get(request->tiers, ino, &file));
	if (set & FUSE_SET_ATTR_SIZE)
		TRY(setattr_resize(request, file, wanted->st_size));
	LOCKED(&file->lock);
	TRY(written_absorb(file, false, &request->err));
	if (set & FUSE_SET_ATTR_MTIME)
		return written_set_mtime(file, clock_from_timespec(wanted->st_mtim), &request->err);
	return 0;
}

static int setattr_run(struct request *request, uint64_t ino, struct stat *wanted, int set)
{
	/* An empty request is how the kernel asks for privileges to go before a write. */
	const struct fuse_setattr_in *raw = request_body(request);
	if (raw->valid & FATTR_KILL_SUIDGID || !(raw->valid & ~(uint32_t)(FATTR_FH | FATTR_LOCKOWNER)))
		set |= SET_UNPRIVILEGED;
	if (set & FUSE_SET_ATTR_ATIME_NOW)
		wanted->st_atim = clock_to_timespec(clock_wall_ns());
	if (set & FUSE_SET_ATTR_MTIME_NOW)
		wanted->st_mtim =
			set & FUSE_SET_ATTR_ATIME_NOW ? wanted->st_atim : clock_to_timespec(clock_wall_ns());

	struct inode inode;
	if (request->tiers->read_only)
		return -EROFS;
	TRY(lookup_inode(request, ino, &inode));
	if (inode.content && set & (FUSE_SET_ATTR_SIZE | FUSE_SET_ATTR_MTIME))
		TRY(setattr_file(request, ino, wanted, set));
	TRY(setattr_store(request, ino, wanted, set));
	if (set & (FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID))
		move_relabel(request->tiers, &inode);
	return 0;
}

static int setattr_and_reply(struct request *request, uint64_t ino, struct stat *wanted, int set)
{
	if (!(request->waiter.waited & WAIT_PUBLISH))
		TRY(setattr_run(request, ino, wanted, set));
	if (!files_has_writers(request->tiers, ino)) /* Otherwise their close does it. */
		TRY(sharing_publish(request, ino, NULL, false, WAIT_PUBLISH));
	return lookup_reply_attributes(request, ino);
}

void op_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *wanted, int set, struct fuse_file_info *info)
{
	request_end(req, setattr_and_reply(request_of(req), ino, wanted, set));
}
