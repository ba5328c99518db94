#include "setattr.h"

#include "commit.h"
#include "engine/change.h"
#include "engine/files/copy.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/writing.h"
#include "engine/state/queue.h"
#include "engine/state/rights.h"
#include "engine/state/stale.h"
#include "index/namespace.h"
#include "open.h"
#include "refused.h"
#include "verdict.h"
#include "write.h"

#define SET_ACCESS (SET_MODE | SET_UID | SET_GID)
#define SET_STORED (SET_ACCESS | SET_MTIME)

static uint32_t setattr_unprivileged(uint32_t mode)
{
	return S_ISDIR(mode) ? mode : mode & ~(uint32_t)(S_ISUID | (mode & S_IXGRP ? S_ISGID : 0));
}

/* Needs a transaction, and commits it. */
static int setattr_commit(struct call *call, uint64_t ino, const struct stat *wanted, unsigned set)
{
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
	if (set & SET_ACCESS)
		attributes->defaulted = false;
	inode.mode_set |= set & SET_MODE;
	inode.gid_set |= set & SET_GID;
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

static int setattr_store(struct call *call, uint64_t ino, const struct stat *wanted, unsigned set)
{
	TRANSACTION(call->engine->index);
	return setattr_commit(call, ino, wanted, set);
}

int setattr_drop_privileges(struct call *call, uint64_t ino)
{
	struct inode inode;
	TRY(call_load_inode(call, ino, &inode));
	if (setattr_unprivileged(inode.attributes.mode) == inode.attributes.mode)
		return 0;
	TRANSACTION(call->engine->index);
	stale_mark(call->engine, ino, ""); /* The kernel does not expect the mode to change. */
	return setattr_commit(call, ino, &(struct stat){0}, SET_UNPRIVILEGED);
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
	if (set & SET_STORED || (set & SET_SIZE && !file_has_writers(call->engine, ino)))
		TRY(verdict_on_change(call, ino, set & SET_ACCESS));
	TRY(call_load_inode(call, ino, &inode));
	if (set & SET_SIZE && !file_has_writers(call->engine, ino))
		TRY(refused_write(call, ino));
	if (set & SET_STORED)
		TRY(refused_attributes(call, &inode));
	if (inode.content && set & (SET_SIZE | SET_MTIME))
		TRY(setattr_file(call, ino, wanted, set));
	TRY(setattr_store(call, ino, wanted, set));
	if (set & SET_ACCESS)
		copy_relabel(call->engine, &inode);
	return 0;
}

/* The kernel leaves this rule to us: nobody may open up a set-group-ID file of a group that is not theirs. */
static bool setattr_may_keep_sgid(struct call *call, const struct attributes *attributes)
{
	struct caller user;
	if (!(attributes->mode & S_ISGID) || call->uid == 0)
		return true;
	call->identify(call, &user);
	return rights_in_group(&user, attributes->gid);
}

static int setattr_store_acl(struct call *call, uint64_t ino, enum acl_kind kind, const char *value,
			     size_t bytes, bool keeps_sgid)
{
	TRANSACTION(call->engine->index);
	struct inode inode;
	TRY(call_load_inode(call, ino, &inode));
	struct attributes before = inode.attributes;
	TRY(acl_from_xattr(&inode.attributes, kind, value, bytes));
	if (!keeps_sgid)
		inode.attributes.mode &= ~(uint32_t)S_ISGID;
	if (!attributes_grant_alike(&before, &inode.attributes)) {
		inode.attributes.defaulted = false;
		inode.mode_set = true;
		TRY(queue_inode(call->engine, &inode));
	}
	inode.ctime_ns = clock_wall_ns();
	index_put_inode(call->engine->index, &inode);
	return index_commit(call->engine->index, &call->err);
}

int setattr_acl(struct call *call, uint64_t ino, enum acl_kind kind, const char *value, size_t bytes)
{
	struct inode inode;
	if (call->engine->read_only || !call->checks_acls || call->engine->store->lacks_acls)
		return call->engine->read_only ? -EROFS : -EOPNOTSUPP;
	TRY(verdict_on_change(call, ino, true));
	TRY(call_load_inode(call, ino, &inode));
	TRY(refused_attributes(call, &inode));
	bool keeps_sgid = kind != ACL_KIND_ACCESS || !bytes || setattr_may_keep_sgid(call, &inode.attributes);
	TRY(setattr_store_acl(call, ino, kind, value, bytes, keeps_sgid));
	copy_relabel(call->engine, &inode);
	return 0;
}
