/* follow: lets an open handle read on when the cold file has only grown, as a log on another node does.
 *
 * Any other change makes a new inode. This one keeps it, since every byte that a handle has read is still the
 * file's (I5).
 */
#pragma once

#include "engine/files/file.h"

/* Call with bytes that come from the cold tier. A file that gets no copy can then be followed too. */
void follow_note_fetched(struct file *file, const struct content *content, uint64_t offset_bytes,
			 const char *data, size_t bytes);

/* May read the whole cold file. Not in a transaction. Returns whether the index now has `found` under `key`.
 */
bool follow_if_grown(struct engine *engine, const char *key, const struct object *found);
