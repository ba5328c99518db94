/* stage: getting a file ready for a reader who is about to open it, without giving it a place on flash.
 *
 * A local copy is read into the page cache. A cold file is fetched into memory, and asks for a place only
 * when it is really opened; so staging displaces nothing. Memory that others need is taken back.
 */
#pragma once

#include "engine/core/engine.h"

/* Starts on the file's first `bytes`, and does not wait for them. Fetched bytes stay for as long as
 * *ret_hold, which may be NULL. -ENOBUFS while memory is short; -EDQUOT once the day's egress is spent. */
int stage_file(struct engine *engine, uint64_t ino, uint64_t bytes, void **ret_hold);
/* The same for a range, in one request. Its bytes are not taken back, and go when the hold does. */
#define STAGE_RANGE_BYTES_MAX (8 * CHUNK_BYTES)
int stage_range(struct engine *engine, uint64_t ino, uint64_t offset_bytes, uint64_t bytes, void **ret_hold);
void stage_release(void *hold);
