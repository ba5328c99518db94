#include "mover/listing.h"
#include "mover/names.h"
#include "mover/orders.h"

#define WALK_PAGE 256

struct walk {
	struct tiers *tiers;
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
	if (r == 0 && S_ISDIR(inode.attributes.mode))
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
	g_autoptr(GArray) directories = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct walk walk = {tiers, visit, arg, directories, err};
	TRY(walk_inode(&walk, ino));
	for (unsigned next = 0; next < directories->len; next++)
		TRY(walk_directory(&walk, g_array_index(directories, uint64_t, next), progress));
	return 0;
}
