#include "health.h"

#include "base/clock.h"
#include "base/log.h"
#include "disks.h"

#define COLD_TITLE "the cold tier"
#define RETRY_PAUSE_NS (500 * NS_PER_MS)

struct condition {
	atomic_int_fast64_t since_ns; /* 0 while it is well. */
	atomic_int_fast64_t probe_ns; /* When the probe that is under way began, or 0. */
	atomic_bool probe_failed;
	struct error cause;
};

struct health {
	struct lock lock;
	pthread_cond_t changed;
	struct condition cold, drives[DRIVES_MAX];
};

struct health *health_new(void)
{
	struct health *health = g_new0(struct health, 1);
	health->lock = LOCK_OF_RANK(RANK_LEAF);
	pthread_cond_init(&health->changed, NULL);
	return health;
}

void health_free(struct health *health)
{
	g_free(health);
}

static struct condition *health_of(const struct drive *drive)
{
	return &drive->engine->health->drives[drive->number];
}

static void health_note_failure(struct engine *engine, struct condition *condition, const char *title,
				const char *cause)
{
	{
		LOCKED(&engine->health->lock);
		error_set(&condition->cause, 0, "%s", cause);
		if (condition->since_ns)
			return;
		condition->since_ns = clock_steady_ns();
	}
	log_error("%s is failing: %s", title, cause); /* The log's disk may stall too. */
}

static void health_note_well(struct engine *engine, struct condition *condition, const char *title)
{
	if (!atomic_exchange(&condition->since_ns, 0))
		return;
	log_info("%s works again", title);
	health_wake(engine);
}

static bool health_has_failed(struct engine *engine, const struct condition *condition,
			      struct error *ret_cause)
{
	if (!condition->since_ns)
		return false;
	LOCKED(&engine->health->lock);
	if (ret_cause)
		*ret_cause = condition->cause;
	return true;
}

void health_fail(struct drive *drive, const char *cause)
{
	drive->handover->failing = true;
	health_note_failure(drive->engine, health_of(drive), drive_title(drive).text, cause);
}

void health_restore(struct drive *drive)
{
	drive->handover->failing = false;
	health_note_well(drive->engine, health_of(drive), drive_title(drive).text);
}

void health_wake(struct engine *engine)
{
	LOCKED(&engine->health->lock);
	pthread_cond_broadcast(&engine->health->changed);
}

bool health_rest(struct engine *engine, int64_t pause_ns)
{
	int64_t until_ns = clock_steady_ns() + pause_ns;
	LOCKED(&engine->health->lock);
	while (!engine->stopping && (pause_ns = until_ns - clock_steady_ns()) > 0)
		clock_wait(&engine->health->changed, &engine->health->lock.mutex, pause_ns);
	return !engine->stopping;
}

void health_begin_probe(struct drive *drive)
{
	health_of(drive)->probe_ns = clock_steady_ns();
}

void health_end_probe(struct drive *drive, bool failed)
{
	health_of(drive)->probe_ns = 0;
	health_of(drive)->probe_failed = failed;
}

bool health_probe_failed(const struct drive *drive)
{
	return health_of(drive)->probe_failed;
}

bool health_is_stalled(const struct drive *drive)
{
	int64_t probe_ns = health_of(drive)->probe_ns;
	return probe_ns && clock_steady_ns() - probe_ns > drive->engine->config->stall_ns;
}

bool health_expects_recovery(struct engine *engine)
{
	FOR_EACH_DRIVE (drive, engine) {
		int64_t since_ns = health_of(drive)->since_ns;
		if (health_is_stalled(drive) ||
		    (since_ns && clock_steady_ns() - since_ns < engine->config->stall_ns))
			return true;
	}
	return false;
}

bool health_drive_is_failing(const struct drive *drive, struct error *ret_cause)
{
	if (!health_is_stalled(drive))
		return health_has_failed(drive->engine, health_of(drive), ret_cause);
	error_set(ret_cause, 0, "%s has stalled: it has not answered for over %s", drive->path,
		  units_duration(drive->engine->config->stall_ns).text);
	return true;
}

bool health_is_failing(struct engine *engine, enum tier tier, struct error *ret_cause)
{
	if (tier == TIER_COLD)
		return health_has_failed(engine, &engine->health->cold, ret_cause) ||
		       store_is_stalled(engine->store, ret_cause);
	FOR_EACH_DRIVE_OF (drive, engine, tier)
		if (health_drive_is_failing(drive, ret_cause))
			return true;
	return false;
}

int health_local_error(struct drive *drive, int code, const char *doing, struct error *err)
{
	tally_add(&drive->errors, 1);
	error_sys(err, code, "cannot %s in %s", doing, drive->path);
	if (code == -EDQUOT) /* A tier at its quota is a full one. */
		return -ENOSPC;
	if (!disks_error_is_sickness(code) && code != -ENOENT && code != -ENOTDIR)
		return code;
	health_fail(drive, err->text);
	return -EIO;
}

int health_note_cold(struct engine *engine, int result, const struct error *err)
{
	if (result == -EHOSTUNREACH || (result == -ENXIO && engine->store->remote))
		health_note_failure(engine, &engine->health->cold, COLD_TITLE, err->text);
	else if (result >= 0 &&
		 engine->store->remote) /* A directory is well again only once it passes a check. */
		health_note_well(engine, &engine->health->cold, COLD_TITLE);
	return result;
}

bool health_retry_cold(struct engine *engine, int *result, struct cold_wait *wait, struct error *err)
{
	if (health_note_cold(engine, *result, err) != -EHOSTUNREACH)
		return false;

	struct health *health = engine->health;
	LOCKED(&health->lock);
	if (!wait->until_ns) {
		int64_t began_ns = health->cold.since_ns ?: clock_steady_ns();
		wait->until_ns = MAX(wait->since_ns, began_ns) + engine->config->cold.outage_ns;
	}
	int64_t left_ns = wait->until_ns - clock_steady_ns();
	if (engine->stopping || left_ns <= 0) {
		*result = engine->stopping ? -ECANCELED : -EIO;
		return false;
	}
	clock_wait(&health->changed, &health->lock.mutex, MIN(left_ns, RETRY_PAUSE_NS));
	return true;
}

int health_check_cold(struct engine *engine, struct error *err)
{
	int r = engine->store->ops->check(engine->store, err);
	if (r == 0)
		health_note_well(engine, &engine->health->cold, COLD_TITLE);
	else if (r != -ECANCELED)
		health_note_failure(engine, &engine->health->cold, COLD_TITLE, err->text);
	return r;
}
