#include "mover/placement/rulebook.h"

#include "mover/namespace/names.h"

#define DAY_NS (86400 * NS_PER_S)
#define SAVED_EGRESS "egress"
/* Bandwidth that went unused can be made up for this long. */
#define BURST_NS (200 * NS_PER_MS)
#define PACE_POLL_US 10000

struct rulebook {
	atomic_uint given;

	pthread_mutex_t lock;
	struct policy *policy;
	int64_t day;
	uint64_t egress_bytes, saved_egress_bytes;
	uint64_t counted_bytes; /* How much of this worker's fetching has gone into some day's count. */
	int64_t paced_ns;       /* When the bytes migrated so far are paid for. */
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

static void rulebook_install(struct rulebook *rulebook, struct config *config)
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
	LOCKED(&rulebook->lock);
	policy_release(&rulebook->policy);
	rulebook->policy = policy;
	rulebook->given = given;
	rulebook->paced_ns = 0;
}

struct rulebook *rulebook_new(const struct config *config)
{
	struct rulebook *rulebook = g_new0(struct rulebook, 1);
	pthread_mutex_init(&rulebook->lock, NULL);
	rulebook_install(rulebook, config_copy(config));
	return rulebook;
}

void rulebook_free(struct rulebook *rulebook)
{
	policy_release(&rulebook->policy);
	g_free(rulebook);
}

void rulebook_replace(struct tiers *tiers, struct config *config)
{
	rulebook_install(tiers->rulebook, config);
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
	struct rule_subject subject = rulebook_subject(key, &inode, &content);
	return rulebook_for(tiers, &subject);
}

/* Brings the day's count up to date. Needs the lock. */
static uint64_t rulebook_count_egress(struct tiers *tiers)
{
	struct rulebook *rulebook = tiers->rulebook;
	uint64_t read_bytes = tiers->tier[TIER_COLD].read_bytes;
	int64_t day = clock_wall_ns() / DAY_NS;
	if (day != rulebook->day)
		rulebook->egress_bytes = rulebook->saved_egress_bytes = 0;
	rulebook->day = day;
	rulebook->egress_bytes += read_bytes - rulebook->counted_bytes;
	rulebook->counted_bytes = read_bytes;
	return rulebook->egress_bytes;
}

uint64_t rulebook_egress_bytes(struct tiers *tiers)
{
	LOCKED(&tiers->rulebook->lock);
	return rulebook_count_egress(tiers);
}

bool rulebook_may_speculate(struct tiers *tiers, uint64_t bytes)
{
	LOCKED(&tiers->rulebook->lock);
	return rulebook_count_egress(tiers) + bytes <= tiers->rulebook->policy->config->daily_egress_bytes;
}

void rulebook_load_egress(struct tiers *tiers)
{
	struct rulebook *rulebook = tiers->rulebook;
	g_auto(GStrv) saved = NULL;
	if (index_get_saved(tiers->index, SAVED_EGRESS, &saved) < 0 || g_strv_length(saved) < 2)
		return;
	LOCKED(&rulebook->lock);
	rulebook->day = g_ascii_strtoll(saved[0], NULL, 10);
	rulebook->egress_bytes = rulebook->saved_egress_bytes = g_ascii_strtoull(saved[1], NULL, 10);
}

int rulebook_save_egress(struct tiers *tiers, struct error *err)
{
	struct rulebook *rulebook = tiers->rulebook;
	TRANSACTION(tiers->index);
	pthread_mutex_lock(&rulebook->lock);
	bool changed = rulebook_count_egress(tiers) != rulebook->saved_egress_bytes;
	rulebook->saved_egress_bytes = rulebook->egress_bytes;
	g_autofree char *day = g_strdup_printf("%" PRId64, rulebook->day);
	g_autofree char *bytes = g_strdup_printf("%" PRIu64, rulebook->egress_bytes);
	pthread_mutex_unlock(&rulebook->lock);
	if (!changed)
		return 0;
	index_put_saved(tiers->index, SAVED_EGRESS, (char *[]){day, bytes, NULL});
	return index_commit(tiers->index, err);
}

bool rulebook_may_migrate(struct tiers *tiers, uint64_t bytes)
{
	struct rulebook *rulebook = tiers->rulebook;
	LOCKED(&rulebook->lock);
	uint64_t bytes_per_s = rulebook->policy->config->migration_bytes_per_s;
	if (bytes_per_s == UINT64_MAX)
		return true;
	int64_t now_ns = clock_steady_ns();
	if (rulebook->paced_ns > now_ns)
		return false;
	rulebook->paced_ns = MAX(rulebook->paced_ns, now_ns - BURST_NS) +
			     (int64_t)((double)bytes / (double)bytes_per_s * NS_PER_S);
	return true;
}

void rulebook_pace(struct tiers *tiers, uint64_t bytes)
{
	while (!tiers->stopping && !rulebook_may_migrate(tiers, bytes))
		g_usleep(PACE_POLL_US);
}
