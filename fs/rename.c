/* A rename is one transaction, however large the tree. The cold tier follows later. */
#include "fs/operations.h"
#include "mover/cluster/consistency.h"
#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/placement/move.h"
#include "mover/placement/warmth.h"
#include "mover/writeback/queue.h"

#include <stdio.h>

#define PAGE_ENTRIES 256

/* The source or the destination. */
struct end {
	struct inode *parent;
	const char *name;
	bool taken;
	struct entry entry;
	struct inode inode;
};

struct renaming {
	struct inode parents[2];
	struct end from, to;
};

static int rename_load(struct request *request, struct end *end)
{
	int r = names_child(request->index, end->parent->ino, end->name, &end->entry, &end->inode);
	end->taken = r == 0;
	return r == -ENOENT ? 0 : r;
}

static int rename_check_key(struct request *request, const char *key)
{
	struct store *store = request->tiers->store;
	index_note_key_bytes(request->index, strlen(key));
	return strlen(key) >= KEY_BYTES ? -ENAMETOOLONG : store->ops->accepts(store, key);
}

/* Whether the cold tier could hold all that is below a directory, were its key `key`. */
static int rename_check_below(struct request *request, uint64_t ino, const char *key)
{
	struct inode directory;
	TRY(lookup_inode(request, ino, &directory));
	TRY(listing_need(request->tiers, &directory, &request->waiter));
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	do {
		TRY(names_next_page(request->index, ino, page, PAGE_ENTRIES));
		for (unsigned i = 0; i < page->len; i++) {
			const struct entry *entry = &g_array_index(page, struct entry, i);
			g_autofree char *below = key_child(key, entry->name, S_ISDIR(entry->type));
			TRY(rename_check_key(request, below));
			if (S_ISDIR(entry->type))
				TRY(rename_check_below(request, entry->ino, below));
		}
	} while (page->len == PAGE_ENTRIES);
	return 0;
}

/* Only a tree whose keys might pass the store's limit has to be walked. */
static int rename_check_tree(struct request *request, uint64_t ino, const char *from_key, const char *to_key)
{
	uint64_t longest = index_totals(request->index).key_bytes_max;
	uint64_t after = MAX(longest, strlen(from_key)) - strlen(from_key) + strlen(to_key);
	if (after > MIN(request->tiers->store->key_bytes_safe, KEY_BYTES - 1))
		return rename_check_below(request, ino, to_key);
	index_note_key_bytes(request->index, after);
	return 0;
}

/* Checks that the inode at `from` may have the name `to`, and queues the move. */
static int rename_queue(struct request *request, const struct end *from, const struct end *to)
{
	g_autofree char *from_key = NULL;
	g_autofree char *to_key = NULL;
	TRY(parent_key(request, from->parent, from->name, from->entry.type, &from_key));
	TRY(parent_new_key(request, to->parent, to->name, from->entry.type, &to_key));
	index_note_key_bytes(request->index, strlen(to_key));
	if (S_ISDIR(from->entry.type))
		TRY(rename_check_tree(request, from->inode.ino, from_key, to_key));
	if (names_type_is_stored(from->entry.type))
		queue_rename(request->tiers, from_key, to_key);
	/* The kernel would keep the name, and those below it, for as long as their old paths allowed. */
	if (consistency_of(request->tiers, to_key) &&
	    consistency_of(request->tiers, from_key) != SHARING_FULL) {
		index_put_stale(request->index, to->parent->ino, to->name);
		request->tiers->hooks.stale(request->fs);
	}
	return 0;
}

/* A listing under way sees a name that is replaced, or changed within its directory, exactly once. */
static void rename_place(struct request *request, struct end *from, const struct end *to)
{
	uint64_t cookie = to->taken                    ? to->entry.cookie
			  : from->parent == to->parent ? from->entry.cookie
						       : names_cookie_made(index_new_id(request->index));
	names_add(request->index, to->parent, to->name, cookie, &from->inode);
	from->inode.ctime_ns = clock_wall_ns();
	index_put_inode(request->index, &from->inode);
}

static int rename_commit(struct request *request, struct end *from, struct end *to, unsigned flags)
{
	bool exchange = flags & RENAME_EXCHANGE;
	if (!from->taken || (exchange && !to->taken))
		return -ENOENT;
	if (to->taken && flags & RENAME_NOREPLACE)
		return -EEXIST;
	if (to->taken && to->inode.ino == from->inode.ino)
		return 0;
	if (to->taken && !exchange && S_ISDIR(from->entry.type) != S_ISDIR(to->entry.type))
		return S_ISDIR(to->entry.type) ? -EISDIR : -ENOTDIR;

	TRY(rename_queue(request, from, to));
	if (exchange) {
		TRY(rename_queue(request, to, from));
		names_remove(request->index, to->parent, &to->entry, &to->inode);
	} else if (to->taken) {
		TRY(remove_name(request, to->parent, &to->entry, &to->inode));
	}
	names_remove(request->index, from->parent, &from->entry, &from->inode);
	rename_place(request, from, to);
	if (exchange)
		rename_place(request, to, from);
	names_put_modified(request->index, from->parent);
	if (to->parent != from->parent)
		names_put_modified(request->index, to->parent);
	return replay_commit(request, from->inode.ino);
}

static int rename_once(struct request *request, uint64_t from_parent, const char *from_name,
		       uint64_t to_parent, const char *to_name, unsigned flags)
{
	if (flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	/* Other nodes may have put files in either directory. */
	TRY(sharing_relist(request, from_parent, from_name, true, WAIT_CHECK_SOURCE));
	TRY(sharing_relist(request, to_parent, to_name, true, WAIT_CHECK));
	g_autofree struct renaming *renaming = g_new(struct renaming, 1);
	struct end *from = &renaming->from, *to = &renaming->to;
	from->parent = &renaming->parents[0];
	from->name = from_name;
	to->parent = &renaming->parents[to_parent != from_parent];
	to->name = to_name;
	{
		TRANSACTION(request->index);
		TRY(parent_load(request, from_parent, from->parent));
		TRY(parent_load(request, to_parent, to->parent));
		TRY(rename_load(request, from));
		TRY(rename_load(request, to));
		TRY(rename_commit(request, from, to, flags));
	}
	warmth_moved(request->tiers, from->inode.ino, from->inode.parent);
	move_relabel(request->tiers, &from->inode);
	if (to->taken)
		remove_finish(request, &to->inode);
	return 0;
}

static int rename_run(struct request *request, uint64_t from_parent, const char *from_name,
		      uint64_t to_parent, const char *to_name, unsigned flags)
{
	struct entry moved, back;
	if (!request->changed_ino)
		TRY(rename_once(request, from_parent, from_name, to_parent, to_name, flags));
	if (!consistency_in_use(request->tiers) ||
	    index_get_entry(request->index, to_parent, to_name, &moved) < 0)
		return 0;
	if (index_get_entry(request->index, from_parent, from_name, &back) < 0)
		back.type = moved.type;
	TRY(sharing_publish(request, to_parent, to_name, S_ISDIR(moved.type), WAIT_PUBLISH));
	return sharing_publish(request, from_parent, from_name, S_ISDIR(back.type), WAIT_PUBLISH_SOURCE);
}

void op_rename(fuse_req_t req, fuse_ino_t from_parent, const char *from_name, fuse_ino_t to_parent,
	       const char *to_name, unsigned flags)
{
	request_end(req, rename_run(request_of(req), from_parent, from_name, to_parent, to_name, flags));
}
