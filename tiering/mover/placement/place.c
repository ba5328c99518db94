#include "mover/placement/place.h"

#include "mover/health.h"
#include "mover/placement/move.h"
#include "mover/placement/victims.h"
#include "mover/placement/warmth.h"

#define HEADROOM_BYTES_MAX (UINT64_C(256) << 20)
#define HEADROOM_KEPT_NS (600 * NS_PER_S)
/* Left free on the disk itself, whatever the capacity says, for the index and for the disk's other users. */
#define DISK_FLOOR_BYTES_MAX (UINT64_C(256) << 20)
#define DISK_FLOOR_FILES 64
#define SETTLE_NS (2 * NS_PER_S)
#define SETTLE_POLL_US 5000
#define WRITING_NS (2 * NS_PER_S)
#define RISES_QUEUED_MAX 256

struct place {
	pthread_mutex_t lock;
	atomic_int_fast64_t last_write_ns;
	_Atomic double low_share, high_share;
	struct tier_place {
		uint64_t reserved_bytes;
		struct patience patience;
		struct patience quota_patience[CONFIG_RULES_MAX];
	} tier[LOCAL_TIERS];
};

/* How much of a tier's capacity a copy may use. */
enum reach {
	REACH_READER,
	REACH_ORDER,
	REACH_WRITER,
};

struct place *place_new(void)
{
	struct place *place = g_new0(struct place, 1);
	pthread_mutex_init(&place->lock, NULL);
	place->low_share = place->high_share = 1;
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

bool place_is_writing(struct tiers *tiers)
{
	int64_t last_write_ns = tiers->place->last_write_ns;
	return last_write_ns && clock_steady_ns() - last_write_ns < WRITING_NS;
}

void place_set_watermarks(struct tiers *tiers, const struct config *config)
{
	double low_percent = config->low_watermark_percent;
	tiers->place->high_share = config->high_watermark_percent / 100;
	tiers->place->low_share = (low_percent > 0 ? low_percent : config->high_watermark_percent) / 100;
}

static uint64_t place_share_bytes(struct tiers *tiers, enum tier tier, double share)
{
	uint64_t capacity_bytes = tiers->tier[tier].capacity_bytes;
	return share < 1 ? (uint64_t)((double)capacity_bytes * share) : capacity_bytes;
}

uint64_t place_low_bytes(struct tiers *tiers, enum tier tier)
{
	return place_share_bytes(tiers, tier, tiers->place->low_share);
}

uint64_t place_high_bytes(struct tiers *tiers, enum tier tier)
{
	return place_share_bytes(tiers, tier, tiers->place->high_share);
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
	uint64_t owed_bytes = tiers->tier[tier].holds_index ? tiers->ballast_missing_bytes : 0;
	return (int64_t)(space.free_bytes - owed_bytes - MIN(space.total_bytes / 32, DISK_FLOOR_BYTES_MAX));
}

/* Needs the lock. */
static int64_t place_free_bytes(struct tiers *tiers, enum tier tier, int64_t disk_bytes, enum reach reach)
{
	int64_t used_bytes = (int64_t)index_totals(tiers->index).tier[tier].used_bytes;
	int64_t bytes = MIN((int64_t)tiers->tier[tier].capacity_bytes - used_bytes, disk_bytes);
	int64_t last_write_ns = tiers->place->last_write_ns;
	if (reach == REACH_READER && last_write_ns && clock_steady_ns() - last_write_ns < HEADROOM_KEPT_NS)
		bytes -= (int64_t)place_headroom_bytes(tiers, tier);
	if (reach != REACH_WRITER) {
		uint64_t mark_bytes =
			reach == REACH_READER ? place_low_bytes(tiers, tier) : place_high_bytes(tiers, tier);
		bytes = MIN(bytes, (int64_t)mark_bytes - used_bytes);
	}
	return bytes - (int64_t)tiers->place->tier[tier].reserved_bytes;
}

static int64_t place_measure(struct tiers *tiers, enum tier tier, enum reach reach)
{
	int64_t disk_bytes = place_disk_bytes(tiers, tier);
	LOCKED(&tiers->place->lock);
	return place_free_bytes(tiers, tier, disk_bytes, reach);
}

int64_t place_room_bytes(struct tiers *tiers, enum tier tier)
{
	return place_measure(tiers, tier, REACH_READER);
}

int64_t place_spare_bytes(struct tiers *tiers, enum tier tier)
{
	return place_measure(tiers, tier, REACH_WRITER);
}

bool place_try(struct tiers *tiers, enum tier tier, uint64_t bytes)
{
	int64_t disk_bytes = place_disk_bytes(tiers, tier);
	LOCKED(&tiers->place->lock);
	if (disk_bytes <= 0 || place_free_bytes(tiers, tier, disk_bytes, REACH_READER) < (int64_t)bytes)
		return false;
	tiers->place->tier[tier].reserved_bytes += bytes;
	return true;
}

bool place_try_for(struct tiers *tiers, enum tier tier, uint64_t ino, uint64_t bytes)
{
	struct standing standing = standing_of(tiers, ino);
	if (!standing_allows(&standing, tier))
		return false;
	if (!quota_charge(tiers, &standing, tier, bytes) && place_try(tiers, tier, bytes))
		return true;
	quota_refund(tiers, &standing, tier, bytes);
	return false;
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

static struct contest place_contest(struct tiers *tiers, enum tier tier, const struct need *need,
				    int priority, int quota_rule)
{
	struct tier_place *state = &tiers->place->tier[tier];
	return (struct contest){
		tiers,      tier,
		need,       priority,
		quota_rule, quota_rule == NO_RULE ? &state->patience : &state->quota_patience[quota_rule]};
}

/* For a need that holds a reservation and found no victim: the moves under way may yet leave it room, as
 * they free more than they take, and count twice for a moment. */
static bool place_await_room(struct tiers *tiers, enum tier tier, const struct need *need, enum reach reach)
{
	int64_t until_ns = clock_steady_ns() + (reach == REACH_ORDER ? SETTLE_NS : 0);
	for (;; g_usleep(SETTLE_POLL_US)) {
		int64_t disk_bytes = place_disk_bytes(tiers, tier);
		LOCKED(&tiers->place->lock);
		if (place_free_bytes(tiers, tier, disk_bytes, reach) >= 0)
			return true;
		if (tiers->place->tier[tier].reserved_bytes <= need->bytes || tiers->stopping ||
		    clock_steady_ns() >= until_ns)
			return false;
	}
}

static bool place_reserve_room(struct tiers *tiers, enum tier tier, const struct need *need, int priority)
{
	enum reach reach = need->for_write ? REACH_WRITER : need->uses_headroom ? REACH_ORDER : REACH_READER;
	/* Reserving first keeps others from taking the room that this is about to make. */
	int64_t disk_bytes = place_disk_bytes(tiers, tier);
	pthread_mutex_lock(&tiers->place->lock);
	int64_t free_bytes = place_free_bytes(tiers, tier, disk_bytes, reach);
	tiers->place->tier[tier].reserved_bytes += need->bytes;
	pthread_mutex_unlock(&tiers->place->lock);

	int64_t short_bytes = (int64_t)need->bytes - MAX(free_bytes, 0);
	struct contest contest = place_contest(tiers, tier, need, priority, NO_RULE);
	if (short_bytes <= 0 || victims_evict(&contest, (uint64_t)short_bytes) ||
	    (need->forced && place_await_room(tiers, tier, need, reach)))
		return true;
	place_release(tiers, tier, need->bytes);
	return false;
}

bool place_reserve(struct tiers *tiers, enum tier tier, const struct need *need)
{
	if (!place_is_usable(tiers, tier) || need->bytes > tiers->tier[tier].capacity_bytes)
		return false;
	/* A writer cannot do without its file. The patrol sees to the rules once that is flushed. */
	struct standing standing = standing_of(tiers, need->for_write ? 0 : need->ino);
	int priority = standing_priority(&standing, tier), rule = standing_quota_rule(&standing, tier);
	if (!standing_allows(&standing, tier) ||
	    (rule != NO_RULE && need->bytes > quota_bytes(tiers, &standing.ruling.settings, tier)))
		return false;

	uint64_t over_bytes = quota_charge(tiers, &standing, tier, need->bytes);
	struct contest within_quota = place_contest(tiers, tier, need, priority, rule);
	if ((!over_bytes || victims_evict(&within_quota, over_bytes)) &&
	    place_reserve_room(tiers, tier, need, priority))
		return true;
	quota_refund(tiers, &standing, tier, need->bytes);
	return false;
}

void place_trim_quota(struct tiers *tiers, enum tier tier, int rule, uint64_t bytes)
{
	const struct need need = {.forced = true};
	struct contest contest = place_contest(tiers, tier, &need, 0, rule);
	/* Asking for less gets what can go now, when some of the files are in use or unflushed. */
	for (uint64_t step_bytes = bytes; step_bytes && !tiers->stopping;
	     step_bytes = MIN(step_bytes, bytes)) {
		if (victims_evict(&contest, step_bytes))
			bytes -= step_bytes;
		else
			step_bytes = step_bytes > CHUNK_BYTES ? step_bytes / 4 : 0;
	}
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
	struct need need = {.next_read_s = warmth_newcomer_s(file)};
	/* Its own priority would have to be looked up, which is left to the job. */
	int priority = rulebook_gives(tiers, RULE_BIT(RULE_PRIORITY)) ? PRIORITY_PINNED : 0;
	struct contest contest = place_contest(tiers, TIER_HOT, &need, priority, NO_RULE);
	if (victims_unlikely(&contest) || pool_load(tiers->move_pool, PRIORITY_BACKGROUND) > RISES_QUEUED_MAX)
		return;
	job_start(tiers, &(struct job){.run = place_rise,
				       .id = file->ino,
				       .pool = tiers->move_pool,
				       .priority = PRIORITY_BACKGROUND});
}
