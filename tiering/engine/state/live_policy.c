#include "live_policy.h"

#include "index/contents.h"
#include "index/namespace.h"
#include "names.h"

struct live_policy {
	atomic_uint given;
	struct lock lock;
	struct policy *policy;
};

static void policy_clear(void *data)
{
	struct policy *policy = data;
	rules_free(policy->rules);
	config_free(policy->config);
}

void policy_release(struct policy *const *policy)
{
	if (*policy)
		g_atomic_rc_box_release_full(*policy, policy_clear);
}

static void live_policy_install(struct live_policy *live_policy, struct config *config)
{
	struct policy *policy = g_atomic_rc_box_new(struct policy);
	*policy = (struct policy){config, rules_new(config), config->writeback_delay_ns};
	uint32_t given = 0;
	for (unsigned i = 0; i < config->rule_count; i++) {
		const struct config_rule *rule = config->rules[i];
		given |= rule->given;
		if (rule->given & RULE_BIT(RULE_WRITEBACK_DELAY))
			policy->shortest_delay_ns =
				MIN(policy->shortest_delay_ns, rule->settings.writeback_delay_ns);
	}
	LOCKED(&live_policy->lock);
	policy_release(&live_policy->policy);
	live_policy->policy = policy;
	live_policy->given = given;
}

struct live_policy *live_policy_new(const struct config *config)
{
	struct live_policy *live_policy = g_new0(struct live_policy, 1);
	live_policy->lock = LOCK_OF_RANK(RANK_LEAF);
	live_policy_install(live_policy, config_copy(config));
	return live_policy;
}

void live_policy_free(struct live_policy *live_policy)
{
	policy_release(&live_policy->policy);
	g_free(live_policy);
}

void live_policy_replace(struct engine *engine, struct config *config)
{
	live_policy_install(engine->live_policy, config);
}

struct policy *live_policy_hold(struct engine *engine)
{
	LOCKED(&engine->live_policy->lock);
	return g_atomic_rc_box_acquire(engine->live_policy->policy);
}

bool live_policy_gives(struct engine *engine, uint32_t settings)
{
	return engine->live_policy->given & settings;
}

struct rule_result live_policy_for(struct engine *engine, const struct rule_subject *subject)
{
	POLICY(policy, engine);
	return rules_apply(policy->rules, subject);
}

struct rule_result live_policy_for_inode(struct engine *engine, uint64_t ino, uint32_t wanted)
{
	struct inode inode;
	struct content content;
	g_autofree char *key = NULL;
	if (!live_policy_gives(engine, wanted) || index_get_inode(engine->index, ino, &inode) < 0 ||
	    names_key(engine->index, &inode, &key) < 0)
		return live_policy_for(engine, NULL);
	if (!inode.content || index_get_content(engine->index, inode.content, &content) < 0)
		content.size_bytes = 0;
	struct rule_subject subject = live_policy_subject(key, &inode, &content);
	return live_policy_for(engine, &subject);
}
