/* partial: storing, reading, moving and removing the chunks of a partial copy, whether or not the file is
 * open.
 *
 * A chunk is written, and then recorded with a stamp (I1). To remove one, its record goes and the index is
 * synced (I8); only then is it punched out. The daemon serves every reader of a partial copy, and checks
 * after each read that no chunk has left meanwhile, so none gets the zeros of a hole (I5).
 *
 * These do local I/O, and take the file's lock and the streams' unless they say otherwise. The caller has
 * seen to the room. OUTDATED means that the copy has changed meanwhile.
 */
#pragma once

#include "chunk_map.h"

/* Stores `count` chunks that the copy lacks, and that the caller has claimed. */
int partial_store(struct chunk_map *map, uint64_t first, uint64_t count, const char *data,
		  struct drive *drive, struct error *err);
/* Reads within one chunk. Needs the streams' lock, and lets go of it meanwhile. A part that cannot be read is
 * dropped. */
int partial_read(struct chunk_map *map, uint64_t offset_bytes, size_t bytes, char *out, struct error *err);

struct chunk_move {
	uint64_t chunk;
	struct drive *to; /* NULL to drop it. */
};
/* Takes chunks off a drive, except those that are claimed or no longer there. Gives the disk bytes that have
 * left. */
int partial_move(struct chunk_map *map, struct drive *from, const struct chunk_move *moves, unsigned count,
		 uint64_t *ret_bytes, struct error *err);

/* Drops the file's chunks on the drive that are stamped after `stamp`, so with 0 all. Then it frees whatever
 * a crash has left there that the index does not name. */
int partial_drop(struct file *file, struct drive *drive, uint64_t stamp, struct error *err);

/* Makes the copy plain, if one drive has all of it. That also happens as the last chunk arrives, unless the
 * file is being sampled: its handles could not be passed through anyway, and its chunks can still give way.
 * False if a user's pin on its start keeps it partial, which only a writer overrules. Needs the file's lock.
 */
bool partial_seal(struct chunk_map *map, bool for_write);
