/* LRU and Belady's rule. Each ranks a file when it is used, and drops the highest rank first. */
#include "policy/baselines.h"

#include "policy/counts.h"
#include "policy/simulate.h"

#include <glib.h>

/* For each access, the place of the next read of the same bytes. With none, it gets a place past the end. */
static size_t *next_reads(uint32_t file_count, const uint32_t *accesses, size_t count)
{
	size_t *next = g_new(size_t, count);
	g_autofree size_t *upcoming = g_new0(size_t, file_count);
	for (size_t i = count; i-- > 0;) {
		uint32_t file = accesses[i] & ~BASELINE_WRITE;
		next[i] = upcoming[file] > 0 ? upcoming[file] : count + i;
		upcoming[file] = accesses[i] & BASELINE_WRITE ? 0 : i;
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

struct simulated_counts baseline_replay(enum baseline baseline, const struct simulated_mount *mount,
					const uint32_t *accesses, size_t count, size_t skip)
{
	uint64_t capacity_bytes = mount->capacity_bytes[TIER_HOT] + mount->capacity_bytes[TIER_WARM];
	g_autofree size_t *next =
		baseline == BASELINE_OPTIMAL ? next_reads(mount->file_count, accesses, count) : NULL;
	g_autofree size_t *ranks = g_new0(size_t, mount->file_count); /* 0 until used, then unique */
	g_autoptr(GTree) residents = g_tree_new(compare_ranks);
	uint64_t used_bytes = 0;
	struct simulated_counts counts[2] = {0}; /* skipped, counted */

	for (size_t i = 0; i < count; i++) {
		const struct simulated_file *file = &mount->files[accesses[i] & ~BASELINE_WRITE];
		size_t *rank = &ranks[file - mount->files];
		bool hit = g_tree_remove(residents, rank), write = accesses[i] & BASELINE_WRITE;
		if (write)
			simulated_count_upload(&counts[i >= skip], mount, file);
		else
			simulated_count_read(&counts[i >= skip], file, hit ? TIER_HOT : TIER_COLD, *rank > 0);
		*rank = next ? next[i] : count - i;

		bool stored = !hit && simulated_disk_bytes(file) <= capacity_bytes;
		if (hit || stored)
			g_tree_insert(residents, rank, NULL);
		used_bytes += stored ? simulated_disk_bytes(file) : 0;
		while (used_bytes > capacity_bytes) {
			size_t *victim = g_tree_node_key(g_tree_node_last(residents));
			g_tree_remove(residents, victim);
			used_bytes -= simulated_disk_bytes(&mount->files[victim - ranks]);
			stored = stored && victim != rank;
		}
		counts[i >= skip].written_bytes[TIER_HOT] += stored || write ? file->size_bytes : 0;
	}
	return counts[1];
}
