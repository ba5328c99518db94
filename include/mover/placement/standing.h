/* standing: what rules and pins together mean for where one file may lie, and the count kept for quotas.
 *
 * With no rule about placement and no pin, nothing here touches the index.
 */
#pragma once

#include "mover/placement/rulebook.h"

#define RULE_QUOTAS (RULE_BIT(RULE_HOT_QUOTA) | RULE_BIT(RULE_WARM_QUOTA))
/* Above any priority that a rule can give. */
#define PRIORITY_PINNED INT32_MAX

struct standing {
	struct ruling ruling;
	enum tier pin;       /* TIER_COLD if it is not pinned. */
	uint64_t pinned_ino; /* The file or directory that was pinned by hand, if that is why. */
	int64_t pinned_until_ns;
};

/* An `ino` of 0 stands for a file that no rule matches. */
struct standing standing_of(struct tiers *tiers, uint64_t ino);

static inline bool standing_allows(const struct standing *standing, enum tier tier)
{
	return ruling_allows(&standing->ruling, tier) && !(tier == TIER_HOT && standing->pin == TIER_WARM);
}

static inline int standing_priority(const struct standing *standing, enum tier tier)
{
	return standing->pin == tier ? PRIORITY_PINNED : standing->ruling.settings.priority;
}

/* The rule whose quota the file counts against on `tier`, or NO_RULE. */
static inline int standing_quota_rule(const struct standing *standing, enum tier tier)
{
	return standing->pin == tier ? NO_RULE : standing->ruling.from[RULE_HOT_QUOTA + tier];
}

/* ---- Quotas. A copy is charged when it is admitted and refunded when it is evicted. Writes, renames and
 * removals are not followed: the patrol's next count takes them in. */

struct quotas *quotas_new(void);
uint64_t quota_bytes(struct tiers *tiers, const struct rule_settings *settings, enum tier tier);
uint64_t quota_used_bytes(struct tiers *tiers, int rule, enum tier tier);
/* Charges the file's quota, if it has one, and returns by how many of `bytes` that is now exceeded. */
uint64_t quota_charge(struct tiers *tiers, const struct standing *standing, enum tier tier, uint64_t bytes);
void quota_refund(struct tiers *tiers, const struct standing *standing, enum tier tier, uint64_t bytes);
/* Call when a copy of `bytes` has left `tier`, or been replaced there. */
void quota_note_freed(struct tiers *tiers, uint64_t ino, enum tier tier, uint64_t bytes);

void quota_begin_count(struct tiers *tiers, enum tier tier);
void quota_end_count(struct tiers *tiers, enum tier tier, const uint64_t used_bytes[CONFIG_RULES_MAX]);
