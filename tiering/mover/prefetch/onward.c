#include "mover/prefetch/onward.h"

#include "mover/namespace/listing.h"
#include "mover/namespace/names.h"
#include "mover/placement/rulebook.h"

struct level {
	uint64_t directory;
	bool listed;
	char *after;
};

struct onward {
	GArray *levels;
	struct onward_file found; /* Its inode is 0 if there is none yet. */
};

static void level_clear(void *level)
{
	g_free(((struct level *)level)->after);
}

struct onward *onward_new(void)
{
	struct onward *onward = g_new0(struct onward, 1);
	onward->levels = g_array_new(FALSE, FALSE, sizeof(struct level));
	g_array_set_clear_func(onward->levels, level_clear);
	return onward;
}

void onward_free(void *onward)
{
	g_array_unref(((struct onward *)onward)->levels);
	g_free(onward);
}

void onward_enter(struct onward *onward, uint64_t directory, const char *after)
{
	struct level level = {directory, false, g_strdup(after)};
	g_array_append_val(onward->levels, level);
}

void onward_pass(struct onward *onward)
{
	onward->found.ino = 0;
}

/* -ENOENT at the directory's end, or if it is gone. */
static int onward_next_entry(struct tiers *tiers, struct level *level, bool lists, struct entry *ret)
{
	if (!level->listed) {
		struct inode directory;
		TRY(index_get_inode(tiers->index, level->directory, &directory));
		if (directory.unlisted && lists)
			listing_await(tiers, level->directory, PRIORITY_PREFETCH, NULL);
		if (directory.unlisted)
			return -EAGAIN;
		level->listed = true;
	}
	TRY(index_next_entry(tiers->index, level->directory, level->after, ret));
	g_free(level->after);
	level->after = g_strdup(ret->name);
	return 0;
}

static void onward_consider(struct tiers *tiers, struct onward *onward, uint64_t ino)
{
	struct inode inode;
	struct content content;
	if (index_get_inode(tiers->index, ino, &inode) == 0 &&
	    index_get_content(tiers->index, inode.content, &content) == 0 && content.copy.form == COPY_NONE &&
	    rulebook_for_inode(tiers, ino, RULE_BIT(RULE_PREFETCH)).settings.prefetch)
		onward->found = (struct onward_file){ino, content.size_bytes};
}

int onward_peek(struct tiers *tiers, struct onward *onward, struct onward_search *search,
		struct onward_file *ret)
{
	for (GArray *levels = onward->levels; !onward->found.ino; search->looks--) {
		if (!levels->len)
			return -ENODATA;
		if (!search->looks)
			return -EAGAIN;
		struct entry entry;
		int r = onward_next_entry(tiers, &g_array_index(levels, struct level, levels->len - 1),
					  search->lists, &entry);
		if (r == -ENOENT)
			g_array_set_size(levels, levels->len - 1);
		else if (r < 0)
			return -EAGAIN;
		else if (S_ISREG(entry.type))
			onward_consider(tiers, onward, entry.ino);
		else if (S_ISDIR(entry.type) && search->descends)
			onward_enter(onward, entry.ino, "");
	}
	*ret = onward->found;
	return 0;
}
