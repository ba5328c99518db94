#include "conflicts.h"

#include "base/text.h"
#include "flushes.h"
#include "names.h"

#define CONFLICTS_SHOWN 20
#define CONFLICTS_KEPT 4096

struct conflicts {
	struct lock lock;
	uint64_t count;
	GQueue keys; /* The latest last. */
};

struct conflicts *conflicts_new(void)
{
	struct conflicts *conflicts = g_new0(struct conflicts, 1);
	conflicts->lock = LOCK_OF_RANK(RANK_LEAF);
	return conflicts;
}

void conflicts_free(struct conflicts *conflicts)
{
	g_queue_clear_full(&conflicts->keys, g_free);
	g_free(conflicts);
}

void conflicts_note(struct engine *engine, const char *key)
{
	struct conflicts *conflicts = engine->conflicts;
	LOCKED(&conflicts->lock);
	conflicts->count++;
	g_queue_push_tail(&conflicts->keys, g_strdup(key));
	if (conflicts->keys.length > CONFLICTS_KEPT)
		g_free(g_queue_pop_head(&conflicts->keys));
}

void conflicts_find(struct engine *engine, const char *key, GPtrArray *found)
{
	struct inode inode;
	unsigned first = found->len;
	{
		LOCKED(&engine->conflicts->lock);
		for (GList *each = engine->conflicts->keys.head; each; each = each->next)
			if (flush_key_covers(key, each->data))
				g_ptr_array_add(found, g_strdup(each->data));
	}
	for (unsigned i = found->len; i > first; i--)
		if (names_resolve(engine->index, found->pdata[i - 1], &inode) == -ENOENT)
			g_ptr_array_remove_index(found, i - 1);
}

void conflicts_describe(struct engine *engine, json_t *status, bool names)
{
	struct conflicts *conflicts = engine->conflicts;
	LOCKED(&conflicts->lock);
	json_object_set_new(status, "conflicts", json_integer((json_int_t)conflicts->count));
	if (!names)
		return;
	json_t *recent = json_array();
	for (GList *each = conflicts->keys.tail; each && json_array_size(recent) < CONFLICTS_SHOWN;
	     each = each->prev) {
		g_autofree char *path = text_escape(each->data);
		json_array_insert_new(recent, 0, json_string(path));
	}
	json_object_set_new(status, "recent_conflicts", recent);
}
