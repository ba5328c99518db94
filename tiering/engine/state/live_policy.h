/* live_policy: the policy in force, which may be replaced while the mount runs.
 *
 * engine->config keeps what the mount began with. Read a key marked .live from here instead.
 *
 * Locking  Any thread may call, with any lock held.
 */
#pragma once

#include "base/clock.h"
#include "engine/core/engine.h"
#include "policy/rules.h"

struct live_policy *live_policy_new(const struct config *config);
void live_policy_free(struct live_policy *live_policy);
/* Takes `config`. For tuning.h, which sees to the consequences. */
void live_policy_replace(struct engine *engine, struct config *config);

/* One version of the policy. It never changes, and lasts as long as it is held. */
struct policy {
	struct config *config;
	struct rules *rules;
	int64_t shortest_delay_ns; /* Of all write-back delays. */
};
struct policy *live_policy_hold(struct engine *engine);
void policy_release(struct policy *const *policy);
#define POLICY(name, engine) AUTO(policy_release) struct policy *(name) = live_policy_hold(engine)

/* Whether any rule gives one of `settings`, a set of RULE_BITs. Costs one atomic load. */
bool live_policy_gives(struct engine *engine, uint32_t settings);

/* Which settings apply to a file. Only those in `wanted`, a set of RULE_BITs, are sure to be right: unless a
 * rule gives one of them, the file's name is not even looked up. A file with no name matches no rule. */
struct rule_result live_policy_for_inode(struct engine *engine, uint64_t ino, uint32_t wanted);
static inline struct rule_subject live_policy_subject(const char *key, const struct inode *inode,
						      const struct content *content)
{
	return (struct rule_subject){key, content->size_bytes,
				     clock_wall_ns() - MAX(inode->attributes.mtime_ns, 0)};
}
/* For a caller that knows the name already. Does not touch the index. */
struct rule_result live_policy_for(struct engine *engine, const struct rule_subject *subject);
