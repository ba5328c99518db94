/* restamp: deciding about a cold file that has the size that was seen, but not the version.
 *
 * If it is the same, the index takes its new version, and the file keeps its copy, its pins and its changes.
 * Otherwise nothing is recorded, and the caller goes on to take it in as changed (I7).
 */
#pragma once

#include "engine/core/engine.h"

/* May read the whole cold file. Not in a transaction. Returns 1 if it took the new version. */
int restamp_if_same(struct engine *engine, const char *key, const struct object *found, struct error *err);

/* Call once `key` is removed, before that is recorded. A rename's destination may have been a link to it, and
 * so have a new ctime. */
void restamp_after_unlink(struct engine *engine, const char *key);

/* -ESTALE if the key no longer holds that object. */
int restamp_checksum(struct engine *engine, const char *key, const struct object *object,
		     struct checksum *ret, struct error *err);

/* Whether the object's bytes have this checksum: 1, 0 or a failure. */
int restamp_has_checksum(struct engine *engine, const char *key, const struct object *object,
			 const struct checksum *sum, struct error *err);

/* The same, for whatever checksum the index has of what it has seen under `key`. -ENODATA if it has none. */
int restamp_has_known_bytes(struct engine *engine, const char *key, const struct object *object,
			    struct error *err);

/* No object has this version. */
#define RESTAMP_NO_VERSION "none"

/* Records that in a copy of the cold tier, what was seen under `key` is `found`; or with NULL, is not there.
 */
int restamp_move(struct engine *engine, const char *key, const struct object *found, struct error *err);
