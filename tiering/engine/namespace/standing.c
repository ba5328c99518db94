#include "standing.h"

#include "engine/state/live_policy.h"
#include "engine/state/names.h"
#include "index/namespace.h"

static int64_t standing_interval_ns(struct engine *engine, const struct inode *directory)
{
	POLICY(policy, engine);
	int64_t interval_ns = policy->config->refresh_ns;
	g_autofree char *key = NULL;
	if (live_policy_gives(engine, RULE_BIT(RULE_REFRESH)) &&
	    names_key(engine->index, directory, &key) == 0)
		interval_ns = rules_apply_to_tree(policy->rules, key).settings.refresh_ns;
	return interval_ns == CONFIG_NEVER_NS ? INT64_MAX : interval_ns ?: FRESHNESS_INTERVAL_NS;
}

struct standing standing_of(struct engine *engine, uint64_t ino, enum directory_use use)
{
	for (;;) {
		struct standing standing = freshness_use(engine->freshness, ino, use, clock_steady_ns());
		if (!standing.unknown && ino)
			return standing;
		struct inode directory;
		if (index_get_inode(engine->index, standing.unknown, &directory) < 0 ||
		    !S_ISDIR(directory.attributes.mode))
			return (struct standing){.exempt = true, .current = true, .kernel_current = true};
		freshness_put_facts(engine->freshness,
				    &(struct directory_facts){
					    directory.ino, directory.ino == ROOT_INO ? 0 : directory.parent,
					    directory.entries, standing_interval_ns(engine, &directory)});
	}
}
