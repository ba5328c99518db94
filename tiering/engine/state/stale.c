#include "stale.h"

#include "index/pending.h"

void stale_mark(struct engine *engine, uint64_t ino, const char *name)
{
	index_put_stale(engine->index, ino, name);
	engine->hooks.stale(engine->hooks.arg);
}

static bool stale_note_found(void *any, uint64_t id, const struct stale *stale)
{
	*(bool *)any = true;
	return false;
}

bool stale_any(struct engine *engine)
{
	bool any = false;
	index_scan_stale(engine->index, 0, stale_note_found, &any);
	return any;
}
