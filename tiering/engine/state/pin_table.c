#include "pin_table.h"

#include "base/clock.h"
#include "index/saved.h"
#include "names.h"

struct pin_table {
	atomic_bool any;
};

static bool pin_table_collect(void *list, uint64_t ino, const struct pinned *pinned)
{
	g_array_append_vals(list, &(struct listed_pin){ino, *pinned}, 1);
	return true;
}

GArray *pin_table_list(struct engine *engine)
{
	GArray *list = g_array_new(FALSE, FALSE, sizeof(struct listed_pin));
	index_scan_pins(engine->index, pin_table_collect, list);
	return list;
}

bool pin_has_expired(const struct pinned *pinned)
{
	return pinned->until_ns && pinned->until_ns <= clock_wall_ns();
}

uint64_t pin_table_find(struct engine *engine, uint64_t ino, struct pinned *ret)
{
	for (; ino && pin_table_any(engine); ino = names_parent(engine->index, ino))
		if (index_get_pin(engine->index, ino, ret) == 0 && !pin_has_expired(ret))
			return ino;
	return 0;
}

struct pin_table *pin_table_open(struct engine *engine)
{
	g_autoptr(GArray) list = pin_table_list(engine);
	struct pin_table *table = g_new0(struct pin_table, 1);
	table->any = list->len;
	return table;
}

bool pin_table_any(struct engine *engine)
{
	return engine->pin_table->any;
}

int pin_table_store(struct engine *engine, const GArray *inodes, const struct pinned *pinned,
		    struct error *err)
{
	{
		TRANSACTION(engine->index);
		for (unsigned i = 0; i < inodes->len; i++)
			index_set_pin(engine->index, g_array_index(inodes, uint64_t, i), pinned);
		TRY(index_commit(engine->index, err));
	}
	g_autoptr(GArray) list = pin_table_list(engine);
	engine->pin_table->any = list->len;
	return index_sync_all(engine->index, err);
}
