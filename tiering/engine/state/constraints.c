#include "constraints.h"

#include "live_policy.h"
#include "pin_table.h"
#include "quota.h"
#include "user_pins.h"

#define RULE_PLACEMENT \
	(RULE_BIT(RULE_PRIORITY) | RULE_BIT(RULE_PIN) | RULE_BIT(RULE_NEVER) | RULE_BIT(RULE_DEMOTE_AFTER) | \
	 RULE_QUOTAS)

struct constraints constraints_of(struct engine *engine, uint64_t ino)
{
	struct constraints constraints = {
		.rule_result = live_policy_for_inode(engine, ino, ino ? RULE_PLACEMENT : 0),
		.pinned_bytes = UINT64_MAX,
		.pinned_by = CALLER_OPERATOR};
	constraints.pin = rule_result_pin(&constraints.rule_result);
	struct pinned pinned;
	uint64_t pinned_ino = pin_table_find(engine, ino, &pinned);
	if (pinned_ino && rule_result_allows(&constraints.rule_result, pinned.tier)) {
		constraints.pin = pinned.tier;
		constraints.pinned_ino = pinned_ino;
		constraints.pinned_until_ns = pinned.until_ns;
	}
	if (constraints.pin != TIER_COLD || !user_pins_any(engine))
		return constraints;
	g_autoptr(GPtrArray) list = user_pins_list(engine);
	const struct user_pin *pin = user_pins_find(engine, list, ino);
	if (pin && rule_result_allows(&constraints.rule_result, pin->pinned.tier)) {
		constraints.pin = pin->pinned.tier;
		constraints.pinned_ino = pin->ino;
		constraints.pinned_until_ns = pin->pinned.until_ns;
		constraints.pinned_by = pin->user.uid;
		if (pin->ino == ino && pin->outgrown)
			constraints.pinned_bytes = pin->held_bytes;
	}
	return constraints;
}
