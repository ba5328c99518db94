#include "tuning.h"

#include "base/config_live.h"
#include "base/config_rules.h"
#include "base/log.h"
#include "base/text.h"
#include "enforce.h"
#include "engine/access/consistency.h"
#include "engine/core/work.h"
#include "engine/files/room.h"
#include "engine/state/bandwidth.h"
#include "engine/state/freshness.h"
#include "engine/state/live_policy.h"
#include "engine/state/queue_status.h"
#include "engine/state/quota.h"
#include "index/saved.h"
#include "pins.h"

#define SAVED_CHANGES "policy changes"
/* The mount's id, and then config_export() of the file and flags as last reloaded. */
#define SAVED_RELOAD "policy reload"

struct tuning {
	struct lock lock;
	char *mount_id;
	struct config *base; /* The file and the flags. */
	GPtrArray *changes;  /* NAME=VALUE, one for each name. */
};

static GPtrArray *changes_new(void)
{
	return g_ptr_array_new_with_free_func(g_free);
}

/* Whether a change is to the key, rule or section called `name`. */
static bool change_concerns(const char *change, const char *name)
{
	size_t length = strlen(name);
	return !g_ascii_strncasecmp(change, name, length) && change[length] && strchr(".=", change[length]);
}

static int tuning_combine(const struct config *base, const GPtrArray *changes, struct config **ret,
			  struct error *err)
{
	AUTO_CONFIG struct config *config = config_copy(base);
	for (unsigned i = 0; i < changes->len; i++)
		TRY(config_change(config, changes->pdata[i], err));
	TRY(config_finish(config, err));
	*ret = g_steal_pointer(&config);
	return 0;
}

/* Takes `config`. */
static void tuning_apply(struct engine *engine, struct config *config)
{
	drives_set_capacities(engine, config);
	room_set_watermarks(engine, config);
	live_policy_replace(engine, config);
	freshness_doubt_facts(engine->freshness);
	enforce_soon(engine);
	queue_wake(engine, 0);
}

/* Refuses to shrink a tier below what was pinned there by hand. */
static int tuning_check_pins(struct engine *engine, const struct config *config, struct progress *progress,
			     struct error *err)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		uint64_t pinned_bytes[LOCAL_TIERS], bytes = drives_capacity_bytes(engine, config, tier);
		if (bytes >= engine->tier[tier].capacity_bytes)
			continue;
		TRY(pins_measure(engine, false, pinned_bytes, progress, err));
		if (pinned_bytes[tier] > bytes)
			return error_set(
				err, -ENOSPC,
				"the %s tier cannot shrink to %s, as %s is pinned there; unpin some first",
				tier_name(tier), units_size(bytes).text, units_size(pinned_bytes[tier]).text);
	}
	return 0;
}

static int tuning_save(struct engine *engine, const struct config *reloaded, const GPtrArray *changes,
		       struct error *err)
{
	g_autofree char **terminated = g_new0(char *, changes->len + 1);
	for (unsigned i = 0; i < changes->len; i++)
		terminated[i] = changes->pdata[i];
	{
		TRANSACTION(engine->index);
		index_put_saved(engine->index, SAVED_CHANGES, terminated);
		if (reloaded) {
			g_auto(GStrv) exported = config_export(reloaded);
			g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
			g_strv_builder_add(builder, engine->tuning->mount_id);
			g_strv_builder_addv(builder, (const char **)exported);
			g_auto(GStrv) lines = g_strv_builder_end(builder);
			index_put_saved(engine->index, SAVED_RELOAD, lines);
		}
		TRY(index_commit(engine->index, err));
	}
	return index_sync_all(engine->index, err);
}

/* Puts `changes` in force, over `reloaded` if there is one. Needs the lock. */
static int tuning_adopt(struct engine *engine, const struct config *reloaded, GPtrArray *changes,
			struct progress *progress, struct error *err)
{
	struct tuning *tuning = engine->tuning;
	AUTO_CONFIG struct config *config = NULL;
	TRY(tuning_combine(reloaded ?: tuning->base, changes, &config, err));
	TRY(tuning_check_pins(engine, config, progress, err));
	POLICY(before, engine);
	bool reshares = !config_same_consistency(config, before->config);
	TRY(reshares ? consistency_check_rules(engine, config, err) : 0);
	TRY(tuning_save(engine, reloaded, changes, err));
	if (reloaded) {
		config_free(tuning->base);
		tuning->base = config_copy(reloaded);
	}
	g_ptr_array_ref(changes);
	g_ptr_array_unref(tuning->changes);
	tuning->changes = changes;
	tuning_apply(engine, g_steal_pointer(&config));
	return reshares ? consistency_expire_names(engine, err) : 0;
}

/* Keeps the saved changes that still make sense, a section or rule at a time: the file may have been edited
 * since, and a mount that refused could never be told to reset them. */
static void tuning_restore_changes(struct engine *engine, char *const *saved)
{
	struct tuning *tuning = engine->tuning;
	g_autoptr(GHashTable) done = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	for (char *const *first = saved; *first; first++) {
		g_autofree char *name = g_ascii_strdown(*first, (gssize)strcspn(*first, "="));
		char *dot = strrchr(name, '.');
		if (dot)
			*dot = '\0';
		if (!g_hash_table_add(done, g_strdup(name)))
			continue;
		unsigned kept = tuning->changes->len;
		for (char *const *change = first; *change; change++)
			if (change_concerns(*change, name))
				g_ptr_array_add(tuning->changes, g_strdup(*change));
		struct error err;
		AUTO_CONFIG struct config *config = NULL;
		if (tuning_combine(tuning->base, tuning->changes, &config, &err) == 0)
			continue;
		log_warning("what 'tierfs policy set' changed in %s is ignored: %s", name, err.text);
		g_ptr_array_set_size(tuning->changes, (int)kept);
	}
	for (unsigned i = 0; i < tuning->changes->len; i++)
		log_info("%s is in force, from 'tierfs policy set'", (char *)tuning->changes->pdata[i]);
}

int tuning_open(struct engine *engine, uint64_t mount_id, struct error *err)
{
	struct tuning *tuning = engine->tuning = g_new0(struct tuning, 1);
	tuning->lock = LOCK_OF_RANK(RANK_TUNING);
	tuning->mount_id = g_strdup_printf("%" PRIx64, mount_id);
	tuning->changes = changes_new();
	g_auto(GStrv) reloaded = NULL;
	g_auto(GStrv) changes = NULL;
	if (index_get_saved(engine->index, SAVED_RELOAD, &reloaded) < 0 ||
	    index_get_saved(engine->index, SAVED_CHANGES, &changes) < 0)
		return error_set(err, -EUCLEAN, "the index in %s is damaged", engine->config->index_path);

	bool same_mount = !g_strcmp0(reloaded[0], tuning->mount_id);
	tuning->base = same_mount ? config_new() : config_copy(engine->config);
	if (same_mount)
		TRY(config_import(tuning->base, reloaded + 1, err));
	tuning_restore_changes(engine, changes);
	struct config *config = NULL;
	TRY(tuning_combine(tuning->base, tuning->changes, &config, err));
	tuning_apply(engine, config);
	return 0;
}

void tuning_reapply(struct engine *engine)
{
	struct config *config = NULL;
	struct error err;
	LOCKED(&engine->tuning->lock);
	if (tuning_combine(engine->tuning->base, engine->tuning->changes, &config, &err) == 0)
		tuning_apply(engine, config);
}

void tuning_free(struct tuning *tuning)
{
	config_free(tuning->base);
	g_ptr_array_unref(tuning->changes);
	g_free(tuning->mount_id);
	g_free(tuning);
}

/* A copy of the changes, less those that concern `name`, if there is one. */
static GPtrArray *changes_without(const GPtrArray *changes, const char *name)
{
	GPtrArray *copy = changes_new();
	for (unsigned i = 0; i < changes->len; i++)
		if (!name || !change_concerns(changes->pdata[i], name))
			g_ptr_array_add(copy, g_strdup(changes->pdata[i]));
	return copy;
}

static gboolean change_has_name(const void *change, const void *name)
{
	return change_concerns(change, name);
}

int tuning_set(struct engine *engine, char *const *assignments, struct progress *progress, struct error *err)
{
	LOCKED(&engine->tuning->lock);
	g_autoptr(GPtrArray) changes = changes_without(engine->tuning->changes, NULL);
	for (; *assignments; assignments++) {
		g_autofree char *name = NULL;
		g_autofree char *value = NULL;
		TRY(config_split(*assignments, &name, &value, err));
		unsigned place = changes->len; /* A rule keeps its place among the others. */
		if (g_ptr_array_find_with_equal_func(changes, name, change_has_name, &place))
			g_ptr_array_remove_index(changes, place);
		g_ptr_array_insert(changes, (int)place, g_strconcat(name, "=", value, NULL));
	}
	return tuning_adopt(engine, NULL, changes, progress, err);
}

int tuning_reset(struct engine *engine, char *const *names, struct progress *progress, struct error *err)
{
	LOCKED(&engine->tuning->lock);
	const GPtrArray *all = engine->tuning->changes;
	g_autoptr(GPtrArray) changes = *names ? changes_without(all, NULL) : changes_new();
	for (; *names; names++) {
		g_autofree char *assignment = g_strconcat(*names, "=", NULL);
		g_autofree char *key = NULL;
		g_autofree char *value = NULL;
		const char *name = config_split(assignment, &key, &value, NULL) == 0 ? key : *names;
		if (!g_ptr_array_find_with_equal_func(engine->tuning->changes, name, change_has_name, NULL))
			return error_set(
				err, -ENOENT,
				"'tierfs policy set' has not changed %.128s; see 'tierfs policy show'", name);
		g_autoptr(GPtrArray) before = changes;
		changes = changes_without(before, name);
	}
	return tuning_adopt(engine, NULL, changes, progress, err);
}

int tuning_reload(struct engine *engine, struct progress *progress, struct error *err)
{
	struct tuning *tuning = engine->tuning;
	LOCKED(&tuning->lock);
	g_autofree char *waiting = NULL;
	AUTO_CONFIG struct config *reloaded = NULL;
	TRY(config_reload(tuning->base, &reloaded, &waiting, err));
	TRY(tuning_adopt(engine, reloaded, tuning->changes, progress, err));
	if (waiting)
		error_set(&progress->note, 0, "only the next mount will change %s", waiting);
	return 0;
}

static int tuning_reload_work(struct engine *engine, const struct work *work, struct error *err)
{
	struct progress progress = {.report = progress_unwatched};
	if (tuning_reload(engine, &progress, err) < 0)
		log_error("the policy stays as it was: %s", err->text);
	else
		log_info("reloaded the policy%s%s", progress.note.text[0] ? "; " : "", progress.note.text);
	return 0;
}

void tuning_reload_soon(struct engine *engine)
{
	/* An id of its own: one that is under way may have read the file already. */
	work_start(engine, &(struct work){.run = tuning_reload_work,
					  .id = engine_new_id(engine),
					  .pool = engine->move_pool});
}

struct setting_rows {
	struct engine *engine;
	json_t *rows;
};

static void tuning_describe_setting(void *arg, const struct config_setting *setting)
{
	struct setting_rows *setting_rows = arg;
	struct engine *engine = setting_rows->engine;
	if (g_str_has_prefix(setting->name, "warm.") && !engine_has_tier(engine, TIER_WARM))
		return;
	g_autofree char *value = text_escape(setting->value);
	g_autofree char *origin = text_escape(setting->origin);
	json_t *row = json_pack("{ss,ss,ss}", "name", setting->name, "value", value, "origin", origin);
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (setting->gives == RULE_BIT(RULE_HOT_QUOTA + tier))
			json_object_set_new(
				row, "used_bytes",
				json_integer((json_int_t)quota_used_bytes(engine, setting->rule, tier)));
	if (g_str_equal(setting->name, "limits.daily_egress"))
		json_object_set_new(row, "used_bytes",
				    json_integer((json_int_t)bandwidth_egress_bytes(engine)));
	json_array_append_new(setting_rows->rows, row);
}

void tuning_describe(struct engine *engine, json_t *rows)
{
	POLICY(policy, engine);
	config_each_live(policy->config, tuning_describe_setting, &(struct setting_rows){engine, rows});
}
