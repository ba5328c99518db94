#include "allowance.h"

#include "engine/state/live_policy.h"
#include "engine/state/pin_table.h"
#include "engine/state/user_pins.h"
#include "engine/versions/version_requests.h"

#define LIFETIME_MAX_NS (INT32_MAX * NS_PER_S)

/* What is held besides `hold`: by its user, or by all users. */
static uint64_t allowance_others_bytes(struct engine *engine, const GPtrArray *pins, struct hold hold,
				       bool all, enum tier tier)
{
	uint64_t bytes = 0, ino = 0, counted_bytes = 0;
	for (unsigned i = 0; i < pins->len; i++) {
		const struct user_pin *pin = pins->pdata[i];
		if (pin->ino == hold.ino || pin->pinned.tier != tier || (!all && pin->user.uid != hold.uid) ||
		    pin_has_expired(&pin->pinned))
			continue;
		counted_bytes = pin->ino == ino ? counted_bytes : 0;
		uint64_t held_bytes = pin->held_bytes;
		bytes += held_bytes - MIN(held_bytes, counted_bytes);
		counted_bytes = MAX(counted_bytes, held_bytes);
		ino = pin->ino;
	}
	struct holdings_choice choice = {all ? HOLDINGS_OF_USERS : HOLDINGS_OF_UID, hold.uid, hold.version,
					 hold.shards};
	return bytes + version_requests_sum(engine, choice).tier_bytes[tier];
}

static uint64_t allowance_share_bytes(struct engine *engine, struct amount amount, enum tier tier)
{
	uint64_t capacity_bytes = engine->tier[tier].capacity_bytes;
	return MIN(units_amount_bytes(amount, capacity_bytes), capacity_bytes);
}

uint64_t allowance_limit_bytes(struct engine *engine, enum tier tier)
{
	POLICY(policy, engine);
	return allowance_share_bytes(engine, policy->config->user_hold, tier);
}

uint64_t allowance_used_bytes(struct engine *engine, const GPtrArray *pins, uint32_t uid, enum tier tier)
{
	return allowance_others_bytes(engine, pins, (struct hold){uid}, false, tier);
}

struct allowance allowance_for(struct engine *engine, const GPtrArray *pins, struct hold hold, enum tier tier)
{
	POLICY(policy, engine);
	struct allowance own = {0, "limits.user_hold", allowance_limit_bytes(engine, tier)};
	struct allowance all = {0, "limits.all_users_hold",
				allowance_share_bytes(engine, policy->config->all_users_hold, tier)};
	own.bytes =
		(int64_t)own.limit_bytes - (int64_t)allowance_others_bytes(engine, pins, hold, false, tier);
	all.bytes =
		(int64_t)all.limit_bytes - (int64_t)allowance_others_bytes(engine, pins, hold, true, tier);
	return own.bytes <= all.bytes ? own : all;
}

int64_t allowance_lifetime_ns(struct engine *engine, int64_t wanted_ns)
{
	POLICY(policy, engine);
	int64_t limit_ns = MIN(policy->config->user_hold_ns, LIFETIME_MAX_NS);
	return wanted_ns ? MIN(wanted_ns, limit_ns) : limit_ns;
}
