#include "tree_cursor.h"

#include "engine/core/result.h"
#include "engine/namespace/listing.h"
#include "engine/state/live_policy.h"
#include "index/contents.h"
#include "index/namespace.h"

struct level {
	uint64_t directory;
	bool listed;
	char *after;
};

struct tree_cursor {
	GArray *levels;
	struct tree_cursor_file found; /* Its inode is 0 if there is none yet. */
};

static void level_clear(void *level)
{
	g_free(((struct level *)level)->after);
}

struct tree_cursor *tree_cursor_new(void)
{
	struct tree_cursor *tree_cursor = g_new0(struct tree_cursor, 1);
	tree_cursor->levels = g_array_new(FALSE, FALSE, sizeof(struct level));
	g_array_set_clear_func(tree_cursor->levels, level_clear);
	return tree_cursor;
}

void tree_cursor_free(void *tree_cursor)
{
	g_array_unref(((struct tree_cursor *)tree_cursor)->levels);
	g_free(tree_cursor);
}

void tree_cursor_enter(struct tree_cursor *tree_cursor, uint64_t directory, const char *after)
{
	struct level level = {directory, false, g_strdup(after)};
	g_array_append_val(tree_cursor->levels, level);
}

void tree_cursor_pass(struct tree_cursor *tree_cursor)
{
	tree_cursor->found.ino = 0;
}

/* -ENOENT at the directory's end, or if it is gone. */
static int tree_cursor_next_entry(struct engine *engine, struct level *level, bool lists, struct entry *ret)
{
	if (!level->listed) {
		struct inode directory;
		TRY(index_get_inode(engine->index, level->directory, &directory));
		if (directory.unlisted && lists)
			listing_await(engine, level->directory, URGENCY_PREFETCH, NULL);
		if (directory.unlisted)
			return NOT_YET;
		level->listed = true;
	}
	TRY(index_next_entry(engine->index, level->directory, level->after, ret));
	g_free(level->after);
	level->after = g_strdup(ret->name);
	return 0;
}

static void tree_cursor_consider(struct engine *engine, struct tree_cursor *tree_cursor, uint64_t ino)
{
	struct inode inode;
	struct content content;
	if (index_get_inode(engine->index, ino, &inode) == 0 &&
	    index_get_content(engine->index, inode.content, &content) == 0 &&
	    content.copy.form == COPY_NONE &&
	    live_policy_for_inode(engine, ino, RULE_BIT(RULE_PREFETCH)).settings.prefetch)
		tree_cursor->found = (struct tree_cursor_file){ino, content.size_bytes};
}

int tree_cursor_peek(struct engine *engine, struct tree_cursor *tree_cursor,
		     struct tree_cursor_search *search, struct tree_cursor_file *ret)
{
	for (GArray *levels = tree_cursor->levels; !tree_cursor->found.ino; search->looks--) {
		if (!levels->len)
			return -ENODATA;
		if (!search->looks)
			return NOT_YET;
		struct entry entry;
		int r = tree_cursor_next_entry(engine, &g_array_index(levels, struct level, levels->len - 1),
					       search->lists, &entry);
		if (r == -ENOENT)
			g_array_set_size(levels, levels->len - 1);
		else if (r < 0)
			return NOT_YET;
		else if (S_ISREG(entry.type))
			tree_cursor_consider(engine, tree_cursor, entry.ino);
		else if (S_ISDIR(entry.type) && search->descends)
			tree_cursor_enter(tree_cursor, entry.ino, "");
	}
	*ret = tree_cursor->found;
	return 0;
}
