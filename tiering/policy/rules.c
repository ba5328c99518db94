#include "policy/rules.h"

#include "base/glob.h"
#include "policy/heat.h"

#include <glib.h>
#include <string.h>

struct rules {
	const struct config *config;
	struct glob **globs; /* NULL for a rule with no pattern. */
	uint32_t given;
	struct rule_result unmatched;
};

#define SETTING(field) \
	{ \
		offsetof(struct rule_settings, field), sizeof(((struct rule_settings *)0)->field) \
	}
static const struct {
	size_t offset, bytes;
} setting_fields[RULE_SETTINGS] = {
	[RULE_PRIORITY] = SETTING(priority),
	[RULE_PIN] = SETTING(pin),
	[RULE_NEVER] = SETTING(never),
	[RULE_HOT_QUOTA] = SETTING(quota[TIER_HOT]),
	[RULE_WARM_QUOTA] = SETTING(quota[TIER_WARM]),
	[RULE_DEMOTE_AFTER] = SETTING(demote_after_ns),
	[RULE_WRITEBACK_DELAY] = SETTING(writeback_delay_ns),
	[RULE_COMPRESS] = SETTING(compress),
	[RULE_PREFETCH] = SETTING(prefetch),
	[RULE_STORAGE_CLASS] = SETTING(storage_class),
	[RULE_REFRESH] = SETTING(refresh_ns),
	[RULE_CONSISTENCY] = SETTING(consistency),
};

struct rules *rules_new(const struct config *config)
{
	struct rules *rules = g_new0(struct rules, 1);
	rules->config = config;
	rules->globs = g_new0(struct glob *, config->rule_count);
	for (unsigned i = 0; i < config->rule_count; i++) {
		const struct config_rule *rule = config->rules[i];
		rules->given |= rule->given;
		if (rule->match && glob_new(rule->match, &rules->globs[i], NULL) < 0)
			g_error("the config accepted the pattern of rule %s", rule->name);
	}
	rules->unmatched.settings = (struct rule_settings){
		.demote_after_ns = CONFIG_NEVER_NS,
		.writeback_delay_ns = config->writeback_delay_ns,
		.compress = config->compress,
		.prefetch = config->prefetch,
		.refresh_ns = config->refresh_ns,
	};
	for (int setting = 0; setting < RULE_SETTINGS; setting++)
		rules->unmatched.from[setting] = NO_RULE;
	return rules;
}

void rules_free(struct rules *rules)
{
	if (!rules)
		return;
	for (unsigned i = 0; i < rules->config->rule_count; i++)
		glob_free(rules->globs[i]);
	g_free(rules->globs);
	g_free(rules);
}

bool rules_matches(const struct rules *rules, unsigned rule, const struct rule_subject *subject)
{
	const struct config_rule *it = rules->config->rules[rule];
	int64_t age_ns = MAX(subject->age_ns, 0);
	return subject->size_bytes >= it->min_size_bytes && subject->size_bytes <= it->max_size_bytes &&
	       age_ns >= it->min_age_ns && age_ns <= it->max_age_ns &&
	       (!rules->globs[rule] || glob_matches(rules->globs[rule], subject->key));
}

static void rule_result_take(struct rule_result *rule_result, const struct config_rule *rule, int place)
{
	for (int setting = 0; setting < RULE_SETTINGS; setting++) {
		if (!(rule->given & RULE_BIT(setting)))
			continue;
		size_t offset = setting_fields[setting].offset;
		memcpy((char *)&rule_result->settings + offset, (const char *)&rule->settings + offset,
		       setting_fields[setting].bytes);
		rule_result->from[setting] = place;
	}
	/* Pinning to a tier and keeping out of it contradict each other, so there too the later wins. */
	enum tier pin = rule_result_pin(rule_result);
	if (pin == TIER_COLD || rule_result_allows(rule_result, pin))
		return;
	if (rule_result->from[RULE_PIN] == place) {
		rule_result->settings.never &= ~(1U << pin);
	} else {
		rule_result->settings.pin = PIN_NONE;
		rule_result->from[RULE_PIN] = NO_RULE;
	}
}

struct rule_result rules_apply(const struct rules *rules, const struct rule_subject *subject)
{
	struct rule_result rule_result = rules->unmatched;
	for (unsigned i = 0; subject && i < rules->config->rule_count; i++)
		if (rules_matches(rules, i, subject))
			rule_result_take(&rule_result, rules->config->rules[i], (int)i);
	return rule_result;
}

bool rules_give(const struct rules *rules, uint32_t settings)
{
	return rules->given & settings;
}

bool rules_may_match_below(const struct rules *rules, unsigned rule, const char *directory_key)
{
	return !rules->globs[rule] || glob_may_match_below(rules->globs[rule], directory_key);
}

bool rules_reach_below(const struct rules *rules, uint32_t settings, const char *directory_key)
{
	for (unsigned i = 0; i < rules->config->rule_count; i++)
		if ((rules->config->rules[i]->given & settings) &&
		    rules_may_match_below(rules, i, directory_key))
			return true;
	return false;
}

struct rule_result rules_apply_to_tree(const struct rules *rules, const char *directory_key)
{
	/* Only a pattern that takes any name there matches this one. */
	g_autofree char *key = g_strconcat(directory_key, "\1\2\3\4\5\6\7", NULL);
	return rules_apply(rules, &(struct rule_subject){key});
}

bool rules_displaces(int newcomer_priority, double newcomer_next_read_s, int resident_priority,
		     double resident_next_read_s)
{
	if (newcomer_priority != resident_priority)
		return newcomer_priority > resident_priority;
	return heat_displaces(newcomer_next_read_s, resident_next_read_s);
}

bool rules_leaves_first(int priority, double next_read_s, int other_priority, double other_next_read_s)
{
	return priority != other_priority ? priority < other_priority : next_read_s > other_next_read_s;
}
