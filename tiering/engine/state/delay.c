#include "delay.h"

#include "index/contents.h"
#include "index/pending.h"
#include "live_policy.h"
#include "names.h"
#include "queued.h"

static bool delay_has_rules(struct engine *engine)
{
	return live_policy_gives(engine, RULE_BIT(RULE_WRITEBACK_DELAY));
}

int64_t delay_due_ns(struct engine *engine, const char *key, const struct queued *queued,
		     const struct inode *inode)
{
	struct content content;
	if (!delay_has_rules(engine) || !inode || !inode->content || queued->forced || queued->tried ||
	    index_get_content(engine->index, inode->content, &content) < 0)
		return 0;
	int64_t now_ns = clock_wall_ns();
	struct rule_subject subject = live_policy_subject(key, inode, &content);
	struct rule_result rule_result = live_policy_for(engine, &subject);
	int64_t delay_ns = rule_result.settings.writeback_delay_ns;
	if (rule_result.from[RULE_WRITEBACK_DELAY] == NO_RULE)
		return 0;
	if (delay_ns == CONFIG_NEVER_NS) {
		struct cold_record seen;
		return !content.cold_key[0] && index_get_cold_record(engine->index, key, &seen) == -ENOENT
			       ? delay_ns
			       : 0;
	}
	bool overdue = queued->changed_ns > now_ns || (now_ns - queued->since_ns) / DELAYS_MAX > delay_ns;
	return overdue ? MIN(queued->since_ns, now_ns - NS_PER_S) : queued->changed_ns + delay_ns;
}

bool delay_is_scratch(struct engine *engine, const char *key, const struct queued *queued)
{
	struct inode inode;
	return delay_has_rules(engine) && !queued->tree && names_resolve(engine->index, key, &inode) == 0 &&
	       delay_due_ns(engine, key, queued, &inode) == CONFIG_NEVER_NS;
}

bool delay_inode_is_scratch(struct engine *engine, const struct inode *inode)
{
	struct queued queued;
	g_autofree char *key = NULL;
	return delay_has_rules(engine) && names_key(engine->index, inode, &key) == 0 &&
	       index_get_queued(engine->index, key, &queued) == 0 &&
	       delay_due_ns(engine, key, &queued, inode) == CONFIG_NEVER_NS;
}
