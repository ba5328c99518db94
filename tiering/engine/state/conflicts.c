#include "conflicts.h"

#include "base/text.h"

#define CONFLICTS_SHOWN 20

struct conflicts {
	struct lock lock;
	uint64_t count;
	json_t *recent;
};

struct conflicts *conflicts_new(void)
{
	struct conflicts *conflicts = g_new0(struct conflicts, 1);
	conflicts->lock = LOCK_OF_RANK(RANK_LEAF);
	conflicts->recent = json_array();
	return conflicts;
}

void conflicts_free(struct conflicts *conflicts)
{
	json_decref(conflicts->recent);
	g_free(conflicts);
}

void conflicts_note(struct engine *engine, const char *key)
{
	struct conflicts *conflicts = engine->conflicts;
	g_autofree char *path = text_escape(key);
	LOCKED(&conflicts->lock);
	conflicts->count++;
	json_array_append_new(conflicts->recent, json_string(path));
	if (json_array_size(conflicts->recent) > CONFLICTS_SHOWN)
		json_array_remove(conflicts->recent, 0);
}

void conflicts_describe(struct engine *engine, json_t *status, bool names)
{
	struct conflicts *conflicts = engine->conflicts;
	LOCKED(&conflicts->lock);
	json_object_set_new(status, "conflicts", json_integer((json_int_t)conflicts->count));
	if (names)
		json_object_set_new(status, "recent_conflicts", json_deep_copy(conflicts->recent));
}
