#include "walk.h"

#include "base/key.h"
#include "engine/core/waiter.h"
#include "engine/namespace/listing.h"
#include "engine/namespace/recheck.h"
#include "engine/namespace/standing.h"
#include "engine/state/names.h"
#include "engine/state/rights.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/verify.h"

#define WALK_PAGE 256
#define LISTINGS_AT_ONCE 16

struct walk {
	struct engine *engine;
	walk_enter_fn *enter;
	walk_fn *visit;
	void *arg;
	GArray *directories;
	struct error *err;
	const struct caller *user;
};

/* What was removed meanwhile is passed over. */
static int walk_inode(struct walk *walk, uint64_t ino)
{
	struct inode inode;
	struct content content;
	int r = index_get_inode(walk->engine->index, ino, &inode);
	if (r == 0 && !rights_may_read(walk->user, &inode.attributes))
		return 0;
	if (r == 0 && S_ISDIR(inode.attributes.mode) && (!walk->enter || walk->enter(walk->arg, &inode)))
		g_array_append_val(walk->directories, ino);
	else if (r == 0 && inode.content &&
		 (r = index_get_content(walk->engine->index, inode.content, &content)) == 0)
		return walk->visit(walk->arg, &inode, &content);
	return r == -EIO ? error_sys(walk->err, r, "cannot read the index") : 0;
}

static int walk_list(struct walk *walk, uint64_t ino)
{
	struct inode directory;
	struct blocking_waiter blocking_waiter;
	if (index_get_inode(walk->engine->index, ino, &directory) == -ENOENT)
		return 0;
	blocking_waiter_init(&blocking_waiter);
	int r = listing_need(walk->engine, &directory, &blocking_waiter.waiter);
	blocking_waiter_again(&blocking_waiter, &r, walk->err);
	return r;
}

static int walk_directory(struct walk *walk, uint64_t ino, struct progress *progress)
{
	TRY(walk_list(walk, ino));
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	do {
		if (walk->engine->stopping || !progress->report(progress))
			return -ECANCELED;
		if (names_next_page(walk->engine->index, ino, page, WALK_PAGE) < 0)
			return error_sys(walk->err, -EIO, "cannot read the index");
		for (unsigned i = 0; i < page->len; i++)
			TRY(walk_inode(walk, g_array_index(page, struct entry, i).ino));
	} while (page->len == WALK_PAGE);
	return 0;
}

int walk_files(struct engine *engine, uint64_t ino, walk_fn *visit, void *arg, struct progress *progress,
	       struct error *err)
{
	return walk_some_files(engine, ino, NULL, visit, arg, progress, err);
}

int walk_some_files(struct engine *engine, uint64_t ino, walk_enter_fn *enter, walk_fn *visit, void *arg,
		    struct progress *progress, struct error *err)
{
	if (ino_is_version(ino))
		return version_inode_walk(engine, ino, NULL, visit, arg, progress, err);
	g_autoptr(GArray) directories = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct walk walk = {engine, enter, visit, arg, directories, err, progress->user};
	TRY(walk_inode(&walk, ino));
	for (unsigned next = 0; next < directories->len; next++)
		TRY(walk_directory(&walk, g_array_index(directories, uint64_t, next), progress));
	return 0;
}

static int walk_compare_paths(const void *a, const void *b, void *unused)
{
	return strcmp(a, b);
}

/* `pending` holds directories, by their paths from the walk's root. */
static int walk_first_by_name(struct walk *walk, GTree *pending, struct shard *shard,
			      struct progress *progress)
{
	g_autofree char *path = g_tree_node_key(g_tree_node_first(pending));
	uint64_t ino = GPOINTER_TO_SIZE(g_tree_lookup(pending, path));
	g_tree_steal(pending, path);
	struct inode directory;
	if (index_get_inode(walk->engine->index, ino, &directory) == 0 &&
	    !rights_may_read(walk->user, &directory.attributes))
		return 0;
	TRY(walk_list(walk, ino));
	for (struct entry entry = {0}, last = {0};; last = entry) {
		if (walk->engine->stopping || !progress->report(progress))
			return -ECANCELED;
		int r = index_next_entry(walk->engine->index, ino, last.name, &entry);
		if (r < 0)
			return r == -ENOENT ? 0 : error_sys(walk->err, r, "cannot read the index");
		if (S_ISDIR(entry.type))
			g_tree_insert(pending, key_child(path, entry.name, true),
				      GSIZE_TO_POINTER(entry.ino));
		else if (S_ISREG(entry.type) && shard_takes_next(shard))
			TRY(walk_inode(walk, entry.ino));
	}
}

static bool walk_choose_entry(void *shard, uint64_t number)
{
	return shard_takes_next(shard);
}

int walk_shard(struct engine *engine, uint64_t ino, struct shard *shard, walk_fn *visit, void *arg,
	       struct progress *progress, struct error *err)
{
	struct inode root;
	if (!shard->count)
		return walk_files(engine, ino, visit, arg, progress, err);
	if (ino_is_version(ino))
		return version_inode_walk(engine, ino,
					  &(struct version_inode_choice){walk_choose_entry, shard}, visit,
					  arg, progress, err);
	int r = index_get_inode(engine->index, ino, &root);
	if (r < 0)
		return r == -EIO ? error_sys(err, r, "cannot read the index") : 0;
	struct walk walk = {engine, NULL, visit, arg, NULL, err, progress->user};
	if (!S_ISDIR(root.attributes.mode))
		return root.content && shard_takes_next(shard) ? walk_inode(&walk, ino) : 0;
	g_autoptr(GTree) pending = g_tree_new_full(walk_compare_paths, NULL, g_free, NULL);
	g_tree_insert(pending, g_strdup(""), GSIZE_TO_POINTER(ino));
	while (g_tree_nnodes(pending))
		TRY(walk_first_by_name(&walk, pending, shard, progress));
	return 0;
}

static bool walk_may_enter(const struct walk *walk, uint64_t ino, struct inode *ret)
{
	return !ino_is_version(ino) && index_get_inode(walk->engine->index, ino, ret) == 0 &&
	       S_ISDIR(ret->attributes.mode) && rights_may_read(walk->user, &ret->attributes);
}

static void walk_recheck(const struct walk *walk, const uint64_t *inos, unsigned count)
{
	struct engine *engine = walk->engine;
	g_autofree struct blocking_waiter *waiters = g_new(struct blocking_waiter, count);
	int results[LISTINGS_AT_ONCE] = {0};
	for (unsigned i = 0; i < count; i++) {
		struct inode directory;
		blocking_waiter_init(&waiters[i]);
		if (walk_may_enter(walk, inos[i], &directory) &&
		    !standing_of(engine, inos[i], USE_NONE).current)
			results[i] = recheck_directory(engine, inos[i], false, &waiters[i].waiter);
	}
	for (unsigned i = 0; i < count; i++)
		blocking_waiter_again(&waiters[i], &results[i], &(struct error){""});
}

static int walk_add_subdirectories(struct walk *walk, uint64_t ino)
{
	struct inode directory;
	if (!walk_may_enter(walk, ino, &directory) || !directory.subdirectories)
		return 0;
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	do {
		if (names_next_page(walk->engine->index, ino, page, WALK_PAGE) < 0)
			return error_sys(walk->err, -EIO, "cannot read the index");
		for (unsigned i = 0; i < page->len; i++)
			if (S_ISDIR(g_array_index(page, struct entry, i).type))
				g_array_append_val(walk->directories,
						   g_array_index(page, struct entry, i).ino);
	} while (page->len == WALK_PAGE);
	return 0;
}

int walk_catch_up(struct engine *engine, const GArray *roots, struct progress *progress, struct error *err)
{
	g_autoptr(GArray) directories = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_array_append_vals(directories, roots->data, roots->len);
	struct walk walk = {engine, NULL, NULL, NULL, directories, err, progress->user};
	for (unsigned next = 0; next < directories->len;) {
		if (engine->stopping || !progress->report(progress))
			return -ECANCELED;
		unsigned end = MIN(next + LISTINGS_AT_ONCE, directories->len);
		walk_recheck(&walk, &g_array_index(directories, uint64_t, next), end - next);
		for (; next < end; next++)
			TRY(walk_add_subdirectories(&walk, g_array_index(directories, uint64_t, next)));
	}
	return 0;
}

GArray *walk_roots(struct engine *engine, const GArray *inodes)
{
	g_autoptr(GHashTable) named = g_hash_table_new(NULL, NULL);
	GArray *roots = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	for (unsigned i = 0; i < inodes->len; i++)
		if (g_hash_table_add(named, GSIZE_TO_POINTER(g_array_index(inodes, uint64_t, i))))
			g_array_append_val(roots, g_array_index(inodes, uint64_t, i));
	unsigned kept = 0;
	for (unsigned i = 0; i < roots->len; i++) {
		uint64_t ino = g_array_index(roots, uint64_t, i);
		if (!names_is_within(engine->index, names_parent(engine->index, ino), named))
			g_array_index(roots, uint64_t, kept++) = ino;
	}
	return g_array_set_size(roots, kept);
}

#define PAGE_INODES 1024

static bool walk_collect(void *page, uint64_t ino)
{
	return g_array_append_val(page, ino)->len < PAGE_INODES;
}

int walk_inodes(struct engine *engine, inode_fn *visit, void *arg, struct progress *progress,
		struct error *err)
{
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	uint64_t ino = 0;
	do {
		if (engine->stopping || !progress->report(progress))
			return -ECANCELED;
		int r = index_scan_inodes(engine->index, ino, walk_collect, g_array_set_size(page, 0));
		for (unsigned i = 0; i < page->len && r != -EIO; i++) {
			struct inode inode;
			ino = g_array_index(page, uint64_t, i);
			if ((r = index_get_inode(engine->index, ino, &inode)) == 0)
				TRY(visit(arg, &inode));
		}
		if (r == -EIO)
			return error_sys(err, r, "cannot read the index");
	} while (page->len == PAGE_INODES);
	return 0;
}
