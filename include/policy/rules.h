/* rules: what the [rule NAME] sections say about a file. Pure: no I/O, no locks; age is an argument.
 *
 * Every rule that matches applies. Where two give the same setting, the later one wins.
 *
 * With no mount:  config_new(), config_load(), config_set() for each change, config_check_rules(), and then
 *                 rules_new().
 * Ownership       The rules borrow their config, which must outlive them and not change.
 */
#pragma once

#include "base/config.h"

struct rules;

struct rules *rules_new(const struct config *config);
/* Accepts NULL. */
void rules_free(struct rules *rules);

struct rule_subject {
	const char *key;
	uint64_t size_bytes;
	int64_t age_ns; /* Since it was last modified. */
};

#define NO_RULE (-1)

/* How one file is to be treated. It holds no pointers. */
struct rule_result {
	struct rule_settings settings; /* Where no rule gives one, the mount's. */
	int from[RULE_SETTINGS];       /* The rule that gave each: its place in config.rules, or NO_RULE. */
};

/* With no subject, gives what applies to a file that no rule matches. */
struct rule_result rules_apply(const struct rules *rules, const struct rule_subject *subject);
bool rules_matches(const struct rules *rules, unsigned rule, const struct rule_subject *subject);
/* Whether any rule gives one of `settings`, a set of RULE_BITs. */
bool rules_give(const struct rules *rules, uint32_t settings);
/* False only if no rule that gives one of `settings` can match a file below the directory. */
bool rules_reach_below(const struct rules *rules, uint32_t settings, const char *directory_key);
bool rules_may_match_below(const struct rules *rules, unsigned rule, const char *directory_key);
/* What applies to an empty file in the directory, whatever its name. */
struct rule_result rules_apply_to_tree(const struct rules *rules, const char *directory_key);

static inline bool rule_result_allows(const struct rule_result *rule_result, enum tier tier)
{
	return !(rule_result->settings.never & (1U << tier));
}

/* The tier that it is pinned to, or TIER_COLD. */
static inline enum tier rule_result_pin(const struct rule_result *rule_result)
{
	return rule_result->settings.pin == PIN_NONE ? TIER_COLD
						     : (enum tier)(rule_result->settings.pin - PIN_HOT);
}

/* Whether a newcomer takes a resident's place. Priority decides, and between equals, heat. */
bool rules_displaces(int newcomer_priority, double newcomer_next_read_s, int resident_priority,
		     double resident_next_read_s);
/* Whether the first of two residents should leave before the second. */
bool rules_leaves_first(int priority, double next_read_s, int other_priority, double other_next_read_s);
