/* chunk_move: a partial copy leaves a drive chunk by chunk, even while the file is open (I9). These take the
 * locks. */
#pragma once

#include "engine/files/chunk_map.h"
#include "evict.h"

/* Those of one file that an eviction has chosen so far. */
struct chosen_chunks {
	GHashTable *numbers;
	uint64_t cursor; /* Starts as 0. */
};

/* Finds the coldest of a few random chunks, from `first` on, that the eviction may take and has not chosen.
 * `chosen` may be NULL. The estimate is NAN if the file's own stands for its chunks. False if there is none.
 */
bool chunk_move_sample(struct chunk_map *map, const struct eviction *eviction, uint64_t first,
		       struct chosen_chunks *chosen, struct victim *ret);
/* Evicts such chunks of one file, to warm where `lower` is not NULL and gets them room. Returns the bytes
 * that have left. */
uint64_t chunk_move_evict(struct file *file, const struct eviction *eviction, const struct victim *victims,
			  unsigned count, const struct need *lower);

/* Moves the file's chunks on a drive to other drives of the tiers from `first` to `last`. `need` says what
 * each may displace. Those that get no room stay, with -ENOSPC. */
int chunk_move_part(struct file *file, struct drive *from, enum tier first, enum tier last,
		    const struct need *need, struct error *err);
