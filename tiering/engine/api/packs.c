#include "engine/packs.h"

#include "engine/versions/pack_mounts.h"

GArray *engine_packs_wanted(struct engine *engine)
{
	return pack_mounts_wanted(engine);
}

void engine_pack_note_mount(struct engine *engine, uint64_t slot, const char *why_not)
{
	pack_mounts_note(engine, slot, why_not);
}
