#include "constraints.h"

#include "live_policy.h"
#include "pin_table.h"
#include "quota.h"

#define RULE_PLACEMENT \
	(RULE_BIT(RULE_PRIORITY) | RULE_BIT(RULE_PIN) | RULE_BIT(RULE_NEVER) | RULE_BIT(RULE_DEMOTE_AFTER) | \
	 RULE_QUOTAS)

struct constraints constraints_of(struct engine *engine, uint64_t ino)
{
	struct constraints constraints = {
		.rule_result = live_policy_for_inode(engine, ino, ino ? RULE_PLACEMENT : 0)};
	constraints.pin = rule_result_pin(&constraints.rule_result);
	struct pinned pinned;
	uint64_t pinned_ino = pin_table_find(engine, ino, &pinned);
	if (pinned_ino && rule_result_allows(&constraints.rule_result, pinned.tier)) {
		constraints.pin = pinned.tier;
		constraints.pinned_ino = pinned_ino;
		constraints.pinned_until_ns = pinned.until_ns;
	}
	return constraints;
}
