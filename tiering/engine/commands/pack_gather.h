/* pack_gather: reading files of a version from the cold tier in parallel, and giving them to a pack's writer
 * in order. A file with a checksum is checked against it. */
#pragma once

#include "engine/versions/pack_writer.h"

struct pack_gather;

struct pack_gather *pack_gather_new(struct engine *engine, const struct version *from,
				    struct pack_writer *writer, struct progress *progress);
void pack_gather_free(struct pack_gather *gather);
static inline void pack_gather_free_scoped(struct pack_gather *const *gather)
{
	pack_gather_free(*gather);
}
#define AUTO_PACK_GATHER AUTO(pack_gather_free_scoped)

/* The file with that number in `from` goes to `offset_bytes` in the image. It counts in the progress. */
int pack_gather_add(struct pack_gather *gather, uint64_t number, const struct manifest_entry *entry,
		    uint64_t offset_bytes, struct error *err);
/* Returns once the writer has all that was added. */
int pack_gather_flush(struct pack_gather *gather, struct error *err);
