#include "base/config.h"

#include "config_keys.h"

#include "base/config_rules.h"
#include "base/machine.h"
#include "base/scope.h"
#include "config_value.h"

#include <string.h>

static const char *const tier_names[TIER_COUNT] = {"hot", "warm", "cold"};

const char *tier_name(enum tier tier)
{
	return tier_names[tier];
}

int tier_from_name(const char *name)
{
	for (int tier = 0; tier < TIER_COUNT; tier++)
		if (!g_ascii_strcasecmp(name, tier_names[tier]))
			return tier;
	return -EINVAL;
}

static void assignment_clear(void *data)
{
	struct assignment *assignment = data;
	g_free(assignment->name);
	g_free(assignment->value);
	g_free(assignment->origin);
}

struct config *config_new(void)
{
	struct config *config = g_new0(struct config, 1);
	config->assignments = g_new(struct config_assignments, 1);
	config->assignments->list = g_array_new(FALSE, FALSE, sizeof(struct assignment));
	g_array_set_clear_func(config->assignments->list, assignment_clear);
	config->cold.uid = getuid();
	config->cold.gid = getgid();
	config->memory_bytes = machine_default_memory_bytes(machine_here());
	for (const struct config_key *key = config_keys; key->name; key++)
		if (key->initial && config_value_store(config, key, key->initial, "/", NULL) < 0)
			g_error("the default of %s.%s is invalid", key->section, key->name);
	return config;
}

void config_free(struct config *config)
{
	if (!config)
		return;
	for (const struct config_key *key = config_keys; key->name; key++)
		if (!config_key_is_rule(key) && config_string_field(config, key))
			g_free(*config_string_field(config, key));
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		for (unsigned i = 0; i < config->local[tier].drives; i++)
			g_free(config->local[tier].paths[i]);
	for (unsigned i = 0; i < config->rule_count; i++)
		config_rule_free(config->rules[i]);
	g_array_unref(config->assignments->list);
	g_free(config->assignments);
	g_free(config);
}

int config_assign(struct config *config, struct config_rule *rule, const struct config_key *key,
		  const char *value, const char *base, const char *origin, struct error *err)
{
	struct error cause;
	void *owner = rule ? (void *)rule : config;
	g_autofree char *name = config_key_name(key, rule ? rule->name : NULL);
	int r = config_value_store(owner, key, value, base, &cause);
	if (r < 0 && key->type == CONFIG_NEXT_DRIVE)
		return error_set(err, r, "%s.path: %s", key->section, cause.text);
	if (r < 0)
		return error_set(err, r, "%s: %s", name, cause.text);
	if (rule)
		rule->given |= key->gives;
	char **string = config_string_field(owner, key);
	if (key->type == CONFIG_FIRST_DRIVE || key->type == CONFIG_NEXT_DRIVE) {
		struct config_local *local = &config->local[tier_from_name(key->section)];
		string = &local->paths[local->drives - 1];
	}
	struct assignment assignment = {key, g_steal_pointer(&name), g_strdup(string ? *string : value),
					g_strdup(origin)};
	g_array_append_val(config->assignments->list, assignment);
	return 0;
}

int config_set_from(struct config *config, const char *name, const char *value, const char *origin,
		    struct error *err)
{
	g_autofree char *rule_name = NULL;
	const struct config_key *key = config_key_named(name, &rule_name, err);
	if (!key)
		return -EINVAL;
	struct config_rule *rule = NULL;
	if (rule_name)
		TRY(config_rule_get(config, rule_name, origin, &rule, err));
	return config_assign(config, rule, key, value, NULL, origin, err);
}

int config_set(struct config *config, const char *name, const char *value, struct error *err)
{
	return config_set_from(config, name, value, "", err);
}

int config_add_drive(struct config *config, enum tier tier, const char *path, bool first, struct error *err)
{
	g_autofree char *name = g_strconcat(tier_name(tier), ".", first ? "path" : CONFIG_NEXT_PATH, NULL);
	return config_set(config, name, path, err);
}

const struct assignment *config_latest(const struct config *config, const char *name)
{
	GArray *list = config->assignments->list;
	for (guint i = list->len; i--;)
		if (g_str_equal(g_array_index(list, struct assignment, i).name, name))
			return &g_array_index(list, struct assignment, i);
	return NULL;
}

void config_append(struct config *config, const struct config *from,
		   bool (*wanted)(const struct assignment *assignment))
{
	GArray *list = from->assignments->list;
	for (guint i = 0; i < list->len; i++) {
		const struct assignment *it = &g_array_index(list, struct assignment, i);
		if (!wanted || wanted(it))
			config_set_from(config, it->name, it->value, it->origin, NULL);
	}
}

struct config *config_copy(const struct config *config)
{
	struct config *copy = config_new();
	config_append(copy, config, NULL);
	return copy;
}

bool config_place_is_s3(const struct config_cold *place)
{
	return place->path && g_str_has_prefix(place->path, "s3://");
}

int config_refuse(struct error *err, const char *origin, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	return error_set(err, -EINVAL, "%s%s%s", origin, *origin ? ": " : "", text);
}

/* Refuses an assignment that could have no effect. */
static int assignment_check(const struct config *config, const struct assignment *assignment,
			    struct error *err)
{
	const struct config_key *key = assignment->key;
	bool shared = g_str_equal(key->section, "shared");
	const struct config_cold *place = shared ? &config->shared.place : &config->cold;
	if (shared && !place->path)
		return config_refuse(err, assignment->origin,
				     "shared.%s is set, but the shared tier has no path; give it one",
				     key->name);
	if (key->s3_only && !config_place_is_s3(place))
		return config_refuse(
			err, assignment->origin,
			"%s.%s is only for S3, and the %s tier is the directory %s; remove the setting",
			key->section, key->name, key->section, place->path);
	if (g_str_equal(key->section, "warm") && !config->local[TIER_WARM].drives)
		return config_refuse(err, assignment->origin,
				     "warm.%s is set, but the warm tier has no path; give it one", key->name);
	return 0;
}

static int config_check_s3(const struct config_cold *place, const char *section, struct error *err)
{
	const char *asking = place->profile                            ? "profile"
			     : place->instance_metadata == METADATA_ON ? "instance_metadata"
			     : place->requester_pays                   ? "requester_pays"
								       : NULL;
	if (place->anonymous && asking)
		return error_set(err, -EINVAL,
				 "%s.anonymous uses no credentials, but %s.%s asks for some; remove one",
				 section, section, asking);
	if (place->sse_kms_key_id && g_strcmp0(place->sse, "aes256") == 0)
		return error_set(
			err, -EINVAL,
			"%s.sse_kms_key_id names a KMS key, which AES256 does not use; set sse to aws:kms",
			section);
	return 0;
}

static int config_check_shared(const struct config *config, struct error *err)
{
	const struct config_cold *place = &config->shared.place;
	if (!place->path)
		return 0;
	const char *origin = config_latest(config, "shared.path")->origin;
	if (!config->shared.capacity_bytes)
		return config_refuse(
			err, origin,
			"the shared tier has no capacity; give it a size, the same on every node");
	if (config->local_only && config_place_is_s3(place))
		return config_refuse(err, origin,
				     "local-only mode forbids the network, which the shared tier %s needs; "
				     "use a directory, or turn local-only mode off",
				     place->path);
	return 0;
}

static int config_check_capacities(const struct config *config, enum tier tier, struct error *err)
{
	const struct config_local *local = &config->local[tier];
	if (local->capacity_count == 1 || local->capacity_count == local->drives)
		return 0;
	g_autofree char *name = g_strconcat(tier_name(tier), ".capacity", NULL);
	const char *origin = config_latest(config, name)->origin;
	return config_refuse(err, origin,
			     "%s has %u sizes for %u path%s; give one for each, or one for the whole tier",
			     name, local->capacity_count, local->drives, local->drives == 1 ? "" : "s");
}

int config_finish(struct config *config, struct error *err)
{
	if (!config->local[TIER_HOT].drives)
		return error_set(err, -EINVAL, "there is no hot tier; give --hot DIR, or a path in [hot]");
	if (!config->cold.path)
		return error_set(err, -EINVAL, "there is no cold tier; give --cold DIR, or a path in [cold]");
	if (config->local_only && config_cold_is_s3(config))
		return error_set(err, -EINVAL,
				 "local-only mode forbids the network, which the cold tier %s needs; use a "
				 "directory, or turn local-only mode off",
				 config->cold.path);
	GArray *list = config->assignments->list;
	for (guint i = 0; i < list->len; i++)
		TRY(assignment_check(config, &g_array_index(list, struct assignment, i), err));
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		TRY(config_check_capacities(config, tier, err));
	TRY(config_check_s3(&config->cold, "cold", err));
	TRY(config_check_s3(&config->shared.place, "shared", err));
	if (config->local_only && config->metrics.listen)
		return error_set(
			err, -EINVAL,
			"local-only mode forbids the socket that metrics.listen needs; use metrics.textfile");
	if (config->metrics.token_file && !config->metrics.listen)
		return error_set(err, -EINVAL,
				 "metrics.token_file is set, but there is no endpoint; set metrics.listen");
	if (config->metrics.textfile && !g_str_has_suffix(config->metrics.textfile, ".prom"))
		return error_set(
			err, -EINVAL,
			"metrics.textfile is %s, which node_exporter would ignore; end its name with .prom",
			config->metrics.textfile);
	TRY(config_check_shared(config, err));
	TRY(config_check_rules(config, err));

	struct sizing sizing = machine_sizing(g_get_num_processors(), config->memory_bytes);
	if (!config->cold.connections)
		config->cold.connections =
			config_cold_is_s3(config) ? sizing.bucket_connections : sizing.directory_connections;
	if (!config->index_path)
		config->index_path = g_build_filename(config->local[TIER_HOT].paths[0], "index", NULL);
	if (!config->log_path)
		config->log_path = g_build_filename(config->index_path, "tierfs.log", NULL);
	return 0;
}

char **config_export(const struct config *config)
{
	GArray *list = config->assignments->list;
	g_autoptr(GStrvBuilder) lines = g_strv_builder_new();
	for (guint i = 0; i < list->len; i++) {
		const struct assignment *it = &g_array_index(list, struct assignment, i);
		g_autofree char *origin = g_strconcat("@", it->origin, NULL);
		g_autofree char *line = g_strconcat(it->name, "=", it->value, NULL);
		if (*it->origin)
			g_strv_builder_add(lines, origin);
		g_strv_builder_add(lines, line);
	}
	return g_strv_builder_end(lines);
}

int config_import(struct config *config, char *const *assignments, struct error *err)
{
	for (; *assignments; assignments++) {
		const char *origin = **assignments == '@' && assignments[1] ? *assignments++ + 1 : "";
		const char *equals = strchr(*assignments, '=');
		if (!equals)
			return error_set(err, -EINVAL, "'%.64s' is not of the form section.key=value",
					 *assignments);
		g_autofree char *name = g_strndup(*assignments, equals - *assignments);
		TRY(config_set_from(config, name, equals + 1, origin, err));
	}
	return config_finish(config, err);
}
