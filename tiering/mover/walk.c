#include "mover/listing.h"
#include "mover/names.h"
#include "mover/orders.h"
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

static int walk_directory(struct walk *walk, uint64_t ino, struct progress *progress)
{
	struct inode directory;
	struct sleeper sleeper;
	if (index_get_inode(walk->tiers->index, ino, &directory) == -ENOENT)
		return 0;
	sleeper_init(&sleeper);
	int r = listing_need(walk->tiers, &directory, &sleeper.waiter);
	sleeper_again(&sleeper, &r, walk->err);
	TRY(r);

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
		return frozen_walk(tiers, ino, UINT64_MAX, visit, arg, progress, err);
	g_autoptr(GArray) directories = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct walk walk = {tiers, enter, visit, arg, directories, err};
	TRY(walk_inode(&walk, ino));
	for (unsigned next = 0; next < directories->len; next++)
		TRY(walk_directory(&walk, g_array_index(directories, uint64_t, next), progress));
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
