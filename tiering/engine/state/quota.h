/* quota: what each rule's files take up on hot and warm.
 *
 * A copy is charged when it is admitted and refunded when it is evicted. Writes, renames and removals are not
 * followed: the next count by commands/enforce.c takes them in.
 */
#pragma once

#include "constraints.h"

#define RULE_QUOTAS (RULE_BIT(RULE_HOT_QUOTA) | RULE_BIT(RULE_WARM_QUOTA))

struct quotas *quotas_new(void);

uint64_t quota_bytes(struct engine *engine, const struct rule_settings *settings, enum tier tier);

uint64_t quota_used_bytes(struct engine *engine, int rule, enum tier tier);

/* Charges the file's quota, if it has one, and returns by how many of `bytes` that is now exceeded. */
uint64_t quota_charge(struct engine *engine, const struct constraints *constraints, enum tier tier,
		      uint64_t bytes);

void quota_refund(struct engine *engine, const struct constraints *constraints, enum tier tier,
		  uint64_t bytes);

/* Call when a copy of `bytes` has left `tier`, or been replaced there. */
void quota_note_freed(struct engine *engine, uint64_t ino, enum tier tier, uint64_t bytes);

void quota_begin_count(struct engine *engine, enum tier tier);

void quota_end_count(struct engine *engine, enum tier tier, const uint64_t used_bytes[CONFIG_RULES_MAX]);
