#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/placement/orders.h"
#include "mover/versions/holder.h"

#define WALK_PAGE 256

struct walk {
	struct tiers *tiers;
	walk_enter_fn *enter;
	walk_fn *visit;
	void *arg;
	GArray *directories;
	struct error *err;
};

/* What was removed meanwhile is passed over. */
static int walk_inode(struct walk *walk, uint64_t ino)
{
	struct inode inode;
	struct content content;
	int r = index_get_inode(walk->tiers->index, ino, &inode);
	if (r == 0 && S_ISDIR(inode.attributes.mode) && (!walk->enter || walk->enter(walk->arg, &inode)))
		g_array_append_val(walk->directories, ino);
	else if (r == 0 && inode.content &&
		 (r = index_get_content(walk->tiers->index, inode.content, &content)) == 0)
		return walk->visit(walk->arg, &inode, &content);
	return r == -EIO ? error_sys(walk->err, r, "cannot read the index") : 0;
}

static int walk_list(struct walk *walk, uint64_t ino)
{
	struct inode directory;
	struct sleeper sleeper;
	if (index_get_inode(walk->tiers->index, ino, &directory) == -ENOENT)
		return 0;
	sleeper_init(&sleeper);
	int r = listing_need(walk->tiers, &directory, &sleeper.waiter);
	sleeper_again(&sleeper, &r, walk->err);
	return r;
}

static int walk_directory(struct walk *walk, uint64_t ino, struct progress *progress)
{
	TRY(walk_list(walk, ino));
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	do {
		if (walk->tiers->stopping || !progress->report(progress))
			return -ECANCELED;
		if (names_next_page(walk->tiers->index, ino, page, WALK_PAGE) < 0)
			return error_sys(walk->err, -EIO, "cannot read the index");
		for (unsigned i = 0; i < page->len; i++)
			TRY(walk_inode(walk, g_array_index(page, struct entry, i).ino));
	} while (page->len == WALK_PAGE);
	return 0;
}

int walk_files(struct tiers *tiers, uint64_t ino, walk_fn *visit, void *arg, struct progress *progress,
	       struct error *err)
{
	return walk_some_files(tiers, ino, NULL, visit, arg, progress, err);
}

int walk_some_files(struct tiers *tiers, uint64_t ino, walk_enter_fn *enter, walk_fn *visit, void *arg,
		    struct progress *progress, struct error *err)
{
	if (ino_is_frozen(ino))
		return frozen_walk(tiers, ino, NULL, visit, arg, progress, err);
	g_autoptr(GArray) directories = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct walk walk = {tiers, enter, visit, arg, directories, err};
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
	TRY(walk_list(walk, ino));
	for (struct entry entry = {0}, last = {0};; last = entry) {
		if (walk->tiers->stopping || !progress->report(progress))
			return -ECANCELED;
		int r = index_next_entry(walk->tiers->index, ino, last.name, &entry);
		if (r < 0)
			return r == -ENOENT ? 0 : error_sys(walk->err, r, "cannot read the index");
		if (S_ISDIR(entry.type))
			g_tree_insert(pending, key_child(path, entry.name, true),
				      GSIZE_TO_POINTER(entry.ino));
		else if (S_ISREG(entry.type) && shard_takes_next(shard))
			TRY(walk_inode(walk, entry.ino));
	}
}

static bool walk_choose_frozen(void *shard, uint64_t number)
{
	return shard_takes_next(shard);
}

int walk_shard(struct tiers *tiers, uint64_t ino, struct shard *shard, walk_fn *visit, void *arg,
	       struct progress *progress, struct error *err)
{
	struct inode root;
	if (!shard->count)
		return walk_files(tiers, ino, visit, arg, progress, err);
	if (ino_is_frozen(ino))
		return frozen_walk(tiers, ino, &(struct frozen_choice){walk_choose_frozen, shard}, visit, arg,
				   progress, err);
	int r = index_get_inode(tiers->index, ino, &root);
	if (r < 0)
		return r == -EIO ? error_sys(err, r, "cannot read the index") : 0;
	struct walk walk = {tiers, NULL, visit, arg, NULL, err};
	if (!S_ISDIR(root.attributes.mode))
		return root.content && shard_takes_next(shard) ? walk_inode(&walk, ino) : 0;
	g_autoptr(GTree) pending = g_tree_new_full(walk_compare_paths, NULL, g_free, NULL);
	g_tree_insert(pending, g_strdup(""), GSIZE_TO_POINTER(ino));
	while (g_tree_nnodes(pending))
		TRY(walk_first_by_name(&walk, pending, shard, progress));
	return 0;
}

GArray *walk_roots(struct tiers *tiers, const GArray *inodes)
{
	g_autoptr(GHashTable) named = g_hash_table_new(NULL, NULL);
	GArray *roots = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	for (unsigned i = 0; i < inodes->len; i++)
		if (g_hash_table_add(named, GSIZE_TO_POINTER(g_array_index(inodes, uint64_t, i))))
			g_array_append_val(roots, g_array_index(inodes, uint64_t, i));
	unsigned kept = 0;
	for (unsigned i = 0; i < roots->len; i++) {
		uint64_t ino = g_array_index(roots, uint64_t, i);
		if (!names_is_within(tiers->index, names_parent(tiers->index, ino), named))
			g_array_index(roots, uint64_t, kept++) = ino;
	}
	return g_array_set_size(roots, kept);
}
