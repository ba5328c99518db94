/* What operations do on paths with shared consistency. On a mount that has none, each costs one atomic load.
 */
#include "fs/operations.h"
#include "mover/cluster/consistency.h"
#include "mover/namespace/names.h"

/* The key of `name` in a directory, or with no name, of the inode. NULL if that cannot matter. */
static char *sharing_key(struct request *request, uint64_t ino, const char *name, bool is_directory)
{
	g_autofree char *key = NULL;
	if (!consistency_in_use(request->tiers) || names_key_of(request->index, ino, &key) < 0)
		return NULL;
	return name ? key_child(key, name, is_directory) : g_steal_pointer(&key);
}

bool sharing_concerns(struct request *request, uint64_t ino)
{
	g_autofree char *key = sharing_key(request, ino, NULL, false);
	return key && consistency_of(request->tiers, key);
}

bool sharing_concerns_name(struct request *request, uint64_t parent, const char *name)
{
	g_autofree char *key = sharing_key(request, parent, name, false);
	return key && consistency_of_name(request->tiers, key);
}

void sharing_limit_caching(struct request *request, uint64_t parent, const char *name,
			   struct fuse_entry_param *entry)
{
	g_autofree char *key = sharing_key(request, parent, name, S_ISDIR(entry->attr.st_mode));
	enum sharing sharing = key ? consistency_of(request->tiers, key) : SHARING_NONE;
	if (sharing)
		entry->entry_timeout = sharing == SHARING_FULL ? 0 : CACHE_BRIEF_S;
}

int sharing_check(struct request *request, uint64_t parent, const char *name)
{
	g_autofree char *key = sharing_key(request, parent, name, false);
	return key ? consistency_check(request->tiers, key, &request->waiter) : 0;
}

int sharing_relist(struct request *request, uint64_t ino, const char *name, bool deep, enum wait_reason step)
{
	struct inode inode;
	g_autofree char *key = sharing_key(request, ino, name, true);
	if (!key || !key_is_directory(key) || names_resolve(request->index, key, &inode) < 0)
		return 0;
	return consistency_relist(request->tiers, key, deep, &request->waiter, step);
}

int sharing_publish(struct request *request, uint64_t ino, const char *name, bool is_directory,
		    enum wait_reason step)
{
	g_autofree char *key = sharing_key(request, ino, name, is_directory);
	return key && key[0] ? consistency_publish(request->tiers, key, &request->waiter, step) : 0;
}

static int sharing_close(struct request *request, uint64_t ino, uint64_t fh)
{
	/* A kernel that ignores NOFLUSH reports a reader's close too, while a writer is half way through. */
	const struct handle *handle = &request->fs->shared->handles[fh % TABLE_HANDLES];
	if (handle->fh != fh || !handle->write)
		return 0;
	AUTO_FILE struct file *file = files_find(request->tiers, ino);
	if (!file || !file->writers)
		return 0;
	TRY(sharing_publish(request, ino, NULL, false, WAIT_PUBLISH));
	file->closing_ns = clock_steady_ns();
	return 0;
}

void op_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct request *request = request_of(req);
	if (consistency_in_use(request->tiers))
		request_end(req, sharing_close(request, ino, info->fh));
	else
		fuse_reply_err(req, ENOSYS); /* A kernel that ignores NOFLUSH stops asking. */
}
