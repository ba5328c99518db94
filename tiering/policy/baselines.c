/* LRU and Belady's rule. Each ranks a file when it is used, and drops the highest rank first. */
#include "policy/baselines.h"

#include "policy/counts.h"

#include <glib.h>

/* For each access, the place of the next read of the same bytes. With none, it gets a place past the end. */
static size_t *next_reads(uint32_t file_count, const struct simulated_access *accesses, size_t count)
{
	size_t *next = g_new(size_t, count);
	g_autofree size_t *upcoming = g_new0(size_t, file_count);
	for (size_t i = count; i-- > 0;) {
		uint32_t file = accesses[i].file;
		next[i] = upcoming[file] > 0 ? upcoming[file] : count + i;
		if (accesses[i].kind != SIMULATED_HOLD)
			upcoming[file] = accesses[i].kind == SIMULATED_WRITE ? 0 : i;
	}
	return next;
}

/* The keys point into the array of ranks, so a key's place in it names the file. */
static int compare_ranks(const void *a, const void *b)
{
	size_t left = *(const size_t *)a;
	size_t right = *(const size_t *)b;
	return (left > right) - (left < right);
}

struct flash {
	const struct simulated_file *files;
	size_t *ranks;         /* 0 until used, then unique */
	uint32_t *held_chunks; /* of each file */
	GTree *residents;
	uint64_t capacity_bytes, used_bytes;
};

static void flash_occupy(struct flash *flash, const struct simulated_file *file, bool take)
{
	flash->used_bytes += take ? simulated_disk_bytes(file) : -simulated_disk_bytes(file);
	if (file->form == SIMULATED_CHUNK)
		flash->held_chunks[file->whole] += take ? 1 : (uint32_t)-1;
}

/* Ranks the file anew. Returns whether it was there, and says whether it has been stored just now. */
static bool flash_use(struct flash *flash, uint32_t place, size_t new_rank, bool *ret_stored)
{
	const struct simulated_file *file = &flash->files[place];
	size_t *rank = &flash->ranks[place];
	bool hit = g_tree_remove(flash->residents, rank);
	*rank = new_rank;
	*ret_stored = !hit && file->form != SIMULATED_CHUNKED &&
		      simulated_disk_bytes(file) <= flash->capacity_bytes;
	if (hit || *ret_stored)
		g_tree_insert(flash->residents, rank, NULL);
	if (*ret_stored)
		flash_occupy(flash, file, true);
	while (flash->used_bytes > flash->capacity_bytes) {
		size_t *victim = g_tree_node_key(g_tree_node_last(flash->residents));
		g_tree_remove(flash->residents, victim);
		flash_occupy(flash, &flash->files[victim - flash->ranks], false);
		*ret_stored &= victim != rank;
	}
	return file->form == SIMULATED_CHUNKED ? flash->held_chunks[place] == simulated_chunks(file) : hit;
}

struct simulated_counts baseline_replay(enum baseline baseline, const struct simulated_mount *mount,
					const struct simulated_access *accesses, size_t count, size_t skip)
{
	g_autofree size_t *next =
		baseline == BASELINE_OPTIMAL ? next_reads(mount->file_count, accesses, count) : NULL;
	g_autofree size_t *ranks = g_new0(size_t, mount->file_count);
	g_autofree uint32_t *held_chunks = g_new0(uint32_t, mount->file_count);
	g_autoptr(GTree) residents = g_tree_new(compare_ranks);
	struct flash flash = {mount->files, ranks, held_chunks, residents,
			      mount->capacity_bytes[TIER_HOT] + mount->capacity_bytes[TIER_WARM]};
	struct simulated_counts both[2] = {0}; /* skipped, counted */

	for (size_t i = 0; i < count; i++) {
		const struct simulated_access *access = &accesses[i];
		if (access->kind == SIMULATED_HOLD)
			continue;
		const struct simulated_file *file = &mount->files[access->file];
		struct simulated_counts *counts = &both[i >= skip];
		bool again = ranks[access->file], write = access->kind == SIMULATED_WRITE, stored;
		enum tier tier = flash_use(&flash, access->file, next ? next[i] : count - i, &stored)
					 ? TIER_HOT
					 : TIER_COLD;
		if (write)
			simulated_count_upload(counts, mount, file);
		else if (file->form == SIMULATED_CHUNK)
			simulated_count_chunk_read(counts, file, access, tier, again, stored);
		else
			simulated_count_read(counts, file, tier, again);
		if (stored || (write && file->form != SIMULATED_CHUNKED))
			counts->written_bytes[TIER_HOT] += file->size_bytes;
	}
	return both[1];
}
