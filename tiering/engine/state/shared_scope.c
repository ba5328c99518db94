#include "shared_scope.h"

#include "base/key.h"
#include "live_policy.h"

bool consistency_in_use(struct engine *engine)
{
	return live_policy_gives(engine, RULE_BIT(RULE_CONSISTENCY));
}

enum shared_scope consistency_of(struct engine *engine, const char *key)
{
	if (!consistency_in_use(engine))
		return SHARED_NOWHERE;
	POLICY(policy, engine);
	bool directory = key_is_directory(key);
	struct rule_result rule_result = directory ? rules_apply_to_tree(policy->rules, key)
						   : rules_apply(policy->rules, &(struct rule_subject){key});
	if (rule_result.settings.consistency == CONSISTENCY_SHARED)
		return SHARED_HERE;
	for (unsigned i = rule_result.from[RULE_CONSISTENCY] + 1; directory && i < policy->config->rule_count;
	     i++)
		if (policy->config->rules[i]->settings.consistency == CONSISTENCY_SHARED &&
		    rules_may_match_below(policy->rules, i, key))
			return SHARED_BELOW;
	return SHARED_NOWHERE;
}

enum shared_scope consistency_of_name(struct engine *engine, const char *key)
{
	g_autofree char *twin = key_twin(key);
	enum shared_scope own = consistency_of(engine, key), other = consistency_of(engine, twin);
	return MAX(own, other);
}
