#include "chunk_move.h"

#include "engine/files/partial.h"
#include "engine/files/room.h"
#include "engine/state/bandwidth.h"
#include "place.h"
#include "policy/heat.h"

#include <math.h>

/* They share one sync of the index. */
#define BATCH_CHUNKS 64

struct batch {
	struct chunk_map *map;
	struct drive *from;
	unsigned count;
	struct chunk_move moves[BATCH_CHUNKS];
	uint64_t gone_bytes;
};

static bool eviction_covers(const struct eviction *eviction, const struct drive *drive)
{
	return drive && (eviction->drive ? drive == eviction->drive : drive->tier == eviction->tier);
}

/* The chunks before this one have to stay. */
static uint64_t chunk_move_first_free(const struct chunk_map *map, const struct need *need)
{
	bool spared = need->spare_from_stamp && map->filled_stamp >= need->spare_from_stamp;
	return MAX(map->kept_chunks, spared ? map->filled_chunks : 0);
}

/* The chunks that an eviction may take, numbered from 0 through the drives. */
struct candidates {
	const struct chunk_map *map;
	const struct chosen_chunks *chosen;
	uint64_t total;
	uint64_t kept_on[DRIVES_MAX], free_on[DRIVES_MAX];
};

/* Adds one to the sample, unless it is already on its way somewhere. */
static void candidates_weigh(const struct candidates *candidates, uint64_t rank, struct victim_sample *sample)
{
	const struct chunk_map *map = candidates->map;
	unsigned number = 0;
	for (; rank >= candidates->free_on[number]; number++)
		rank -= candidates->free_on[number];
	uint64_t chunk =
		chunk_map_nth_on(map, &map->file->engine->drives[number], candidates->kept_on[number] + rank);
	if (chunk_map_is_claimed(map, chunk) ||
	    (candidates->chosen &&
	     g_hash_table_contains(candidates->chosen->numbers, GSIZE_TO_POINTER(chunk))))
		return;
	victim_sample_add(sample, &(struct victim){map->file->ino, chunk_map_disk_bytes(map, chunk), 0,
						   map->sampled ? chunk_map_next_read_s(map, chunk) : NAN,
						   .is_chunk = true, .chunk = chunk});
}

bool chunk_move_sample(struct chunk_map *map, const struct eviction *eviction, uint64_t first,
		       struct chosen_chunks *chosen, struct victim *ret)
{
	LOCKED(chunk_map_lock(map));
	struct candidates candidates = {map, chosen};
	first = MAX(first, chunk_move_first_free(map, eviction->need));
	FOR_EACH_DRIVE_OF (drive, eviction->engine, eviction->tier) {
		unsigned number = drive->number;
		if (!eviction_covers(eviction, drive))
			continue;
		candidates.kept_on[number] = chunk_map_count_on(map, drive, first);
		candidates.free_on[number] = map->parts[number].chunks - candidates.kept_on[number];
		candidates.total += candidates.free_on[number];
	}
	if (map->detached || candidates.total <= (chosen ? g_hash_table_size(chosen->numbers) : 0))
		return false;

	struct victim_sample sample = {0};
	for (unsigned draws = 0; draws < 2 * HEAT_SAMPLE && sample.count < (map->sampled ? HEAT_SAMPLE : 1);
	     draws++)
		candidates_weigh(&candidates, (uint64_t)(g_random_double() * (double)candidates.total),
				 &sample);
	/* The last few of many would take long to hit upon. */
	for (uint64_t looks = 0; chosen && !sample.count && looks < candidates.total; looks++)
		candidates_weigh(&candidates, chosen->cursor++ % candidates.total, &sample);
	*ret = sample.first;
	return sample.count;
}

static int batch_run(struct batch *batch, struct error *err)
{
	uint64_t bytes = 0;
	int r = batch->count ? partial_move(batch->map, batch->from, batch->moves, batch->count, &bytes, err)
			     : 0;
	for (const struct chunk_move *move = batch->moves; move < batch->moves + batch->count; move++)
		if (move->to)
			room_release(move->to, chunk_map_disk_bytes(batch->map, move->chunk));
	batch->gone_bytes += bytes;
	batch->count = 0;
	return r;
}

static struct drive *batch_reserve(const struct batch *batch, uint64_t chunk, enum tier first, enum tier last,
				   struct need need)
{
	struct engine *engine = batch->map->file->engine;
	/* Its rules and quota have let it into its own tier already. */
	need.ino = first == last && first == batch->from->tier ? 0 : batch->map->file->ino;
	need.bytes = chunk_map_disk_bytes(batch->map, chunk);
	need.for_chunk = !need.forced;
	struct drive *to = place_reserve_any(engine, first, last, &need);
	if (to && !need.unpaced)
		bandwidth_pace(engine, need.bytes);
	return to;
}

uint64_t chunk_move_evict(struct file *file, const struct eviction *eviction, const struct victim *victims,
			  unsigned count, const struct need *lower)
{
	struct error err;
	AUTO_CHUNK_MAP struct chunk_map *map = NULL;
	if (chunk_map_of_partial(file, &map, &err) < 0 || !map)
		return 0;
	struct batch batch = {map};
	for (const struct victim *victim = victims; victim < victims + count && !file->engine->stopping;
	     victim++) {
		lock_take(chunk_map_lock(map));
		struct drive *from = victim->chunk < map->chunks ? chunk_map_drive(map, victim->chunk) : NULL;
		bool free = victim->chunk >= chunk_move_first_free(map, eviction->need);
		lock_release(chunk_map_lock(map));
		if (!free || !eviction_covers(eviction, from))
			continue;
		if (from != batch.from || batch.count == BATCH_CHUNKS)
			batch_run(&batch, &err);
		batch.from = from;
		struct need need = lower ? *lower : (struct need){0};
		need.next_read_s = victim->next_read_s;
		struct drive *to =
			lower ? batch_reserve(&batch, victim->chunk, TIER_WARM, TIER_WARM, need) : NULL;
		batch.moves[batch.count++] = (struct chunk_move){victim->chunk, to};
	}
	batch_run(&batch, &err);
	return batch.gone_bytes;
}

int chunk_move_part(struct file *file, struct drive *from, enum tier first, enum tier last,
		    const struct need *need, struct error *err)
{
	AUTO_CHUNK_MAP struct chunk_map *map = NULL;
	TRY(chunk_map_of_partial(file, &map, err));
	struct batch batch = {map, from};
	bool roomy = true;
	for (uint64_t chunk = 0; map && roomy && !file->engine->stopping; chunk++) {
		{
			LOCKED(chunk_map_lock(map));
			uint64_t rank = chunk_map_count_on(map, from, chunk);
			if (map->detached || rank == map->parts[from->number].chunks)
				break;
			chunk = chunk_map_nth_on(map, from, rank);
		}
		struct drive *to = batch_reserve(&batch, chunk, first, last, *need);
		if ((roomy = to))
			batch.moves[batch.count++] = (struct chunk_move){chunk, to};
		if (batch.count == BATCH_CHUNKS)
			TRY(batch_run(&batch, err));
	}
	TRY(batch_run(&batch, err));
	if (file->engine->stopping)
		return -ECANCELED;
	return roomy ? 0
		     : error_set(err, -ENOSPC, "the %s tier has no room for all of its chunks",
				 tier_name(last));
}
