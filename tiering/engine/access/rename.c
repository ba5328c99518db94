#include "rename.h"

#include "base/clock.h"
#include "base/key.h"
#include "base/log.h"
#include "commit.h"
#include "engine/files/copy.h"
#include "engine/files/durability.h"
#include "engine/files/heat_table.h"
#include "engine/namespace/listing.h"
#include "engine/state/freshness.h"
#include "engine/state/moved_trees.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/shared_scope.h"
#include "engine/state/stale.h"
#include "index/namespace.h"
#include "parent.h"
#include "refused.h"
#include "remove.h"

#define PAGE_ENTRIES 256

/* The source or the destination. */
struct end {
	struct inode *parent;
	const char *name;
	bool taken;
	struct entry entry;
	struct inode inode;
};

static int rename_load(struct call *call, struct end *end)
{
	int r = names_child(call->engine->index, end->parent->ino, end->name, &end->entry, &end->inode);
	end->taken = r == 0;
	return r == -ENOENT ? 0 : r;
}

static int rename_check_key(struct call *call, const char *key)
{
	struct store *store = call->engine->store;
	index_note_key_bytes(call->engine->index, strlen(key));
	return strlen(key) >= KEY_BYTES ? -ENAMETOOLONG : store->ops->accepts(store, key);
}

/* Whether the cold tier could hold all that is below a directory, were its key `key`. */
static int rename_check_below(struct call *call, uint64_t ino, const char *key)
{
	struct inode directory;
	TRY(call_load_inode(call, ino, &directory));
	TRY(listing_need(call->engine, &directory, &call->waiter));
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	do {
		TRY(names_next_page(call->engine->index, ino, page, PAGE_ENTRIES));
		for (unsigned i = 0; i < page->len; i++) {
			const struct entry *entry = &g_array_index(page, struct entry, i);
			g_autofree char *below = key_child(key, entry->name, S_ISDIR(entry->type));
			TRY(rename_check_key(call, below));
			if (S_ISDIR(entry->type))
				TRY(rename_check_below(call, entry->ino, below));
		}
	} while (page->len == PAGE_ENTRIES);
	return 0;
}

/* Only a tree whose keys might pass the store's limit has to be walked. */
static int rename_check_tree(struct call *call, uint64_t ino, const char *from_key, const char *to_key)
{
	uint64_t longest = index_totals(call->engine->index).key_bytes_max;
	uint64_t after = MAX(longest, strlen(from_key)) - strlen(from_key) + strlen(to_key);
	if (after > MIN(call->engine->store->key_bytes_safe, KEY_BYTES - 1))
		return rename_check_below(call, ino, to_key);
	index_note_key_bytes(call->engine->index, after);
	return 0;
}

/* Checks that the inode at `from` may have the name `to`, and queues the move. */
static int rename_queue(struct call *call, const struct end *from, const struct end *to)
{
	g_autofree char *from_key = NULL;
	g_autofree char *to_key = NULL;
	TRY(parent_key(call, from->parent, from->name, from->entry.type, &from_key));
	TRY(parent_new_key(call, to->parent, to->name, from->entry.type, &to_key));
	/* The kernel checks this by its own tree, which lacks a rename that write-back has just undone. */
	if (S_ISDIR(from->entry.type) && g_str_has_prefix(to_key, from_key))
		return -EINVAL;
	TRY(refused_rename(call, from_key, to_key, &from->inode));
	index_note_key_bytes(call->engine->index, strlen(to_key));
	if (S_ISDIR(from->entry.type))
		TRY(rename_check_tree(call, from->inode.ino, from_key, to_key));
	if (names_type_is_stored(from->entry.type))
		queue_rename(call->engine, from_key, to_key);
	/* The kernel would keep the name, and those below it, for as long as their old paths allowed. */
	if (consistency_of(call->engine, to_key) && consistency_of(call->engine, from_key) != SHARED_HERE)
		stale_mark(call->engine, to->parent->ino, to->name);
	return 0;
}

/* A listing under way sees a name that is replaced, or changed within its directory, exactly once. */
static void rename_place(struct call *call, struct end *from, const struct end *to)
{
	uint64_t cookie = to->taken                    ? to->entry.cookie
			  : from->parent == to->parent ? from->entry.cookie
						       : names_cookie_made(index_new_id(call->engine->index));
	names_add(call->engine->index, to->parent, to->name, cookie, &from->inode);
	from->inode.ctime_ns = clock_wall_ns();
	index_put_inode(call->engine->index, &from->inode);
}

static int rename_note_tree(struct call *call, const struct end *from, const struct end *to)
{
	g_autofree char *from_key = NULL;
	g_autofree char *to_key = NULL;
	TRY(parent_key(call, from->parent, from->name, S_IFDIR, &from_key));
	TRY(parent_key(call, to->parent, to->name, S_IFDIR, &to_key));
	moved_trees_add(call->engine, from->inode.ino, from_key, to_key);
	return 0;
}

static int rename_commit(struct call *call, struct end *from, struct end *to, unsigned flags)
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

	TRY(rename_queue(call, from, to));
	if (exchange) {
		TRY(rename_queue(call, to, from));
		names_remove(call->engine->index, to->parent, &to->entry, &to->inode);
	} else if (to->taken) {
		TRY(remove_name(call, to->parent, &to->entry, &to->inode));
	}
	names_remove(call->engine->index, from->parent, &from->entry, &from->inode);
	rename_place(call, from, to);
	if (exchange)
		rename_place(call, to, from);
	names_put_modified(call->engine->index, from->parent);
	if (to->parent != from->parent)
		names_put_modified(call->engine->index, to->parent);
	if (S_ISDIR(from->entry.type) && !exchange)
		TRY(rename_note_tree(call, from, to));
	return call_commit(call, from->inode.ino);
}

struct ends {
	struct inode parents[2];
	struct end from, to;
};

int rename_run(struct call *call, const struct renaming *renaming)
{
	g_autofree struct ends *ends = g_new(struct ends, 1);
	struct end *from = &ends->from, *to = &ends->to;
	from->parent = &ends->parents[0];
	from->name = renaming->from_name;
	to->parent = &ends->parents[renaming->to_parent != renaming->from_parent];
	to->name = renaming->to_name;
	{
		TRANSACTION(call->engine->index);
		TRY(parent_load(call, renaming->from_parent, from->parent));
		TRY(parent_load(call, renaming->to_parent, to->parent));
		TRY(rename_load(call, from));
		TRY(rename_load(call, to));
		TRY(rename_commit(call, from, to, renaming->flags));
	}
	if (S_ISDIR(from->entry.type) || (to->taken && S_ISDIR(to->entry.type)))
		freshness_doubt_facts(call->engine->freshness);
	heat_table_moved(call->engine, from->inode.ino, from->inode.parent);
	copy_relabel(call->engine, &from->inode);
	if (to->taken)
		remove_finish(call, &to->inode);
	struct error err;
	if (durability_note_renamed(call->engine, &from->inode, &err) < 0) /* The rename stands. */
		log_error("%s", err.text);
	return 0;
}
