#include "mover/place.h"

#include "mover/health.h"
#include "mover/move.h"
#include "mover/warmth.h"

#define HEADROOM_BYTES_MAX (UINT64_C(256) << 20)
#define HEADROOM_KEPT_NS (600 * NS_PER_S)
/* Left free on the disk itself, whatever the capacity says, for the index and for the disk's other users. */
#define DISK_FLOOR_BYTES_MAX (UINT64_C(256) << 20)
#define DISK_FLOOR_FILES 64
/* How many residents a reader's copy may look at to find its sample. */
#define LOOKS_MAX 256
#define SKIPS_MAX 64
#define RISES_QUEUED_MAX 256

struct place {
	pthread_mutex_t lock;
	atomic_int_fast64_t last_write_ns;
	struct tier_place {
		uint64_t reserved_bytes;
		/* While sample after sample finds nobody to displace, as in a steady epoch, ever more of the
		 * newcomers that would have lost to the last one are refused unseen. */
		unsigned failures, skips;
		double coldest_s;
	} tier[LOCAL_TIERS];
};

struct victim {
	uint64_t ino, disk_bytes;
	double next_read_s;
};

struct search {
	struct tiers *tiers;
	const struct need *need;
	GHashTable *chosen;
	unsigned looks, candidates;
	struct victim coldest;
	uint64_t coldest_id;
};

struct place *place_new(void)
{
	struct place *place = g_new0(struct place, 1);
	pthread_mutex_init(&place->lock, NULL);
	return place;
}

void place_free(struct place *place)
{
	g_free(place);
}

uint64_t place_headroom_bytes(struct tiers *tiers, enum tier tier)
{
	return MIN(tiers->tier[tier].capacity_bytes / 16, HEADROOM_BYTES_MAX);
}

void place_note_writing(struct tiers *tiers)
{
	tiers->place->last_write_ns = clock_steady_ns();
}

static bool place_is_usable(struct tiers *tiers, enum tier tier)
{
	return tiers->tier[tier].local && !health_is_failing(tiers, tier, NULL);
}

int64_t place_disk_bytes(struct tiers *tiers, enum tier tier)
{
	struct local_space space;
	if (!place_is_usable(tiers, tier) || local_space(tiers->tier[tier].local, &space) < 0 ||
	    space.free_files < DISK_FLOOR_FILES)
		return 0;
	return (int64_t)space.free_bytes - (int64_t)MIN(space.total_bytes / 32, DISK_FLOOR_BYTES_MAX);
}

/* Needs the lock. */
static int64_t place_free_bytes(struct tiers *tiers, enum tier tier, int64_t disk_bytes, bool for_write)
{
	int64_t unused_bytes = (int64_t)tiers->tier[tier].capacity_bytes -
			       (int64_t)index_totals(tiers->index).tier[tier].used_bytes;
	int64_t bytes = MIN(unused_bytes, disk_bytes) - (int64_t)tiers->place->tier[tier].reserved_bytes;
	int64_t last_write_ns = tiers->place->last_write_ns;
	if (!for_write && last_write_ns && clock_steady_ns() - last_write_ns < HEADROOM_KEPT_NS)
		bytes -= (int64_t)place_headroom_bytes(tiers, tier);
	return bytes;
}

static int64_t place_measure(struct tiers *tiers, enum tier tier, bool for_write)
{
	int64_t disk_bytes = place_disk_bytes(tiers, tier);
	LOCKED(&tiers->place->lock);
	return place_free_bytes(tiers, tier, disk_bytes, for_write);
}

int64_t place_room_bytes(struct tiers *tiers, enum tier tier)
{
	return place_measure(tiers, tier, false);
}

int64_t place_spare_bytes(struct tiers *tiers, enum tier tier)
{
	return place_measure(tiers, tier, true);
}

bool place_try(struct tiers *tiers, enum tier tier, uint64_t bytes)
{
	int64_t disk_bytes = place_disk_bytes(tiers, tier);
	LOCKED(&tiers->place->lock);
	if (disk_bytes <= 0 || place_free_bytes(tiers, tier, disk_bytes, false) < (int64_t)bytes)
		return false;
	tiers->place->tier[tier].reserved_bytes += bytes;
	return true;
}

void place_overdraw(struct tiers *tiers, enum tier tier, uint64_t bytes)
{
	LOCKED(&tiers->place->lock);
	tiers->place->tier[tier].reserved_bytes += bytes;
}

void place_release(struct tiers *tiers, enum tier tier, uint64_t bytes)
{
	LOCKED(&tiers->place->lock);
	tiers->place->tier[tier].reserved_bytes -= bytes;
}

uint64_t place_reserved_bytes(struct tiers *tiers)
{
	LOCKED(&tiers->place->lock);
	return tiers->place->tier[TIER_HOT].reserved_bytes + tiers->place->tier[TIER_WARM].reserved_bytes;
}

static bool place_weigh(void *arg, uint64_t id, uint64_t stamp)
{
	struct search *search = arg;
	const struct need *need = search->need;
	struct content content;
	if (!need->forced && ++search->looks > LOOKS_MAX)
		return false;
	if ((need->spare_from_stamp && stamp >= need->spare_from_stamp) ||
	    g_hash_table_contains(search->chosen, &id) ||
	    index_get_content(search->tiers->index, id, &content) < 0 || !content_flushed(&content)) /* I2 */
		return true;
	AUTO_FILE struct file *file = files_find(search->tiers, content.ino);
	if (file && file->handles) /* I9 */
		return true;

	double next_read_s = warmth_content_next_read_s(search->tiers, &content);
	if (!search->candidates || next_read_s > search->coldest.next_read_s) {
		search->coldest = (struct victim){content.ino, content.copy.disk_bytes, next_read_s};
		search->coldest_id = id;
	}
	return ++search->candidates < HEAT_SAMPLE;
}

/* Finds the coldest of a few residents, other than those chosen already. */
static bool place_sample(struct search *search, enum tier tier)
{
	search->looks = search->candidates = 0;
	uint64_t from = (uint64_t)g_random_int() << 32;
	index_scan_residents(search->tiers->index, tier, from, place_weigh, search);
	if (search->candidates < HEAT_SAMPLE)
		index_scan_residents(search->tiers->index, tier, 0, place_weigh, search);
	return search->candidates;
}

static bool place_skips(struct tiers *tiers, enum tier tier, double next_read_s)
{
	struct tier_place *state = &tiers->place->tier[tier];
	LOCKED(&tiers->place->lock);
	if (!state->skips || heat_displaces(next_read_s, state->coldest_s))
		return false;
	state->skips--;
	return true;
}

static void place_note_sample(struct tiers *tiers, enum tier tier, bool displaces, double coldest_s)
{
	struct tier_place *state = &tiers->place->tier[tier];
	LOCKED(&tiers->place->lock);
	state->failures = displaces ? 0 : MIN(state->failures + 1, SKIPS_MAX * 8);
	state->skips = state->failures / 8;
	state->coldest_s = coldest_s;
}

/* Adds victims until they hold `bytes`. False if there are not enough. */
static bool place_choose(struct search *search, enum tier tier, uint64_t bytes, GArray *victims)
{
	const struct need *need = search->need;
	g_array_set_size(victims, 0);
	for (uint64_t found_bytes = 0, misses = 0; found_bytes < bytes;) {
		if (search->tiers->stopping || !place_sample(search, tier))
			return false;
		if (!need->forced) {
			bool displaces = heat_displaces(need->next_read_s, search->coldest.next_read_s);
			place_note_sample(search->tiers, tier, displaces, search->coldest.next_read_s);
			if (!displaces && ++misses > victims->len)
				return false;
			if (!displaces)
				continue;
		}
		g_hash_table_add(search->chosen, g_memdup2(&search->coldest_id, sizeof(uint64_t)));
		g_array_append_val(victims, search->coldest);
		found_bytes += search->coldest.disk_bytes;
	}
	return true;
}

static bool place_evict(struct tiers *tiers, enum tier tier, const struct victim *victim,
			const struct need *need)
{
	struct error err;
	AUTO_FILE struct file *file = NULL;
	if (files_get(tiers, victim->ino, &file) < 0)
		return false;
	if (tier == TIER_HOT && !need->hurried) {
		struct need lower = {.next_read_s = victim->next_read_s,
				     .spare_from_stamp = need->spare_from_stamp};
		int r = move_copy(file, TIER_HOT, TIER_WARM, &lower, &err);
		if (r == 0 || r == -EBUSY)
			return r == 0;
	}
	return move_drop(file, tier, &err) == 0;
}

/* Frees `bytes`, or if the residents that may go cannot add up to that, as little as it can. */
static bool place_displace(struct tiers *tiers, enum tier tier, const struct need *need, uint64_t bytes)
{
	g_autoptr(GHashTable) chosen = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	g_autoptr(GArray) victims = g_array_new(FALSE, FALSE, sizeof(struct victim));
	struct search search = {.tiers = tiers, .need = need, .chosen = chosen};
	while (bytes) {
		struct totals totals = index_totals(tiers->index);
		if (totals.tier[tier].used_bytes - totals.tier[tier].unflushed_disk_bytes < bytes ||
		    !place_choose(&search, tier, bytes, victims))
			return false;
		for (unsigned i = 0; i < victims->len; i++) {
			struct victim *victim = &g_array_index(victims, struct victim, i);
			if (place_evict(tiers, tier, victim, need))
				bytes -= MIN(bytes, victim->disk_bytes);
		}
	}
	return true;
}

bool place_reserve(struct tiers *tiers, enum tier tier, const struct need *need)
{
	if (!place_is_usable(tiers, tier) || need->bytes > tiers->tier[tier].capacity_bytes)
		return false;

	/* Reserving first keeps others from taking the room that this is about to make. */
	int64_t disk_bytes = place_disk_bytes(tiers, tier);
	pthread_mutex_lock(&tiers->place->lock);
	int64_t free_bytes =
		place_free_bytes(tiers, tier, disk_bytes, need->for_write || need->uses_headroom);
	tiers->place->tier[tier].reserved_bytes += need->bytes;
	pthread_mutex_unlock(&tiers->place->lock);

	int64_t short_bytes = (int64_t)need->bytes - MAX(free_bytes, 0);
	if (short_bytes <= 0 || ((need->forced || !place_skips(tiers, tier, need->next_read_s)) &&
				 place_displace(tiers, tier, need, (uint64_t)short_bytes)))
		return true;
	place_release(tiers, tier, need->bytes);
	return false;
}

static int place_rise(struct tiers *tiers, const struct job *job, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	TRY(files_get(tiers, job->id, &file));
	int r = move_copy(file, TIER_WARM, TIER_HOT, &(struct need){.next_read_s = warmth_newcomer_s(file)},
			  err);
	return r == -EBUSY || r == -ENOSPC ? 0 : r;
}

void place_consider_rise(struct file *file)
{
	struct tiers *tiers = file->tiers;
	if (place_skips(tiers, TIER_HOT, warmth_newcomer_s(file)) ||
	    pool_load(tiers->move_pool, PRIORITY_BACKGROUND) > RISES_QUEUED_MAX)
		return;
	job_start(tiers, &(struct job){.run = place_rise,
				       .id = file->ino,
				       .pool = tiers->move_pool,
				       .priority = PRIORITY_BACKGROUND});
}
