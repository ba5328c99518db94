/* conflicts: the files that were changed both here and outside, for `status` and `flush`. */
#pragma once

#include "engine/core/engine.h"

struct conflicts *conflicts_new(void);
void conflicts_free(struct conflicts *conflicts);

/* `key` is where this node's version went. */
void conflicts_note(struct engine *engine, const char *key);
/* Adds to `found`, as new strings, those of these keys that a flush of `key` covers and that still exist. */
void conflicts_find(struct engine *engine, const char *key, GPtrArray *found);
/* Adds its fields to a status object; paths only with `names`. */
void conflicts_describe(struct engine *engine, json_t *status, bool names);
