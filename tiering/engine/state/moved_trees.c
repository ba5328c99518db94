#include "moved_trees.h"

#include "base/key.h"
#include "engine/core/result.h"

/* Each upload looks through them all. */
#define TREES_MAX 65536

struct moved_trees {
	struct lock lock;
	GQueue all;
};

struct moved_trees *moved_trees_new(void)
{
	struct moved_trees *trees = g_new0(struct moved_trees, 1);
	trees->lock = LOCK_OF_RANK(RANK_LEAF);
	return trees;
}

static void moved_tree_free(void *arg)
{
	struct moved_tree *tree = arg;
	g_free(tree->from);
	g_free(tree->to);
	g_free(tree);
}

void moved_trees_free(struct moved_trees *trees)
{
	g_queue_clear_full(&trees->all, moved_tree_free);
	g_free(trees);
}

void moved_trees_add(struct engine *engine, uint64_t ino, const char *from_key, const char *to_key)
{
	struct moved_trees *trees = engine->moved_trees;
	LOCKED(&trees->lock);
	/* A rename waits for the other tasks in its tree, which need a thread to end on. */
	if (!engine->store->ops->rename || engine->store->parallelism < 2 || trees->all.length >= TREES_MAX)
		return;
	struct moved_tree *tree = g_new(struct moved_tree, 1);
	*tree = (struct moved_tree){ino, g_strdup(from_key), g_strdup(to_key)};
	g_queue_push_tail(&trees->all, tree);
}

static int moved_tree_compare_to_key(const void *tree, const void *key)
{
	return !g_str_has_prefix(key, ((const struct moved_tree *)tree)->from) &&
	       !g_str_has_prefix(key, ((const struct moved_tree *)tree)->to);
}

static bool moved_trees_overlap(const struct moved_tree *a, const struct moved_tree *b)
{
	return key_trees_overlap(a->from, b->from) || key_trees_overlap(a->from, b->to) ||
	       key_trees_overlap(a->to, b->from) || key_trees_overlap(a->to, b->to);
}

bool moved_trees_cover(struct engine *engine, const char *key)
{
	LOCKED(&engine->moved_trees->lock);
	return g_queue_find_custom(&engine->moved_trees->all, key, moved_tree_compare_to_key);
}

int moved_trees_take(struct engine *engine, const char *key, struct moved_tree **ret)
{
	LOCKED(&engine->moved_trees->lock);
	GList *link = g_queue_find_custom(&engine->moved_trees->all, key, moved_tree_compare_to_key);
	if (!link)
		return -ENOENT;
	struct moved_tree *first = link->data;
	for (; link; link = link->prev)
		if (moved_trees_overlap(link->data, first))
			first = link->data;
	if (first->taken)
		return NOT_YET;
	first->taken = true;
	*ret = first;
	return 0;
}

void moved_trees_give_back(struct engine *engine, struct moved_tree *tree, bool done)
{
	LOCKED(&engine->moved_trees->lock);
	tree->taken = false;
	if (done && g_queue_remove(&engine->moved_trees->all, tree))
		moved_tree_free(tree);
}
