/* trash: copies that the index no longer names, until it is safe to unlink them. */
#pragma once

#include "engine/core/engine.h"

struct trash *trash_new(void);
void trash_free(struct trash *trash);

/* Removes a copy that the index no longer names; if it may have been the only one, after a sync (I8). A
 * failing drive's copies wait until it is restored. */
void trash_discard(struct engine *engine, const struct content *content);
/* The same for a part of a partial copy that holds no chunk. */
void trash_discard_part(struct drive *drive, struct local_name name);

void trash_note_restored(struct drive *drive);

int trash_empty(struct engine *engine, struct error *err);

/* In the background. Returns whether there is any. */
bool trash_empty_soon(struct engine *engine);
