/* chunk_heat: how long until a chunk of a large file is read again. Pure: no I/O, no locks; time is an
 * argument.
 *
 * Sampling is random, so equally hot chunks get unequal counts. A chunk that asks for room is therefore taken
 * to be as cold as its count allows, and one that has room as hot. docs/contributing/heuristics.md has more.
 *
 * Time     Ticks of the mount's heat tree: call heat_tick() for each read of a chunk. Estimates are in ticks
 *          too. Multiplied by heat_tick_s() they compete with files', through victims.h.
 * A read   Reads that follow one another through a chunk are one read of it.
 * Memory   8 bytes for each chunk, and at most 8 MiB: in a file of over 1 TiB, neighbours are counted
 *          together.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One file's. */
struct chunk_heat;

/* `flash_chunks` is how many hot and warm could hold, which sets how long reads are remembered. */
struct chunk_heat *chunk_heat_new(uint64_t chunks, uint64_t flash_chunks);
void chunk_heat_free(struct chunk_heat *heat);
size_t chunk_heat_memory_bytes(const struct chunk_heat *heat);

struct chunk_read {
	uint64_t chunk, tick;
	bool hit;             /* The chunk is on flash. */
	uint64_t held_chunks; /* How many of the file's are. */
};

/* Notes a read, and returns the chunk's estimate as a newcomer: to flash, or from warm to hot. That is
 * INFINITY for a first read, which gets only free room. */
double chunk_heat_read(struct chunk_heat *heat, const struct chunk_read *read);
/* The chunk has been given a place on flash. */
void chunk_heat_keep(struct chunk_heat *heat, uint64_t chunk);
/* Its estimate as a resident. */
double chunk_heat_next_read_ticks(const struct chunk_heat *heat, uint64_t chunk, uint64_t tick);
/* That of the average chunk, were all of the file in use. */
double chunk_heat_mean_ticks(const struct chunk_heat *heat, uint64_t tick);
/* Whether the file has gone unread, while others were read, for longer than its habits explain. */
bool chunk_heat_is_silent(const struct chunk_heat *heat, uint64_t tick);
