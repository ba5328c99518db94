/* constraints: what rules and pins together mean for where one file may lie.
 *
 * With no rule about placement and no pin, nothing here touches the index.
 */
#pragma once

#include "engine/caller.h"
#include "engine/core/engine.h"
#include "policy/rules.h"

/* Above any priority that a rule can give. */
#define PRIORITY_PINNED INT32_MAX

struct constraints {
	struct rule_result rule_result;
	enum tier pin;         /* TIER_COLD if it is not pinned. */
	uint64_t pinned_ino;   /* The file or directory that was pinned by hand, if that is why. */
	uint64_t pinned_bytes; /* How much from the file's start: all, unless it is more than a user may hold.
				*/
	int64_t pinned_until_ns;
	uint32_t pinned_by; /* A uid, or CALLER_OPERATOR, which stands for the rules too. */
};

/* An `ino` of 0 stands for a file that no rule matches. */
struct constraints constraints_of(struct engine *engine, uint64_t ino);

static inline bool constraints_allows(const struct constraints *constraints, enum tier tier)
{
	return rule_result_allows(&constraints->rule_result, tier) &&
	       !(tier == TIER_HOT && constraints->pin == TIER_WARM);
}

static inline int constraints_priority(const struct constraints *constraints, enum tier tier)
{
	return constraints->pin == tier ? PRIORITY_PINNED : constraints->rule_result.settings.priority;
}

/* The rule whose quota the file counts against on `tier`, or NO_RULE. */
static inline int constraints_quota_rule(const struct constraints *constraints, enum tier tier)
{
	return constraints->pin == tier ? NO_RULE : constraints->rule_result.from[RULE_HOT_QUOTA + tier];
}
