/* simulate: replays accesses through the heat rule, the rules' settings and the engine's way of using them.
 * Pure: the same input and seed give the same counts.
 *
 * Ownership   Files are named by their place in the caller's array, which must outlive the simulation.
 */
#pragma once

#include "base/object.h"
#include "policy/heat.h"
#include "policy/rules.h"

enum simulated_form {
	SIMULATED_WHOLE,
	/* It takes no room itself, and a read of it is only its open. Its chunks that are used stand among
	 * the files. */
	SIMULATED_CHUNKED,
	SIMULATED_CHUNK,
};

struct simulated_file {
	uint64_t directory;
	uint64_t size_bytes;
	uint32_t slack_bytes; /* What it takes on flash beyond its size. */
	uint32_t rule_result; /* Its place among the mount's rule results. */
	enum simulated_form form;
	uint32_t whole; /* A chunk's file, and its number there. */
	uint64_t chunk;
};

enum simulated_kind {
	SIMULATED_READ,
	SIMULATED_HOLD, /* The file is still open, which adds heat and is no read. */
	SIMULATED_WRITE,
};

enum simulated_way {
	SIMULATED_RECORD,
	SIMULATED_RUN,  /* Part of a sequential read. */
	SIMULATED_LOAD, /* Part of one from the start of the file. */
};

struct simulated_access {
	uint32_t file;
	enum simulated_kind kind;
	double time_s;
	/* For a read of a chunk. */
	uint32_t bytes;
	enum simulated_way way;
};

struct simulated_mount {
	const struct simulated_file *files;
	uint32_t file_count;
	uint64_t capacity_bytes[LOCAL_TIERS];   /* 0 for a tier that is absent */
	const struct rule_result *rule_results; /* NULL if there are no rules */
	uint32_t rule_result_count;
};

struct simulated_counts {
	uint64_t reads[TIER_COUNT];    /* by where the file was */
	uint64_t rereads, reread_hits; /* of files that had been read or written before */
	uint64_t read_bytes[TIER_COUNT], reread_bytes, reread_hit_bytes; /* the same, by file or by chunk */
	uint64_t written_bytes[LOCAL_TIERS];
	uint64_t moved_bytes; /* of those, between hot and warm */
	uint64_t fetched_bytes, gets, uploaded_bytes, puts;
};

static inline uint64_t simulated_disk_bytes(const struct simulated_file *file)
{
	return file->form == SIMULATED_CHUNKED ? 0 : file->size_bytes + file->slack_bytes;
}

struct simulation;

/* Flash starts empty, and so does the tree: describe directories to simulation_tree() at any time. */
struct simulation *simulation_new(const struct simulated_mount *mount, uint32_t seed);
void simulation_free(struct simulation *simulation);
struct heat_tree *simulation_tree(struct simulation *simulation);
void simulation_access(struct simulation *simulation, const struct simulated_access *access);
/* Fetches a cold file into free room without reading it, as `tierfs promote` does. False if there is none. */
bool simulation_promote(struct simulation *simulation, uint32_t file, enum tier tier);
/* Passes all heat through its stored form. The tree is a new one, to be described again. */
void simulation_remount(struct simulation *simulation);
enum tier simulation_where(const struct simulation *simulation, uint32_t file);
/* The counts since the last call. */
struct simulated_counts simulation_take_counts(struct simulation *simulation);
