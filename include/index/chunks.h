/* chunks: which drive has each chunk of a partial copy. The records go when the copy does.
 *
 * Changes need a transaction. They keep the copy and the checksum in *content in step, and the caller then
 * puts it. A copy that loses its last chunk becomes COPY_NONE.
 */
#pragma once

#include "index/index.h"

int index_get_chunk(struct index *index, const struct content *content, uint64_t chunk,
		    struct chunk_record *ret);
int index_scan_chunks(struct index *index, const struct content *content,
		      bool (*visit)(void *arg, uint64_t chunk, const struct chunk_record *record), void *arg);

/* Adds a chunk that the partial copy lacks, or with index_move_chunk() gives one another drive and stamp. */
void index_add_chunk(struct index *index, struct content *content, uint64_t chunk,
		     const struct chunk_record *record);
int index_move_chunk(struct index *index, struct content *content, uint64_t chunk,
		     const struct chunk_record *record);
/* A chunk of format 1 has no checksum of its own to take out of the copy's, so the whole copy goes with it.
 */
int index_remove_chunk(struct index *index, struct content *content, uint64_t chunk);
/* The same for all on `drive` that are stamped after `stamp`. Adds their numbers to `ret_chunks`, unless
 * NULL. */
int index_remove_chunks_on(struct index *index, struct content *content, unsigned drive, uint64_t stamp,
			   GArray *ret_chunks);
