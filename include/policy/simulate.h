/* simulate: replays reads through the heat rule and the mover's way of using it, and through two yardsticks.
 * Pure: the same input and seed give the same counts.
 *
 * Ownership   Files are named by their place in the caller's array, which must outlive the simulation.
 */
#pragma once

#include "policy/heat.h"

enum simulated_tier {
	SIMULATED_HOT,
	SIMULATED_WARM,
	SIMULATED_COLD,
};

struct simulated_file {
	uint64_t directory;
	uint64_t size_bytes;
};

struct simulated_mount {
	const struct simulated_file *files;
	uint32_t file_count;
	uint64_t capacity_bytes[SIMULATED_COLD]; /* 0 for a tier that is absent */
};

struct simulated_counts {
	uint64_t reads[SIMULATED_COLD + 1]; /* by where the file was */
	uint64_t written_bytes[SIMULATED_COLD];
};

/* The share of reads that flash served; 0 if there were none. */
double simulated_hit_ratio(const struct simulated_counts *counts);

struct simulation;

/* Flash starts empty, and so does the tree: describe directories to simulation_tree() at any time. */
struct simulation *simulation_new(const struct simulated_mount *mount, uint32_t seed);
void simulation_free(struct simulation *simulation);
struct heat_tree *simulation_tree(struct simulation *simulation);
void simulation_read(struct simulation *simulation, uint32_t file, double now_s);
/* Stores a cold file without reading it, as `tierfs promote` does. False if it got no place. */
bool simulation_promote(struct simulation *simulation, uint32_t file, enum simulated_tier tier);
/* Passes all heat through its stored form. The tree is a new one, to be described again. */
void simulation_remount(struct simulation *simulation);
enum simulated_tier simulation_where(const struct simulation *simulation, uint32_t file);
/* The counts since the last call. */
struct simulated_counts simulation_take_counts(struct simulation *simulation);

enum yardstick {
	YARDSTICK_LRU,
	/* Belady's rule: drop whatever is read last, the newcomer included. It is the optimum for files of
	 * one size, and only a guide for others. */
	YARDSTICK_OPTIMAL,
};

/* Replays `reads` with hot and warm as one tier, reported as hot, and counts all but the first `skip`. */
struct simulated_counts yardstick_replay(enum yardstick yardstick, const struct simulated_mount *mount,
					 const uint32_t *reads, size_t count, size_t skip);
