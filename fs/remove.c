/* Taking names away. An inode outlives its last name until the kernel forgets it. */
#include "fs/operations.h"
#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/placement/move.h"
#include "mover/placement/warmth.h"
#include "mover/writeback/queue.h"

int remove_name(struct request *request, struct inode *parent, const struct entry *entry, struct inode *inode)
{
	g_autofree char *key = NULL;
	if (inode->entries)
		return -ENOTEMPTY;
	TRY(listing_need(request->tiers, inode, &request->waiter));
	TRY(parent_key(request, parent, entry->name, entry->type, &key));
	names_remove(request->index, parent, entry, inode);
	inode->ctime_ns = clock_wall_ns();
	index_put_inode(request->index, inode);
	if (names_type_is_stored(entry->type))
		queue_key(request->tiers, key);
	return 0;
}

void remove_finish(struct request *request, const struct inode *inode)
{
	/* With no name left, its copy goes as soon as the kernel forgets it, unless it is open. */
	if (inode->names || files_has_writers(request->tiers, inode->ino))
		move_relabel(request->tiers, inode);
	if (inode->names)
		warmth_moved(request->tiers, inode->ino, inode->parent);
	else
		orphans_add(request->tiers, inode->ino);
}

static int remove_commit(struct request *request, uint64_t parent_ino, const char *name, bool directory,
			 struct inode *ret)
{
	TRANSACTION(request->index);
	struct inode parent;
	struct entry entry;
	TRY(parent_load(request, parent_ino, &parent));
	TRY(names_child(request->index, parent_ino, name, &entry, ret));
	if (S_ISDIR(entry.type) != directory)
		return directory ? -ENOTDIR : -EISDIR;
	TRY(remove_name(request, &parent, &entry, ret));
	names_put_modified(request->index, &parent);
	return replay_commit(request, ret->ino);
}

static int remove_once(struct request *request, uint64_t parent, const char *name, bool directory)
{
	struct inode inode;
	if (!request->changed_ino) {
		TRY(directory ? sharing_relist(request, parent, name, false, WAIT_CHECK) : 0);
		TRY(remove_commit(request, parent, name, directory, &inode));
		remove_finish(request, &inode);
	}
	return sharing_publish(request, parent, name, directory, WAIT_PUBLISH);
}

void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	request_end(req, remove_once(request_of(req), parent, name, false));
}

void op_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	request_end(req, remove_once(request_of(req), parent, name, true));
}
