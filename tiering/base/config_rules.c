#include "base/config_rules.h"

#include "config_keys.h"

#include "base/scope.h"

#include <string.h>

#define RULE_NAME_BYTES_MAX 64

void config_rule_free(struct config_rule *rule)
{
	g_free(rule->name);
	g_free(rule->match);
	g_free(rule->origin);
	g_free(rule);
}

const char *config_rule_name(const char *section)
{
	size_t length = strlen(CONFIG_RULE);
	if (g_ascii_strncasecmp(section, CONFIG_RULE, length) != 0 || !strchr(" \t.:", section[length]))
		return NULL;
	return section + length + strspn(section + length, " \t.:");
}

struct config_rule *config_rule_find(const struct config *config, const char *name)
{
	for (unsigned i = 0; i < config->rule_count; i++)
		if (!g_ascii_strcasecmp(name, config->rules[i]->name))
			return config->rules[i];
	return NULL;
}

int config_rule_get(struct config *config, const char *name, const char *origin, struct config_rule **ret,
		    struct error *err)
{
	if ((*ret = config_rule_find(config, name)))
		return 0;
	size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_");
	if (!length || name[length] || length > RULE_NAME_BYTES_MAX)
		return error_set(err, -EINVAL,
				 "'%.64s' is no name for a rule; give up to %d letters, digits, '-' and '_', "
				 "as in [rule logs] or rule.logs.priority",
				 name, RULE_NAME_BYTES_MAX);
	if (config->rule_count == CONFIG_RULES_MAX)
		return error_set(err, -EINVAL, "there are over %d rules; join some with {a,b} patterns",
				 CONFIG_RULES_MAX);
	*ret = config->rules[config->rule_count++] = g_new(struct config_rule, 1);
	**ret = (struct config_rule){
		.name = g_strdup(name),
		.origin = g_strdup(origin),
		.max_size_bytes = UINT64_MAX,
		.max_age_ns = CONFIG_NEVER_NS,
	};
	return 0;
}

/* What is wrong with the rule, or NULL. */
static const char *rule_fault(const struct config *config, const struct config_rule *rule)
{
	const struct rule_settings *settings = &rule->settings;
	bool pins = settings->pin != PIN_NONE;
	bool measures = rule->min_size_bytes || rule->max_size_bytes != UINT64_MAX || rule->min_age_ns ||
			rule->max_age_ns != CONFIG_NEVER_NS;
	if (!rule->match && !measures)
		return "does not say which files it is for; give it match (** is every file), a size or an "
		       "age";
	if (!rule->given)
		return "sets nothing; give it a setting such as priority, or remove it";
	if (measures && rule->given & (RULE_BIT(RULE_REFRESH) | RULE_BIT(RULE_CONSISTENCY)))
		return "has a size or an age, but refresh and consistency go by the path alone; give them a "
		       "rule of their own";
	if (rule->min_size_bytes > rule->max_size_bytes)
		return "matches nothing, as min_size is above max_size; change one";
	if (rule->min_age_ns > rule->max_age_ns)
		return "matches nothing, as min_age is above max_age; change one";
	if (pins && settings->never & (1U << (settings->pin - PIN_HOT)))
		return "pins files to a tier that they may never enter; remove pin or never";
	if (pins && rule->given & RULE_BIT(RULE_DEMOTE_AFTER) && settings->demote_after_ns != CONFIG_NEVER_NS)
		return "both pins files and demotes them; remove pin or demote_after";
	if (settings->pin == PIN_WARM && config->local[TIER_HOT].drives && !config->local[TIER_WARM].drives)
		return "pins files to warm, and there is no warm tier; pin them to hot";
	if (settings->storage_class[0] && config->cold.path && !config_cold_is_s3(config))
		return "gives a storage_class, and the cold tier is not S3; remove the setting";
	return NULL;
}

int config_check_rules(const struct config *config, struct error *err)
{
	if (config->low_watermark_percent > config->high_watermark_percent) {
		const char *origin = config_latest(config, "limits.low_watermark")->origin;
		return config_refuse(err, origin,
				     "limits.low_watermark is above limits.high_watermark; lower it");
	}
	for (unsigned i = 0; i < config->rule_count; i++) {
		const struct config_rule *rule = config->rules[i];
		const char *fault = rule_fault(config, rule);
		if (fault)
			return config_refuse(err, rule->origin, "rule %s %s", rule->name, fault);
	}
	return 0;
}

static char *config_consistency_text(const struct config *config)
{
	GString *text = g_string_new(NULL);
	for (unsigned i = 0; i < config->rule_count; i++) {
		const struct config_rule *rule = config->rules[i];
		if (rule->given & RULE_BIT(RULE_CONSISTENCY))
			g_string_append_printf(text, "%u %s\n", rule->settings.consistency, rule->match);
	}
	return g_string_free(text, FALSE);
}

bool config_same_consistency(const struct config *one, const struct config *other)
{
	g_autofree char *text = config_consistency_text(one);
	g_autofree char *other_text = config_consistency_text(other);
	return g_str_equal(text, other_text);
}

bool config_doubt_patterns(const struct config *config, const char *mountpoint, struct error *ret)
{
	g_autofree char *prefix = g_strconcat(mountpoint, "/", NULL);
	for (unsigned i = 0; i < config->rule_count; i++) {
		const struct config_rule *rule = config->rules[i];
		if (rule->match && g_str_has_prefix(rule->match, prefix))
			return error_set(ret, -EINVAL,
					 "rule %s begins with the mount point, but patterns start below it; "
					 "did you mean %s?",
					 rule->name, rule->match + strlen(mountpoint));
	}
	return false;
}
