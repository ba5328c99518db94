/* pack_writer: storing an image from its start to its end, out of memory.
 *
 * Parts that an earlier try has stored are not stored again. A node has one writer at a time, which bounds
 * the memory. Its calls block, and are for a command's thread.
 */
#pragma once

#include "engine/progress.h"
#include "pack.h"
#include "version.h"

struct pack_writer;

/* `manifest` gives the layout, and need not be the version's own. -EALREADY if the version is packed. */
int pack_writer_begin(struct engine *engine, struct version *version, const struct manifest *manifest,
		      struct progress *progress, struct pack_writer **ret, struct error *err);
void pack_writer_free(struct pack_writer *writer);
static inline void pack_writer_free_scoped(struct pack_writer *const *writer)
{
	pack_writer_free(*writer);
}
#define AUTO_PACK_WRITER AUTO(pack_writer_free_scoped)

/* How much of the image, from its start, is known to be stored already. Those bytes may be left out. */
uint64_t pack_writer_resumed_bytes(const struct pack_writer *writer);
/* Where a regular file begins, by its number in the manifest. */
int pack_writer_find_file(const struct pack_writer *writer, uint64_t number, uint64_t *ret_offset_bytes,
			  struct error *err);
/* Each call's bytes lie after those of the one before. What is passed over is zeros. */
int pack_writer_add(struct pack_writer *writer, uint64_t offset_bytes, const char *data, size_t bytes,
		    struct error *err);
/* Publishes the pack, and gives it to the version. */
int pack_writer_finish(struct pack_writer *writer, struct error *err);
