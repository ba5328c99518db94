#include "base/config_live.h"

#include "config_keys.h"

#include "base/config_file.h"
#include "base/scope.h"

#include <sys/stat.h>

int config_split(const char *assignment, char **ret_name, char **ret_value, struct error *err)
{
	const char *equals = strchr(assignment, '=');
	if (!equals)
		return error_set(err, -EINVAL, "'%.64s' is not of the form section.key=value", assignment);
	g_autofree char *name = g_strstrip(g_strndup(assignment, equals - assignment));
	g_autofree char *rule = NULL;
	const struct config_key *key = config_key_named(name, &rule, err);
	if (!key)
		return -EINVAL;
	if (!key->live)
		return error_set(err, -EINVAL, "%s.%s cannot change while mounted; set it at the next mount",
				 key->section, key->name);
	*ret_name = config_key_name(key, rule);
	*ret_value = g_strstrip(g_strdup(equals + 1));
	return 0;
}

int config_change(struct config *config, const char *assignment, struct error *err)
{
	g_autofree char *name = NULL;
	g_autofree char *value = NULL;
	TRY(config_split(assignment, &name, &value, err));
	return config_set_from(config, name, value, "policy set", err);
}

static bool assignment_is_flag(const struct assignment *assignment)
{
	return !*assignment->origin;
}

static bool assignment_is_live(const struct assignment *assignment)
{
	return assignment->key->live;
}

static bool assignment_is_fixed(const struct assignment *assignment)
{
	return !assignment->key->live;
}

static bool config_has_same_drives(const struct config *one, const struct config *other, enum tier tier)
{
	for (unsigned i = 0; i < TIER_DRIVES_MAX; i++)
		if (g_strcmp0(one->local[tier].paths[i], other->local[tier].paths[i]) != 0)
			return false;
	return true;
}

static bool config_agree(const struct config *one, const struct config *other, const struct config_key *key,
			 const char *name)
{
	if (key->type == CONFIG_FIRST_DRIVE)
		return config_has_same_drives(one, other, tier_from_name(key->section));
	const struct assignment *a = config_latest(one, name), *b = config_latest(other, name);
	return key->type == CONFIG_NEXT_DRIVE ||
	       g_strcmp0(a ? a->value : key->initial, b ? b->value : key->initial) == 0;
}

/* The names of the fixed keys on which the two differ, or NULL. */
static char *config_fixed_differences(const struct config *one, const struct config *other)
{
	GString *names = g_string_new(NULL);
	for (const struct config_key *key = config_keys; key->name; key++) {
		g_autofree char *name = config_key_name(key, NULL);
		if (!key->live && !config_agree(one, other, key, name))
			g_string_append_printf(names, "%s%s", names->len ? ", " : "", name);
	}
	return g_string_free(names, !names->len);
}

int config_reload(const struct config *config, struct config **ret, char **ret_waiting, struct error *err)
{
	struct stat file;
	if (!config->config_path)
		return error_set(err, -ENOENT,
				 "this mount has no config file to reload; use 'tierfs policy set'");
	if (stat(config->config_path, &file) == 0 && !S_ISREG(file.st_mode))
		return error_set(err, -EINVAL, "%s is not a regular file, so it cannot be read again",
				 config->config_path);
	AUTO_CONFIG struct config *next = config_new();
	TRY(config_load(next, config->config_path, err));
	config_append(next, config, assignment_is_flag);
	TRY(config_finish(next, err));
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (next->local[tier].capacity_count > 1 && !config_has_same_drives(config, next, tier))
			return error_set(err, -EINVAL,
					 "the sizes in %s.capacity are for other drives than this mount has; "
					 "unmount, and mount again to use them",
					 tier_name(tier));

	*ret_waiting = config_fixed_differences(config, next);
	*ret = config_new();
	config_append(*ret, config, assignment_is_fixed);
	config_append(*ret, next, assignment_is_live);
	return 0;
}

static void config_visit(const struct config *config, const struct config_key *key, int rule,
			 config_setting_fn *visit, void *arg)
{
	g_autofree char *name = config_key_name(key, rule < 0 ? NULL : config->rules[rule]->name);
	const struct assignment *latest = config_latest(config, name);
	struct config_setting setting = {name, key->initial, "default", rule, key->gives};
	if (latest) {
		setting.value = latest->value;
		setting.origin = assignment_is_flag(latest) ? "command line" : latest->origin;
	}
	if (setting.value)
		visit(arg, &setting);
}

void config_each_live(const struct config *config, config_setting_fn *visit, void *arg)
{
	for (int rule = -1; rule < (int)config->rule_count; rule++)
		for (const struct config_key *key = config_keys; key->name; key++)
			if (key->live && config_key_is_rule(key) == (rule >= 0))
				config_visit(config, key, rule, visit, arg);
}
