/* The shape of the heat tree: parents and file counts. */
#include "tree.h"

struct move {
	uint64_t directory;
	uint64_t parent;
};

static void directory_free(void *directory)
{
	g_free(((struct directory *)directory)->loose);
	g_free(directory);
}

struct heat_tree *heat_tree_new(void)
{
	struct heat_tree *tree = g_new0(struct heat_tree, 1);
	tree->tick_s = 1e-3;
	tree->directories = g_hash_table_new_full(g_int64_hash, g_int64_equal, directory_free, NULL);
	tree->changed = g_hash_table_new(NULL, NULL);
	tree->waiting = g_array_new(false, false, sizeof(struct move));
	return tree;
}

void heat_tree_free(struct heat_tree *tree)
{
	if (!tree)
		return;
	g_array_unref(tree->waiting);
	g_hash_table_unref(tree->changed);
	g_hash_table_unref(tree->directories);
	g_free(tree);
}

struct directory *tree_find(struct heat_tree *tree, uint64_t id)
{
	return g_hash_table_lookup(tree->directories, &id);
}

struct directory *tree_find_or_add(struct heat_tree *tree, uint64_t id)
{
	struct directory *directory = tree_find(tree, id);
	if (directory)
		return directory;
	directory = g_new0(struct directory, 1);
	directory->id = id;
	directory->parent = &tree->top;
	tree->top.children++;
	g_hash_table_add(tree->directories, directory);
	return directory;
}

struct directory *tree_loose(struct directory *directory)
{
	if (!directory->loose) {
		directory->loose = g_new0(struct directory, 1);
		directory->loose->parent = directory;
		directory->loose->files = directory->own_files;
	}
	return directory->loose;
}

void tree_mark_changed(struct heat_tree *tree, struct directory *directory)
{
	if (!directory->changed)
		g_hash_table_add(tree->changed, directory);
	directory->changed = true;
}

/* `files` wraps around to subtract. */
static void add_files(struct directory *directory, uint64_t files)
{
	for (; directory && files != 0; directory = directory->parent)
		directory->files += files;
}

/* Frees `directory` if it is removed and childless, and then its ancestors likewise. */
static void prune(struct heat_tree *tree, struct directory *directory)
{
	while (directory->removed && directory->children == 0) {
		struct directory *parent = directory->parent;
		parent->children--;
		g_hash_table_remove(tree->changed, directory);
		g_hash_table_remove(tree->directories, directory);
		directory = parent;
	}
}

static bool contains(const struct directory *outer, const struct directory *inner)
{
	if (outer->children == 0)
		return inner == outer;
	while (inner && inner != outer)
		inner = inner->parent;
	return inner != NULL;
}

/* Returns false, changing nothing, if the move would put a directory inside itself. */
static bool try_move(struct heat_tree *tree, struct move move)
{
	struct directory *directory = tree_find(tree, move.directory);
	struct directory *from = directory->parent;
	struct directory *to = move.parent == 0 ? &tree->top : tree_find_or_add(tree, move.parent);
	if (to == from)
		return true;
	if (contains(directory, to))
		return false;

	add_files(from, -directory->files);
	from->children--;
	directory->parent = to;
	to->children++;
	add_files(to, directory->files);
	if (from != &tree->top && directory->history.reads > 0) {
		/* The old parent's turns mean nothing under the new one. */
		directory->history.last_turn = to->history.reads;
		tree_mark_changed(tree, directory);
	}
	prune(tree, from);
	return true;
}

static void cancel_move(struct heat_tree *tree, uint64_t directory)
{
	for (unsigned i = tree->waiting->len; i-- > 0;)
		if (g_array_index(tree->waiting, struct move, i).directory == directory)
			g_array_remove_index(tree->waiting, i);
}

static void make_waiting_moves(struct heat_tree *tree)
{
	for (unsigned i = tree->waiting->len; i-- > 0;) {
		if (try_move(tree, g_array_index(tree->waiting, struct move, i))) {
			g_array_remove_index(tree->waiting, i);
			i = tree->waiting->len;
		}
	}
}

static void recount(struct directory *directory, uint64_t files)
{
	add_files(directory, files - directory->own_files);
	directory->own_files = files;
	if (directory->loose)
		directory->loose->files = files;
}

void heat_tree_set(struct heat_tree *tree, uint64_t directory, uint64_t parent, uint64_t files)
{
	struct directory *found = tree_find_or_add(tree, directory);
	found->removed = false;
	recount(found, files);

	struct move move = {directory, parent};
	cancel_move(tree, directory);
	g_array_append_val(tree->waiting, move);
	make_waiting_moves(tree);
}

void heat_tree_remove(struct heat_tree *tree, uint64_t directory)
{
	struct directory *found = tree_find(tree, directory);
	if (!found)
		return;
	cancel_move(tree, directory);
	recount(found, 0);
	found->removed = true;
	prune(tree, found);
}

uint64_t heat_tree_ancestor(struct heat_tree *tree, uint64_t directory, unsigned depth)
{
	const struct directory *found = tree_find(tree, directory);
	if (!found)
		return 0;
	unsigned level = 0;
	for (const struct directory *above = found->parent; above != &tree->top; above = above->parent)
		if (++level > depth)
			found = found->parent;
	return found->id;
}

uint64_t heat_tree_files(struct heat_tree *tree, uint64_t directory)
{
	const struct directory *found = tree_find(tree, directory);
	return found ? found->files : 0;
}
