#include "mover/writeback/delay.h"

#include "mover/namespace/names.h"
#include "mover/placement/rulebook.h"

static bool delay_has_rules(struct tiers *tiers)
{
	return rulebook_gives(tiers, RULE_BIT(RULE_WRITEBACK_DELAY));
}

int64_t delay_due_ns(struct tiers *tiers, const char *key, const struct queued *queued,
		     const struct inode *inode)
{
	struct content content;
	if (!delay_has_rules(tiers) || !inode || !inode->content || queued->forced || queued->tried ||
	    index_get_content(tiers->index, inode->content, &content) < 0)
		return 0;
	int64_t now_ns = clock_wall_ns();
	struct rule_subject subject = rulebook_subject(key, inode, &content);
	struct ruling ruling = rulebook_for(tiers, &subject);
	int64_t delay_ns = ruling.settings.writeback_delay_ns;
	if (ruling.from[RULE_WRITEBACK_DELAY] == NO_RULE)
		return 0;
	if (delay_ns == CONFIG_NEVER_NS) {
		struct seen seen;
		return !content.cold_key[0] && index_get_seen(tiers->index, key, &seen) == -ENOENT ? delay_ns
												   : 0;
	}
	bool overdue = queued->changed_ns > now_ns || (now_ns - queued->since_ns) / DELAYS_MAX > delay_ns;
	return overdue ? MIN(queued->since_ns, now_ns - NS_PER_S) : queued->changed_ns + delay_ns;
}

bool delay_is_scratch(struct tiers *tiers, const char *key, const struct queued *queued)
{
	struct inode inode;
	return delay_has_rules(tiers) && !queued->tree && names_resolve(tiers->index, key, &inode) == 0 &&
	       delay_due_ns(tiers, key, queued, &inode) == CONFIG_NEVER_NS;
}

bool delay_inode_is_scratch(struct tiers *tiers, const struct inode *inode)
{
	struct queued queued;
	g_autofree char *key = NULL;
	return delay_has_rules(tiers) && names_key(tiers->index, inode, &key) == 0 &&
	       index_get_queued(tiers->index, key, &queued) == 0 &&
	       delay_due_ns(tiers, key, &queued, inode) == CONFIG_NEVER_NS;
}
