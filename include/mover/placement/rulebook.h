/* rulebook: the policy in force, which may be replaced while the mount runs.
 *
 * tiers->config keeps what the mount began with. Read a key marked .live from here instead.
 *
 * Locking  Any thread may call, with any lock held.
 */
#pragma once

#include "mover/reading/files.h"
#include "policy/rules.h"

struct rulebook *rulebook_new(const struct config *config);
void rulebook_free(struct rulebook *rulebook);
/* Takes `config`. For tuning.h, which sees to the consequences. */
void rulebook_replace(struct tiers *tiers, struct config *config);

/* One version of the policy. It never changes, and lasts as long as it is held. */
struct policy {
	struct config *config;
	struct rules *rules;
	int64_t shortest_delay_ns; /* Of all write-back delays. */
};
struct policy *rulebook_hold(struct tiers *tiers);
void policy_release(struct policy *const *policy);
#define POLICY(name, tiers) AUTO(policy_release) struct policy *(name) = rulebook_hold(tiers)

/* Whether any rule gives one of `settings`, a set of RULE_BITs. Costs one atomic load. */
bool rulebook_gives(struct tiers *tiers, uint32_t settings);

/* Which settings apply to a file. Only those in `wanted`, a set of RULE_BITs, are sure to be right: unless a
 * rule gives one of them, the file's name is not even looked up. A file with no name matches no rule. */
struct ruling rulebook_for_inode(struct tiers *tiers, uint64_t ino, uint32_t wanted);
static inline struct rule_subject rulebook_subject(const char *key, const struct inode *inode,
						   const struct content *content)
{
	return (struct rule_subject){key, content->size_bytes,
				     clock_wall_ns() - MAX(inode->attributes.mtime_ns, 0)};
}
/* For a caller that knows the name already. Does not touch the index. */
struct ruling rulebook_for(struct tiers *tiers, const struct rule_subject *subject);

/* Whether speculation may fetch `bytes` more from the cold tier today. All that is fetched counts against the
 * budget as it arrives, demand reads included, so the caller reports nothing. Never ask for a demand read. */
bool rulebook_may_speculate(struct tiers *tiers, uint64_t bytes);
/* What has been fetched since midnight, UTC. */
uint64_t rulebook_egress_bytes(struct tiers *tiers);
/* These two carry that count across workers, and are not for a transaction. */
void rulebook_load_egress(struct tiers *tiers);
int rulebook_save_egress(struct tiers *tiers, struct error *err);

/* Whether the migration bandwidth lets `bytes` go now. If so, they are counted. */
bool rulebook_may_migrate(struct tiers *tiers, uint64_t bytes);
/* Waits until it does. Hold no lock. */
void rulebook_pace(struct tiers *tiers, uint64_t bytes);
