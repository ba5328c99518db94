#include "quota.h"

#include "live_policy.h"

struct quotas {
	struct lock lock;
	struct quota {
		uint64_t used_bytes;
		uint64_t recent_bytes; /* Charged since the count began, which may have missed them. */
	} of[LOCAL_TIERS][CONFIG_RULES_MAX];
};

struct quotas *quotas_new(void)
{
	struct quotas *quotas = g_new0(struct quotas, 1);
	quotas->lock = LOCK_OF_RANK(RANK_LEAF);
	return quotas;
}

uint64_t quota_bytes(struct engine *engine, const struct rule_settings *settings, enum tier tier)
{
	return units_amount_bytes(settings->quota[tier], engine->tier[tier].capacity_bytes);
}

uint64_t quota_used_bytes(struct engine *engine, int rule, enum tier tier)
{
	LOCKED(&engine->quotas->lock);
	return engine->quotas->of[tier][rule].used_bytes;
}

uint64_t quota_charge(struct engine *engine, const struct constraints *constraints, enum tier tier,
		      uint64_t bytes)
{
	int rule = constraints_quota_rule(constraints, tier);
	if (rule == NO_RULE)
		return 0;
	uint64_t limit_bytes = quota_bytes(engine, &constraints->rule_result.settings, tier);
	LOCKED(&engine->quotas->lock);
	struct quota *quota = &engine->quotas->of[tier][rule];
	quota->used_bytes += bytes;
	quota->recent_bytes += bytes;
	return MIN(quota->used_bytes - MIN(quota->used_bytes, limit_bytes), bytes);
}

void quota_refund(struct engine *engine, const struct constraints *constraints, enum tier tier,
		  uint64_t bytes)
{
	int rule = constraints_quota_rule(constraints, tier);
	if (rule == NO_RULE)
		return;
	LOCKED(&engine->quotas->lock);
	struct quota *quota = &engine->quotas->of[tier][rule];
	quota->used_bytes -= MIN(quota->used_bytes, bytes);
	quota->recent_bytes -= MIN(quota->recent_bytes, bytes);
}

void quota_note_freed(struct engine *engine, uint64_t ino, enum tier tier, uint64_t bytes)
{
	if (!live_policy_gives(engine, RULE_QUOTAS))
		return;
	struct constraints constraints = constraints_of(engine, ino);
	quota_refund(engine, &constraints, tier, bytes);
}

void quota_begin_count(struct engine *engine, enum tier tier)
{
	LOCKED(&engine->quotas->lock);
	for (int rule = 0; rule < CONFIG_RULES_MAX; rule++)
		engine->quotas->of[tier][rule].recent_bytes = 0;
}

void quota_end_count(struct engine *engine, enum tier tier, const uint64_t used_bytes[CONFIG_RULES_MAX])
{
	LOCKED(&engine->quotas->lock);
	for (int rule = 0; rule < CONFIG_RULES_MAX; rule++) {
		struct quota *quota = &engine->quotas->of[tier][rule];
		quota->used_bytes = used_bytes[rule] + quota->recent_bytes;
	}
}
