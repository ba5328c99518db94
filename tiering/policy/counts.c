#include "policy/counts.h"

#include <glib.h>

/* Both the widest ranged read and a part of an upload. */
#define REQUEST_BYTES (UINT64_C(8) << 20)

static uint64_t requests(uint64_t bytes)
{
	return (bytes + REQUEST_BYTES - 1) / REQUEST_BYTES;
}

double simulated_hit_ratio(const struct simulated_counts *counts)
{
	uint64_t hits = counts->reads[TIER_HOT] + counts->reads[TIER_WARM];
	return hits == 0 ? 0 : (double)hits / (double)(hits + counts->reads[TIER_COLD]);
}

uint64_t simulated_chunks(const struct simulated_file *file)
{
	return (file->size_bytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
}

static void count_bytes(struct simulated_counts *counts, uint64_t bytes, enum tier tier, bool again)
{
	counts->read_bytes[tier] += bytes;
	counts->reread_bytes += again ? bytes : 0;
	counts->reread_hit_bytes += again && tier != TIER_COLD ? bytes : 0;
}

void simulated_count_fetch(struct simulated_counts *counts, const struct simulated_file *file)
{
	counts->fetched_bytes += file->size_bytes;
	counts->gets += requests(file->size_bytes);
}

void simulated_count_read(struct simulated_counts *counts, const struct simulated_file *file, enum tier tier,
			  bool again)
{
	counts->reads[tier]++;
	counts->rereads += again;
	counts->reread_hits += again && tier != TIER_COLD;
	if (file->form == SIMULATED_CHUNKED)
		return;
	count_bytes(counts, file->size_bytes, tier, again);
	if (tier == TIER_COLD)
		simulated_count_fetch(counts, file);
}

void simulated_count_chunk_read(struct simulated_counts *counts, const struct simulated_file *chunk,
				const struct simulated_access *read, enum tier tier, bool again, bool kept)
{
	count_bytes(counts, read->bytes, tier, again);
	if (tier != TIER_COLD)
		return;
	counts->fetched_bytes += kept || read->way != SIMULATED_RECORD ? chunk->size_bytes : read->bytes;
	counts->gets += read->way == SIMULATED_RECORD || chunk->chunk % (REQUEST_BYTES / CHUNK_BYTES) == 0;
}

void simulated_count_upload(struct simulated_counts *counts, const struct simulated_mount *mount,
			    const struct simulated_file *file)
{
	if (file->form == SIMULATED_CHUNK ||
	    (mount->rule_results &&
	     mount->rule_results[file->rule_result].settings.writeback_delay_ns == CONFIG_NEVER_NS))
		return;
	counts->uploaded_bytes += file->size_bytes;
	/* A multipart upload is also begun and completed. */
	counts->puts += file->size_bytes <= REQUEST_BYTES ? 1 : requests(file->size_bytes) + 2;
}
