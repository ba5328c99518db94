/* follow: lets an open handle read on when the cold file has only grown, as a log on another node does.
 *
 * Any other change makes a new inode. This one keeps it, since every byte that a handle has read is still the
 * file's (I5).
 */
#pragma once

#include "engine/core/engine.h"

/* May read the whole cold file. Not in a transaction. Returns whether the index now has `found` under `key`.
 */
bool follow_if_grown(struct engine *engine, const char *key, const struct object *found);
