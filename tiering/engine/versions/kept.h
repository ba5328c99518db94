/* kept: bytes that a version needs and their own key no longer has.
 *
 * A version names each file's bytes by key and cold version. Before any node replaces or removes that object
 * it copies it to a key made from those two, so a reader on any node can find it. These may all wait for the
 * cold tier.
 */
#pragma once

#include "engine/core/engine.h"
#include "manifest/manifest.h"

#define KEPT_FOLDER STORE_PRIVATE "kept/"
/* What the cold version of an imported file begins with. Its own key never had it. */
#define KEPT_IMPORTED "sha256-"

struct kept_key {
	char text[sizeof(KEPT_FOLDER) + 32];
};
struct kept_key kept_key(const char *key, const char *cold_version);
static inline const char *kept_name(const struct kept_key *key)
{
	return key->text + strlen(KEPT_FOLDER);
}

/* -ENOENT if it is missing, or is not as it was stored. */
int kept_stat(struct engine *engine, const struct kept_key *kept, uint64_t size_bytes, struct object *ret,
	      struct error *err);
/* These do nothing if it is there already. The first gives -ESTALE if the original is gone. */
int kept_copy(struct engine *engine, const char *key, const struct object *object, struct error *err);
int kept_put(struct engine *engine, const struct kept_key *kept, const struct store_source *source,
	     struct error *err);
/* Makes `wanted` an intact kept object with the bytes of `copied`, whose mtime may have been lost. */
int kept_adopt(struct engine *engine, const struct kept_key *copied, const struct kept_key *wanted,
	       struct error *err);

/* Whether `object`, at `key`, has the bytes of a version's file. It may read them. Returns 1, 0 or a failure.
 */
int kept_is_original(struct engine *engine, const char *key, const struct manifest_entry *entry,
		     const struct object *object, struct error *err);
/* The same, for whichever version has that file under `cold_version`. */
int kept_is_original_of(struct engine *engine, const char *key, const char *cold_version,
			const struct object *object, struct error *err);

/* Whether an entry has only the defaults that a listing gave, and its object keeps some readers out. */
bool kept_disproves(const struct manifest_entry *entry, const struct attributes *stored);

/* Whether a version needs it, or an intent might, going by the view as it is. Returns 1, 0 or a failure. */
int kept_is_needed(struct engine *engine, const char *key, const char *cold_version, struct error *err);

/* What one change to a key has found out. Starts as zeros. */
struct kept_check {
	bool safe;        /* Whatever the catalog says from now on. */
	uint64_t changes; /* Of the catalog. */
};
/* Call before replacing or removing `object` (I2). */
int kept_secure(struct engine *engine, const char *key, const struct object *object, struct kept_check *ret,
		struct error *err);
/* Call at the last moment. False if a version may have come to need it since. */
bool kept_still_secure(struct engine *engine, const char *key, const struct kept_check *check);
