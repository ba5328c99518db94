/* chunk_map: where the chunks of a file with no whole copy are on flash, and how hot they are. It mirrors the
 * index.
 *
 * Ownership  A map outlives the file's handles, since some loaders open their file again for each batch.
 * Those that nobody uses are kept within a share of the memory. A file has at most one that is not detached.
 * Locking    The streams' lock guards every map, and the functions here need it unless they say otherwise.
 * Where chunks are, and the serial, change only under the file's lock as well (partial.h).
 */
#pragma once

#include "file.h"
#include "policy/chunk_heat.h"

struct chunk_map {
	struct file *file;
	uint64_t size_bytes, generation, chunks; /* An empty file has one chunk here. */
	unsigned users;
	bool detached; /* The file has got a whole copy, or other bytes. */
	GList link;
	size_t memory_bytes;

	uint64_t serial; /* Of the partial copy, or of the one that is being begun; or 0. */
	uint64_t held_chunks;
	uint64_t removals; /* Rises before a chunk's bytes can leave a part, which a reader checks afterwards
			      (I5). */
	struct part {
		uint64_t chunks, disk_bytes;
		uint64_t end_bytes; /* It is at least this long. */
		unsigned users; /* They write to it or punch it, so it is neither made anew nor removed. */
	} parts[DRIVES_MAX];
	struct chunk_block **blocks;

	struct chunk_heat *heat; /* NULL until a chunk's read has counted. */
	bool sampled; /* Its latest read was no load of the whole, so its chunks' own heat judges them. */
	/* fetch/ sets these. */
	uint64_t kept_chunks; /* While there are fills, so many from the start are not evicted. */
	uint64_t filled_chunks,
		filled_stamp; /* The same for the last command, and when; see need.spare_from_stamp. */
	uint64_t sampled_misses, speculated_chunks,
		speculated_to; /* What earns a background fill; and its progress. */
};

/* The file's map, with one more user. Needs the file's lock and not the streams'. */
int chunk_map_get(struct file *file, const struct content *content, struct chunk_map **ret,
		  struct error *err);
/* The same with neither lock. *ret may be NULL if the file has no partial copy. */
int chunk_map_of_partial(struct file *file, struct chunk_map **ret, struct error *err);
/* Ends one use. Accepts NULL, and takes the lock itself. */
void chunk_map_put(struct chunk_map *map);
static inline void chunk_map_put_scoped(struct chunk_map *const *map)
{
	chunk_map_put(*map);
}
#define AUTO_CHUNK_MAP AUTO(chunk_map_put_scoped)

struct lock *chunk_map_lock(const struct chunk_map *map);

/* These take the lock themselves. */
/* Follows a change to the content; NULL if it has been deleted. Needs the file's lock. */
void chunk_map_note_content(struct file *file, const struct content *content);
void chunk_maps_free(struct engine *engine);
/* The content of a random file whose chunks are being sampled, or 0. */
uint64_t chunk_map_any_sampled(struct engine *engine);

/* The room that a chunk takes on a drive. */
static inline uint64_t chunk_map_disk_bytes(const struct chunk_map *map, uint64_t chunk)
{
	return local_disk_bytes(content_chunk_bytes(map->size_bytes, chunk, 1));
}

/* NULL if it is not on flash. */
struct drive *chunk_map_drive(const struct chunk_map *map, uint64_t chunk);
void chunk_map_set_drive(struct chunk_map *map, uint64_t chunk, const struct drive *drive);
/* A mark on a chunk that has come to a faster tier. The first read from there takes it. */
void chunk_map_mark_promoted(struct chunk_map *map, uint64_t chunk);
bool chunk_map_take_promoted(struct chunk_map *map, uint64_t chunk);
/* The drive that has most of them, or NULL. */
struct drive *chunk_map_main_drive(const struct chunk_map *map);
/* Forgets the copy. */
void chunk_map_clear(struct chunk_map *map);

/* Only the holder of a chunk's claim stores it, moves it or punches it out. False if another has that. */
bool chunk_map_claim(struct chunk_map *map, uint64_t chunk);
void chunk_map_unclaim(struct chunk_map *map, uint64_t chunk);
bool chunk_map_is_claimed(const struct chunk_map *map, uint64_t chunk);

/* How many chunks before `end` are on the drive; and the number of the one that has `rank` before it there.
 */
uint64_t chunk_map_count_on(const struct chunk_map *map, const struct drive *drive, uint64_t end);
uint64_t chunk_map_nth_on(const struct chunk_map *map, const struct drive *drive, uint64_t rank);

/* Notes a read of a chunk, and returns its estimate as a newcomer. */
double chunk_map_read(struct chunk_map *map, uint64_t chunk);
/* Its estimate as a resident of a sampled file. */
double chunk_map_next_read_s(const struct chunk_map *map, uint64_t chunk);
/* That of an average chunk, were all of the file to be sampled. */
double chunk_map_mean_next_read_s(const struct chunk_map *map);
/* Whether a sampled file has gone unread for longer than its habits explain. */
bool chunk_map_is_silent(const struct chunk_map *map);
