/* version_pack: which versions are packed, and loading their packs. */
#pragma once

#include "engine/call.h"
#include "pack.h"
#include "version.h"

/* Whether the catalog lists its pack, going by the view as it is. Only then may its files' own objects go. */
bool version_is_packed(struct engine *engine, const struct version *version);

/* Sets version->pack if it is packed. It may wait for the cold tier. */
int version_pack_load(struct engine *engine, struct version *version, struct error *err);
/* Loads it from this record, whatever the view says. Nothing else may be using the version. */
int version_pack_load_from(struct engine *engine, struct version *version, const struct object *record,
			   struct error *err);
/* As version_pack_load() for a FUSE thread, so it may return PARKED. If the pack cannot be loaded, the log
 * says why, and the version is read as if it had none. */
int version_pack_await(struct engine *engine, struct version *version, struct waiter *waiter);

/* For a writer, which has the pack's local files to itself until it clears version->being_packed. -EALREADY
 * if the version is packed. */
int version_pack_claim(struct engine *engine, struct version *version);
/* Takes *pack, whose record has been published. */
int version_pack_adopt(struct engine *engine, struct version *version, struct pack **pack, struct error *err);

/* Whether the pack with that key is loaded or listed. */
bool version_pack_is_wanted(struct engine *engine, const char *key);
/* The version whose loaded pack has that key, with a reference; or NULL. */
struct version *version_pack_find(struct engine *engine, const char *key);

/* Makes the record of an image describe only that range of it, as if it were a file. It is only for reports.
 */
void version_pack_narrow(struct engine *engine, struct content *image, uint64_t offset_bytes, uint64_t bytes);
