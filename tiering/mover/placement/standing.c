#include "mover/placement/standing.h"

#include "mover/placement/pins.h"

#define RULE_PLACEMENT \
	(RULE_BIT(RULE_PRIORITY) | RULE_BIT(RULE_PIN) | RULE_BIT(RULE_NEVER) | RULE_BIT(RULE_DEMOTE_AFTER) | \
	 RULE_QUOTAS)

struct quotas {
	pthread_mutex_t lock;
	struct quota {
		uint64_t used_bytes;
		uint64_t recent_bytes; /* Charged since the count began, which may have missed them. */
	} of[LOCAL_TIERS][CONFIG_RULES_MAX];
};

struct standing standing_of(struct tiers *tiers, uint64_t ino)
{
	struct standing standing = {.ruling = rulebook_for_inode(tiers, ino, ino ? RULE_PLACEMENT : 0)};
	standing.pin = ruling_pin(&standing.ruling);
	struct pinned pinned;
	uint64_t pinned_ino = pins_find(tiers, ino, &pinned);
	if (pinned_ino && ruling_allows(&standing.ruling, pinned.tier)) {
		standing.pin = pinned.tier;
		standing.pinned_ino = pinned_ino;
		standing.pinned_until_ns = pinned.until_ns;
	}
	return standing;
}

struct quotas *quotas_new(void)
{
	struct quotas *quotas = g_new0(struct quotas, 1);
	pthread_mutex_init(&quotas->lock, NULL);
	return quotas;
}

uint64_t quota_bytes(struct tiers *tiers, const struct rule_settings *settings, enum tier tier)
{
	return units_amount_bytes(settings->quota[tier], tiers->tier[tier].capacity_bytes);
}

uint64_t quota_used_bytes(struct tiers *tiers, int rule, enum tier tier)
{
	LOCKED(&tiers->quotas->lock);
	return tiers->quotas->of[tier][rule].used_bytes;
}

uint64_t quota_charge(struct tiers *tiers, const struct standing *standing, enum tier tier, uint64_t bytes)
{
	int rule = standing_quota_rule(standing, tier);
	if (rule == NO_RULE)
		return 0;
	uint64_t limit_bytes = quota_bytes(tiers, &standing->ruling.settings, tier);
	LOCKED(&tiers->quotas->lock);
	struct quota *quota = &tiers->quotas->of[tier][rule];
	quota->used_bytes += bytes;
	quota->recent_bytes += bytes;
	return MIN(quota->used_bytes - MIN(quota->used_bytes, limit_bytes), bytes);
}

void quota_refund(struct tiers *tiers, const struct standing *standing, enum tier tier, uint64_t bytes)
{
	int rule = standing_quota_rule(standing, tier);
	if (rule == NO_RULE)
		return;
	LOCKED(&tiers->quotas->lock);
	struct quota *quota = &tiers->quotas->of[tier][rule];
	quota->used_bytes -= MIN(quota->used_bytes, bytes);
	quota->recent_bytes -= MIN(quota->recent_bytes, bytes);
}

void quota_note_freed(struct tiers *tiers, uint64_t ino, enum tier tier, uint64_t bytes)
{
	if (!rulebook_gives(tiers, RULE_QUOTAS))
		return;
	struct standing standing = standing_of(tiers, ino);
	quota_refund(tiers, &standing, tier, bytes);
}

void quota_begin_count(struct tiers *tiers, enum tier tier)
{
	LOCKED(&tiers->quotas->lock);
	for (int rule = 0; rule < CONFIG_RULES_MAX; rule++)
		tiers->quotas->of[tier][rule].recent_bytes = 0;
}

void quota_end_count(struct tiers *tiers, enum tier tier, const uint64_t used_bytes[CONFIG_RULES_MAX])
{
	LOCKED(&tiers->quotas->lock);
	for (int rule = 0; rule < CONFIG_RULES_MAX; rule++) {
		struct quota *quota = &tiers->quotas->of[tier][rule];
		quota->used_bytes = used_bytes[rule] + quota->recent_bytes;
	}
}
