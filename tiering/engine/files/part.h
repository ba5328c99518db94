/* part: the life of one drive's file of a partial copy. It is made for its first chunk, and removed after its
 * last.
 *
 * Private to  files/part.c files/partial.c
 * Locking     These take the file's lock and the streams', unless they say otherwise.
 */
#pragma once

#include "chunk_map.h"

/* One use of a part, which keeps it from being made anew or removed. */
struct part_use {
	struct chunk_map *map;
	struct drive *drive;
	struct local_name name; /* The serial is 0 until it has begun. */
	bool unsynced;          /* The index on disk may still name chunks that have left the part. */
};

/* Returns whether the part has nothing that anybody needs. Needs the file's lock. */
bool part_begin(struct part_use *use);
/* Begins a use, and returns a descriptor to write with. */
int part_open(struct part_use *use, struct error *err);
/* Removes the part, if it has no chunk and no other use. One that is left unsynced stays for the next sweep.
 */
void part_end(const struct part_use *use);
#define AUTO_PART_USE AUTO(part_end)

/* The content, or OUTDATED if the use is no longer of its copy. Needs the file's lock and a transaction. */
int part_load(const struct part_use *use, struct content *ret);

/* These two remove records: of claimed chunks, and of all that are stamped after `stamp`. */
int part_drop(struct part_use *use, const GArray *chunks, struct error *err);
int part_drop_since(struct part_use *use, uint64_t stamp, struct error *err);
/* Drops every chunk, as the part is missing, short or unreadable. */
void part_lose(struct part_use *use, int cause);

/* Claims the chunks that have bytes in the part but are not held there, and adds them to `chunks`. */
void part_claim_strays(const struct part_use *use, GArray *chunks);
/* Syncs the index if need be, and frees the bytes of claimed chunks that the part no longer holds. */
int part_punch(struct part_use *use, const uint64_t *chunks, unsigned count, struct error *err);
/* If that sync has failed the claims stay, since a later punch would rely on it. */
void part_unclaim(const struct part_use *use, const GArray *chunks);
