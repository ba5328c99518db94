/* external_check: asking the store about one key that is not as it was last seen. */
#pragma once

#include "engine/core/engine.h"

/* Asks the store about one key, and takes in the answer. Returns 1 if that changed anything. The caller has
 * the key's claim. */
int external_check(struct engine *engine, const char *key, struct error *err);

/* The same, but it waits for the claim, and lets go of it. */
int external_check_in_turn(struct engine *engine, const char *key, struct error *err);

/* Whether `key` had a file or symlink that was removed here, and that has yet to be written back. */
bool external_check_is_removed(struct engine *engine, const char *key);
/* Such a name is being saved again. What others have flushed under it is older than that save, and now counts
 * as seen. It waits for the claim. */
int external_check_supersede(struct engine *engine, const char *key, struct error *err);

/* A check has found `key` changed, so its directory is listed before its next use. */
void external_check_suspect_neighbours(struct engine *engine, const char *key);

/* These take the claim themselves, and return whether anything changed. */
bool external_check_if_free(struct engine *engine, const char *key);

bool external_check_when_free(struct engine *engine, const char *key);
