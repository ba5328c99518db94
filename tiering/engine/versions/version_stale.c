#include "version_stale.h"

#include "engine/state/stale.h"
#include "pack.h"
#include "version_inode.h"
#include "version_source.h"

struct marking {
	struct engine *engine;
	const struct content *source;
	uint64_t ino; /* Of the next entry. */
	struct error *err;
};

static int marking_mark(const struct marking *marking, uint64_t ino)
{
	struct engine *engine = marking->engine;
	if (!engine->hooks.remembers || !engine->hooks.remembers(engine->hooks.arg, ino))
		return 0;
	TRANSACTION(engine->index);
	stale_mark(engine, ino, "");
	return index_commit(engine->index, marking->err);
}

/* It goes by size, as a source may have been renamed or linked since. */
static int marking_visit(void *arg, const struct manifest_entry *none, const struct manifest_entry *entry)
{
	struct marking *marking = arg;
	uint64_t ino = marking->ino++;
	if (!S_ISREG(entry->attributes.mode) ||
	    (!version_source_is_image(marking->source) && entry->size_bytes != marking->source->size_bytes))
		return 0;
	TRY(marking_mark(marking, ino));
	return marking_mark(marking, ino | VERSION_ALIAS_BIT);
}

int version_stale_mark(struct engine *engine, const struct content *source, struct error *err)
{
	g_autoptr(GPtrArray) versions = catalog_loaded(engine);
	for (unsigned i = 0; i < versions->len; i++) {
		const struct version *version = versions->pdata[i];
		g_autofree char *image_key = pack_key(&version->pack_name);
		if (!version->manifest ||
		    (version_source_is_image(source) && !g_str_equal(image_key, source->cold_key)))
			continue;
		struct marking marking = {engine, source, version_ino(version, 0), err};
		TRY(marking_mark(&marking, version_ino(version, VERSION_IMAGE_NUMBER)));
		TRY(manifest_merge(NULL, version->manifest, marking_visit, &marking));
	}
	return 0;
}
