#include "health.h"

#include "base/clock.h"
#include "base/log.h"

#define RETRY_PAUSE_NS (500 * NS_PER_MS)

struct health {
	struct lock lock;
	pthread_cond_t changed;
	struct {
		atomic_int_fast64_t since_ns; /* 0 while it is well. */
		atomic_int_fast64_t probe_ns; /* When the probe that is under way began, or 0. */
		atomic_bool probe_failed;
		struct error cause;
	} failing[TIER_COUNT];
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

void health_fail(struct engine *engine, enum tier tier, const char *cause)
{
	struct health *health = engine->health;
	{
		LOCKED(&health->lock);
		error_set(&health->failing[tier].cause, 0, "%s", cause);
		if (health->failing[tier].since_ns)
			return;
		health->failing[tier].since_ns = clock_steady_ns();
		if (tier != TIER_COLD)
			engine->handover->local[tier].failing = true;
	}
	log_error("the %s tier is failing: %s", tier_name(tier), cause); /* The log's disk may stall too. */
}

void health_restore(struct engine *engine, enum tier tier)
{
	if (!atomic_exchange(&engine->health->failing[tier].since_ns, 0))
		return;
	if (tier != TIER_COLD)
		engine->handover->local[tier].failing = false;
	log_info("the %s tier works again", tier_name(tier));
	health_wake(engine);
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

void health_begin_probe(struct engine *engine, enum tier tier)
{
	engine->health->failing[tier].probe_ns = clock_steady_ns();
}

void health_end_probe(struct engine *engine, enum tier tier, bool failed)
{
	engine->health->failing[tier].probe_ns = 0;
	engine->health->failing[tier].probe_failed = failed;
}

bool health_probe_failed(struct engine *engine, enum tier tier)
{
	return engine->health->failing[tier].probe_failed;
}

bool health_is_stalled(struct engine *engine, enum tier tier)
{
	int64_t probe_ns = engine->health->failing[tier].probe_ns;
	return probe_ns && clock_steady_ns() - probe_ns > engine->config->stall_ns;
}

bool health_expects_recovery(struct engine *engine)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		int64_t since_ns = engine->health->failing[tier].since_ns;
		if (health_is_stalled(engine, tier) ||
		    (since_ns && clock_steady_ns() - since_ns < engine->config->stall_ns))
			return true;
	}
	return false;
}

bool health_is_failing(struct engine *engine, enum tier tier, struct error *ret_cause)
{
	struct health *health = engine->health;
	if (health_is_stalled(engine, tier)) {
		error_set(ret_cause, 0, "%s has stalled: it has not answered for over %s",
			  engine->config->local[tier].path, units_duration(engine->config->stall_ns).text);
		return true;
	}
	if (!health->failing[tier].since_ns)
		return false;
	LOCKED(&health->lock);
	if (ret_cause)
		*ret_cause = health->failing[tier].cause;
	return true;
}

int health_local_error(struct engine *engine, enum tier tier, int code, const char *doing, struct error *err)
{
	tally_add(&engine->tier[tier].errors, 1);
	error_sys(err, code, "cannot %s in %s", doing, engine->config->local[tier].path);
	if (code != -EIO && code != -EROFS && code != -EUCLEAN && code != -EBADMSG && code != -ENODEV &&
	    code != -ENXIO && code != -ENOTCONN && code != -ESHUTDOWN && code != -ENOENT && code != -ENOTDIR)
		return code;
	health_fail(engine, tier, err->text);
	return -EIO;
}

int health_note_cold(struct engine *engine, int result, const struct error *err)
{
	if (result == -EHOSTUNREACH || (result == -ENXIO && engine->store->remote))
		health_fail(engine, TIER_COLD, err->text);
	else if (result >= 0 &&
		 engine->store->remote) /* A directory is well again only once it passes a check. */
		health_restore(engine, TIER_COLD);
	return result;
}

bool health_retry_cold(struct engine *engine, int *result, struct cold_wait *wait, struct error *err)
{
	if (health_note_cold(engine, *result, err) != -EHOSTUNREACH)
		return false;

	struct health *health = engine->health;
	LOCKED(&health->lock);
	if (!wait->until_ns) {
		int64_t began_ns = health->failing[TIER_COLD].since_ns ?: clock_steady_ns();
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
		health_restore(engine, TIER_COLD);
	else if (r != -ECANCELED)
		health_fail(engine, TIER_COLD, err->text);
	return r;
}
