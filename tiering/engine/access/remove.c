#include "remove.h"

#include "commit.h"
#include "engine/files/copy.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/orphans.h"
#include "engine/namespace/listing.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/refusals.h"
#include "engine/versions/pack_mounts.h"
#include "index/namespace.h"
#include "parent.h"
#include "refused.h"

int remove_name(struct call *call, struct inode *parent, const struct entry *entry, struct inode *inode)
{
	g_autofree char *key = NULL;
	if (inode->entries)
		return -ENOTEMPTY;
	if (S_ISDIR(entry->type) && pack_mounts_any_in(call->engine, inode->ino))
		return -EBUSY;
	TRY(listing_need(call->engine, inode, &call->waiter));
	TRY(parent_key(call, parent, entry->name, entry->type, &key));
	names_remove(call->engine->index, parent, entry, inode);
	inode->ctime_ns = clock_wall_ns();
	index_put_inode(call->engine->index, inode);
	if (names_type_is_stored(entry->type))
		queue_key(call->engine, key);
	return 0;
}

void remove_finish(struct call *call, const struct inode *inode)
{
	/* With no name left, its copy goes as soon as the kernel forgets it, unless it is open. */
	if (inode->names || file_has_writers(call->engine, inode->ino))
		copy_relabel(call->engine, inode);
	if (inode->names)
		heat_table_moved(call->engine, inode->ino, inode->parent);
	else
		orphans_add(call->engine, inode->ino);
}

static int remove_commit(struct call *call, uint64_t parent_ino, const char *name, bool directory,
			 struct inode *ret)
{
	TRANSACTION(call->engine->index);
	struct inode parent;
	struct entry entry;
	TRY(parent_load(call, parent_ino, &parent));
	TRY(names_child(call->engine->index, parent_ino, name, &entry, ret));
	if (S_ISDIR(entry.type) != directory)
		return directory ? -ENOTDIR : -EISDIR;
	if (refusals_any(call->engine)) {
		g_autofree char *key = NULL;
		TRY(parent_key(call, &parent, name, entry.type, &key));
		TRY(refused_remove(call, key, entry.type));
	}
	TRY(remove_name(call, &parent, &entry, ret));
	names_put_modified(call->engine->index, &parent);
	return call_commit(call, ret->ino);
}

int remove_run(struct call *call, uint64_t parent, const char *name, bool directory)
{
	struct inode inode;
	TRY(remove_commit(call, parent, name, directory, &inode));
	remove_finish(call, &inode);
	return 0;
}
