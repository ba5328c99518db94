#include "engine/packs.h"

#include "engine/access/version_open.h"
#include "engine/journal.h"
#include "engine/state/names.h"
#include "engine/versions/pack_mounts.h"

GArray *engine_packs_wanted(struct engine *engine)
{
	GArray *wanted = pack_mounts_wanted(engine);
	for (unsigned i = wanted->len; i-- > 0;)
		if (version_open_is_spoilt(engine, g_array_index(wanted, struct wanted_pack, i).image_ino))
			g_array_remove_index(wanted, i);
	return wanted;
}

void engine_pack_note_mount(struct engine *engine, uint64_t slot, const char *why_not)
{
	pack_mounts_note(engine, slot, why_not);
}

int engine_pack_forget_name(struct engine *engine, const char *path, struct error *err)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	g_autofree char *directory_key = g_strndup(path, (size_t)(name - path));
	struct inode directory;
	if (names_resolve(engine->index, directory_key, &directory) < 0)
		return 0;
	return engine_add_stale(engine, &(struct stale_entry){directory.ino, name}, 1, err);
}
