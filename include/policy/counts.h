/* counts: what a simulated access costs. */
#pragma once

#include "policy/simulate.h"

/* The share of reads that flash served; 0 if there were none. */
double simulated_hit_ratio(const struct simulated_counts *counts);
uint64_t simulated_chunks(const struct simulated_file *file);
void simulated_count_fetch(struct simulated_counts *counts, const struct simulated_file *file);
void simulated_count_read(struct simulated_counts *counts, const struct simulated_file *file, enum tier tier,
			  bool again);
/* `kept` says that a miss brings the chunk to flash. */
void simulated_count_chunk_read(struct simulated_counts *counts, const struct simulated_file *chunk,
				const struct simulated_access *read, enum tier tier, bool again, bool kept);
void simulated_count_upload(struct simulated_counts *counts, const struct simulated_mount *mount,
			    const struct simulated_file *file);
