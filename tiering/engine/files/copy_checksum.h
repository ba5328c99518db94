/* copy_checksum: sums a local copy's plain bytes, whatever form it has. Takes no lock: the caller finds out
 * afterwards whether the copy was changed or replaced meanwhile. */
#pragma once

#include "engine/core/engine.h"

/* Reads the copy of `content` that is open as `fd`, and sums what content->sum covers: all of its plain
 * bytes, or the chunks in all the parts of a partial copy. `proceed` is as in transfer.h, and may be NULL. A
 * copy that is cut short or does not decode gives -EIO. */
int copy_checksum(struct engine *engine, const struct content *content, int fd,
		  bool (*proceed)(void *arg, uint64_t chunk_bytes), void *arg, struct checksum *ret,
		  struct error *err);
