#include "refused.h"

#include "base/key.h"
#include "engine/state/live_policy.h"
#include "engine/state/names.h"
#include "engine/state/refusals.h"
#include "index/pending.h"

static bool refused_is_stored(struct call *call, const char *key)
{
	struct cold_record seen;
	return index_get_cold_record(call->engine->index, key, &seen) == 0;
}

static bool refused_is_waiting(struct call *call, const char *key)
{
	struct queued queued;
	return refusals_expect(call->engine, key, REFUSAL_COPY) < 0 &&
	       index_get_queued(call->engine->index, key, &queued) == 0;
}

/* Scratch files never reach the cold tier. */
static int refused_put(struct call *call, const char *key, enum refusal refusal)
{
	int r = refusals_expect(call->engine, key, refusal);
	if (r == 0 || refused_is_stored(call, key))
		return r;
	struct rule_result rule_result = live_policy_for(call->engine, &(struct rule_subject){.key = key});
	bool scratch = !key_is_directory(key) && rule_result.from[RULE_WRITEBACK_DELAY] != NO_RULE &&
		       rule_result.settings.writeback_delay_ns == CONFIG_NEVER_NS;
	return scratch ? 0 : r;
}

int refused_create(struct call *call, const char *key, uint32_t mode)
{
	return names_type_is_stored(mode) ? refused_put(call, key, REFUSAL_PUT) : 0;
}

int refused_remove(struct call *call, const char *key, uint32_t mode)
{
	int r = names_type_is_stored(mode) ? refusals_expect(call->engine, key, REFUSAL_DELETE) : 0;
	return r < 0 && refused_is_stored(call, key) && !refused_is_waiting(call, key) ? r : 0;
}

int refused_rename(struct call *call, const char *from_key, const char *to_key, const struct inode *inode)
{
	if (!refusals_any(call->engine) || !names_type_is_stored(inode->attributes.mode) ||
	    refused_is_waiting(call, from_key))
		return 0;
	TRY(refused_remove(call, from_key, inode->attributes.mode));
	return refused_put(call, to_key, refused_is_stored(call, from_key) ? REFUSAL_COPY : REFUSAL_PUT);
}

int refused_write(struct call *call, uint64_t ino)
{
	g_autofree char *key = NULL;
	if (!refusals_any(call->engine) || names_key_of(call->engine->index, ino, &key) < 0)
		return 0;
	return refused_put(call, key, REFUSAL_PUT);
}

int refused_attributes(struct call *call, const struct inode *inode)
{
	g_autofree char *key = NULL;
	/* A directory's own key may be the first that credentials reach. */
	if (!refusals_any(call->engine) || S_ISDIR(inode->attributes.mode) ||
	    names_key(call->engine->index, inode, &key) < 0 || !refused_is_stored(call, key) ||
	    refused_is_waiting(call, key))
		return 0;
	return refusals_expect(call->engine, key, REFUSAL_COPY);
}
