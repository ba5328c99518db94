#include "mover/rulebook.h"

#include "mover/names.h"

#define DAY_NS (86400 * NS_PER_S)

struct rulebook {
	atomic_uint given;

	pthread_mutex_t lock;
	struct policy *policy;
	int64_t day;
	uint64_t read_before_bytes; /* What this worker had fetched when the day began. */
};

static void policy_clear(void *data)
{
	struct policy *policy = data;
	rules_free(policy->rules);
	config_free(policy->config);
}

void policy_release(struct policy *const *policy)
{
	g_atomic_rc_box_release_full(*policy, policy_clear);
}

struct rulebook *rulebook_new(const struct config *config)
{
	struct rulebook *rulebook = g_new0(struct rulebook, 1);
	pthread_mutex_init(&rulebook->lock, NULL);
	struct policy *policy = rulebook->policy = g_atomic_rc_box_new0(struct policy);
	policy->config = config_copy(config);
	policy->rules = rules_new(policy->config);
	for (unsigned i = 0; i < config->rule_count; i++)
		rulebook->given |= config->rules[i]->given;
	rulebook->day = clock_wall_ns() / DAY_NS;
	return rulebook;
}

void rulebook_free(struct rulebook *rulebook)
{
	policy_release(&rulebook->policy);
	g_free(rulebook);
}

struct policy *rulebook_hold(struct tiers *tiers)
{
	LOCKED(&tiers->rulebook->lock);
	return g_atomic_rc_box_acquire(tiers->rulebook->policy);
}

bool rulebook_gives(struct tiers *tiers, uint32_t settings)
{
	return tiers->rulebook->given & settings;
}

struct ruling rulebook_for(struct tiers *tiers, const struct rule_subject *subject)
{
	POLICY(policy, tiers);
	return rules_apply(policy->rules, subject);
}

struct ruling rulebook_for_inode(struct tiers *tiers, uint64_t ino, uint32_t wanted)
{
	struct inode inode;
	struct content content;
	g_autofree char *key = NULL;
	if (!rulebook_gives(tiers, wanted) || index_get_inode(tiers->index, ino, &inode) < 0 ||
	    names_key(tiers->index, &inode, &key) < 0)
		return rulebook_for(tiers, NULL);
	if (!inode.content || index_get_content(tiers->index, inode.content, &content) < 0)
		content.size_bytes = 0;
	int64_t age_ns = clock_wall_ns() - MAX(inode.attributes.mtime_ns, 0);
	return rulebook_for(tiers, &(struct rule_subject){key, content.size_bytes, age_ns});
}

bool rulebook_may_speculate(struct tiers *tiers, uint64_t bytes)
{
	struct rulebook *rulebook = tiers->rulebook;
	LOCKED(&rulebook->lock);
	uint64_t read_bytes = tiers->tier[TIER_COLD].read_bytes;
	int64_t day = clock_wall_ns() / DAY_NS;
	if (day != rulebook->day) {
		rulebook->day = day;
		rulebook->read_before_bytes = read_bytes;
	}
	return read_bytes - rulebook->read_before_bytes + bytes <=
	       rulebook->policy->config->daily_egress_bytes;
}
