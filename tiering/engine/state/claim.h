/* claim: only one thread at a time changes or examines a cold key. */
#pragma once

#include "engine/core/engine.h"

struct claims *claims_new(void);
void claims_free(struct claims *claims);

bool claim_try(struct engine *engine, const char *key);
/* Waits for the key, which this thread then holds at `rank` until it calls claim_end(). -ECANCELED once the
 * engine is stopping. */
int claim_wait(struct engine *engine, const char *key, enum rank rank);
void claim_end(struct engine *engine, const char *key, enum rank rank);
/* Ends one that claim_try() gave, on any thread. */
void claim_release(struct engine *engine, const char *key);
bool claim_is_held(struct engine *engine, const char *key);

/* Claims every key in a directory, and the directory, as each becomes free. No other tree that is claimed may
 * hold it. */
void claim_tree(struct engine *engine, const char *key);
/* Waits a moment for the earlier claims in it, other than `own_key`, to end. Returns whether they have. */
bool claim_await_tree(struct engine *engine, const char *key, const char *own_key);
void claim_release_tree(struct engine *engine, const char *key);
bool claim_is_in_tree(struct engine *engine, const char *key);
