#include "change_watch.h"

struct change_watches {
	GList *list;
};

struct change_watches *change_watches_new(void)
{
	return g_new0(struct change_watches, 1);
}

void change_watch_add(struct engine *engine, struct change_watch *watch)
{
	engine->change_watches->list = g_list_prepend(engine->change_watches->list, watch);
}

void change_watch_remove(struct engine *engine, struct change_watch *watch)
{
	engine->change_watches->list = g_list_remove(engine->change_watches->list, watch);
}

void change_watch_note(struct engine *engine, enum change_kind kind, const char *key)
{
	for (GList *each = engine->change_watches->list; each; each = each->next) {
		const struct change_watch *watch = each->data;
		if (watch->kind == kind && g_str_has_prefix(key, watch->prefix))
			watch->changed(watch->arg, key);
	}
}
