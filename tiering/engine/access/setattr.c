#include "setattr.h"

#include "commit.h"
#include "engine/change.h"
#include "engine/files/copy.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/writing.h"
#include "engine/state/queue.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "open.h"
#include "refused.h"
#include "write.h"

#define SET_STORED (SET_MODE | SET_UID | SET_GID | SET_MTIME)

static uint32_t setattr_unprivileged(uint32_t mode)
{
	return S_ISDIR(mode) ? mode : mode & ~(uint32_t)(S_ISUID | (mode & S_IXGRP ? S_ISGID : 0));
}

static int setattr_store(struct call *call, uint64_t ino, const struct stat *wanted, unsigned set)
{
	TRANSACTION(call->engine->index);
	struct inode inode;
	TRY(call_load_inode(call, ino, &inode));
	struct attributes *attributes = &inode.attributes;
	uint32_t mode_before = attributes->mode;
	if (set & SET_UNPRIVILEGED)
		attributes->mode = setattr_unprivileged(attributes->mode);
	if (set & SET_MODE)
		attributes->mode = (attributes->mode & S_IFMT) | (wanted->st_mode & ALLPERMS);
	if (set & SET_UID)
		attributes->uid = wanted->st_uid;
	if (set & SET_GID)
		attributes->gid = wanted->st_gid;
	if (set & SET_ATIME)
		inode.atime_ns = clock_from_timespec(wanted->st_atim);
	if (set & SET_MTIME && !inode.content)
		attributes->mtime_ns = clock_from_timespec(wanted->st_mtim);
	inode.ctime_ns = clock_wall_ns();
	index_put_inode(call->engine->index, &inode);
	if (set & SET_STORED || attributes->mode != mode_before)
		TRY(queue_inode(call->engine, &inode));
	return index_commit(call->engine->index, &call->err);
}

int setattr_drop_privileges(struct call *call, uint64_t ino)
{
	struct inode inode;
	TRY(call_load_inode(call, ino, &inode));
	if (setattr_unprivileged(inode.attributes.mode) == inode.attributes.mode)
		return 0;
	/* The kernel does not expect the mode to change. */
	{
		TRANSACTION(call->engine->index);
		index_put_stale(call->engine->index, ino, "");
		TRY(index_commit(call->engine->index, &call->err));
	}
	TRY(setattr_store(call, ino, &(struct stat){0}, SET_UNPRIVILEGED));
	call->engine->hooks.stale(call->engine->hooks.arg);
	return 0;
}

/* As a writer that comes and goes, so that every rule for writers holds (I3). */
static int setattr_resize(struct call *call, struct file *file, off_t size_bytes)
{
	TRY(file_check_size(file, (uint64_t)size_bytes));
	TRY(file_open(call->engine, file->ino, (struct opening){.write = true, .truncate = !size_bytes},
		      &call->waiter, &call->err));
	int r = size_bytes ? file_truncate(file, size_bytes, &call->waiter, &call->err) : 0;
	file_close(call->engine, file->ino, true);
	return r;
}

static int setattr_file(struct call *call, uint64_t ino, const struct stat *wanted, unsigned set)
{
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(call->engine, ino, &file));
	if (set & SET_SIZE)
		TRY(setattr_resize(call, file, wanted->st_size));
	LOCKED(&file->lock);
	TRY(writing_record_stat(file, false, &call->err));
	if (set & SET_MTIME)
		return writing_set_mtime(file, clock_from_timespec(wanted->st_mtim), &call->err);
	return 0;
}

int setattr_run(struct call *call, uint64_t ino, const struct stat *wanted, unsigned set)
{
	struct inode inode;
	if (call->engine->read_only)
		return -EROFS;
	TRY(call_load_inode(call, ino, &inode));
	if (set & SET_SIZE && !file_has_writers(call->engine, ino))
		TRY(refused_write(call, ino));
	if (set & SET_STORED)
		TRY(refused_attributes(call, &inode));
	if (inode.content && set & (SET_SIZE | SET_MTIME))
		TRY(setattr_file(call, ino, wanted, set));
	TRY(setattr_store(call, ino, wanted, set));
	if (set & (SET_MODE | SET_UID | SET_GID))
		copy_relabel(call->engine, &inode);
	return 0;
}
