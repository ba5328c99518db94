/* LRU and Belady's rule. Each ranks a file when it is read, and drops the highest rank first. */
#include "policy/simulate.h"

#include <glib.h>

/* For each read, the place of the same file's next one. Files never read again get places past the end. */
static size_t *next_reads(uint32_t file_count, const uint32_t *reads, size_t count)
{
	size_t *next = g_new(size_t, count);
	g_autofree size_t *upcoming = g_new0(size_t, file_count);
	for (size_t i = count; i-- > 0;) {
		next[i] = upcoming[reads[i]] > 0 ? upcoming[reads[i]] : count + i;
		upcoming[reads[i]] = i;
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

struct simulated_counts yardstick_replay(enum yardstick yardstick, const struct simulated_mount *mount,
					 const uint32_t *reads, size_t count, size_t skip)
{
	uint64_t capacity_bytes =
		mount->capacity_bytes[SIMULATED_HOT] + mount->capacity_bytes[SIMULATED_WARM];
	g_autofree size_t *next = next_reads(mount->file_count, reads, count);
	g_autofree size_t *ranks = g_new0(size_t, mount->file_count); /* 0 until read, then unique */
	g_autoptr(GTree) residents = g_tree_new(compare_ranks);
	uint64_t used_bytes = 0;
	struct simulated_counts counts[2] = {0}; /* skipped, counted */

	for (size_t i = 0; i < count; i++) {
		size_t *rank = &ranks[reads[i]];
		uint64_t size_bytes = mount->files[reads[i]].size_bytes;
		bool hit = g_tree_remove(residents, rank);
		counts[i >= skip].reads[hit ? SIMULATED_HOT : SIMULATED_COLD]++;
		if (size_bytes > capacity_bytes)
			continue;

		*rank = yardstick == YARDSTICK_LRU ? count - i : next[i];
		g_tree_insert(residents, rank, NULL);
		used_bytes += hit ? 0 : size_bytes;
		bool stored = !hit;
		while (used_bytes > capacity_bytes) {
			size_t *victim = g_tree_node_key(g_tree_node_last(residents));
			g_tree_remove(residents, victim);
			used_bytes -= mount->files[victim - ranks].size_bytes;
			stored = stored && victim != rank;
		}
		counts[i >= skip].written_bytes[SIMULATED_HOT] += stored ? size_bytes : 0;
	}
	return counts[1];
}
