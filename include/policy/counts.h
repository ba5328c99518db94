/* counts: what a simulated access costs. */
#pragma once

#include "policy/simulate.h"

/* The share of reads that flash served; 0 if there were none. */
double simulated_hit_ratio(const struct simulated_counts *counts);
void simulated_count_fetch(struct simulated_counts *counts, const struct simulated_file *file);
void simulated_count_read(struct simulated_counts *counts, const struct simulated_file *file, enum tier tier,
			  bool again);
void simulated_count_upload(struct simulated_counts *counts, const struct simulated_mount *mount,
			    const struct simulated_file *file);
