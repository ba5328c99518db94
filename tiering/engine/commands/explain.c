#include "explain.h"

#include "base/config_live.h"
#include "base/text.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/writing.h"
#include "engine/state/live_policy.h"
#include "engine/state/names.h"
#include "explain_next.h"
#include "index/namespace.h"
#include "walk.h"

#include <math.h>

/* A tree's typical heat is the median of this many files. */
#define HEAT_SAMPLES 255
/* The sentences have to fit one message. */
#define SENTENCES_BYTES_MAX 20000

struct explanation {
	struct engine *engine;
	struct policy *policy;
	struct rivals rivals;
	bool tree;
	const struct caller *user;
	GHashTable *linked;

	uint64_t hit_bytes, miss_bytes;
	uint64_t files, unruled_files, rule_files[CONFIG_RULES_MAX];
	struct {
		uint64_t files, bytes, partial_bytes, chunk_bytes;
	} tier[TIER_COUNT];
	struct rule_result rule_result; /* The last file's. */
	double last_read_s, next_read_s[HEAT_SAMPLES];
	json_t *next_moves; /* How many files each sentence is true of. */
};

static void explain_count_rules(struct explanation *it, const struct inode *inode,
				const struct content *content)
{
	g_autofree char *key = NULL;
	bool ruled = false;
	if (it->policy->config->rule_count && names_key(it->engine->index, inode, &key) == 0) {
		struct rule_subject subject = live_policy_subject(key, inode, content);
		for (unsigned rule = 0; rule < it->policy->config->rule_count; rule++) {
			bool matches = rules_matches(it->policy->rules, rule, &subject);
			it->rule_files[rule] += matches;
			ruled |= matches;
		}
		if (!it->tree)
			it->rule_result = rules_apply(it->policy->rules, &subject);
	}
	it->unruled_files += !ruled;
}

static int explain_visit(void *arg, const struct inode *stored, const struct content *stored_content)
{
	struct explanation *it = arg;
	struct inode inode = *stored;
	struct content content = *stored_content;
	if (!walk_is_first_visit(it->linked, &inode))
		return 0;
	writing_look(it->engine, &inode, &content);
	enum tier tier = content_tier(&content);
	it->tier[tier].files++;
	it->tier[tier].bytes += content.size_bytes;
	it->tier[tier].partial_bytes += tier == TIER_COLD ? content.copy.disk_bytes : 0;
	for (int local = 0; content.copy.form == COPY_PARTIAL && local < LOCAL_TIERS; local++)
		it->tier[local].chunk_bytes += copy_tier_bytes(&content.copy, local);
	explain_count_rules(it, &inode, &content);
	AUTO_FILE struct file *file = file_find(it->engine, content.ino);
	it->hit_bytes += file ? file->hit_bytes : 0;
	it->miss_bytes += file ? file->miss_bytes : 0;

	double next_read_s = heat_table_content_next_read_s(it->engine, &content);
	uint64_t slot = it->files < HEAT_SAMPLES ? it->files
						 : (uint64_t)(g_random_double() * (double)(it->files + 1));
	if (slot < HEAT_SAMPLES)
		it->next_read_s[slot] = next_read_s;
	it->last_read_s = MAX(it->last_read_s, heat_table_content_heat(it->engine, &content).last_read_s);
	it->files++;

	g_autofree char *raw = explain_next_describe(it->engine, it->user, &it->rivals, &inode, &content,
						     next_read_s, !it->tree);
	g_autofree char *text = text_escape(raw);
	json_object_set_new(it->next_moves, text,
			    json_integer(json_integer_value(json_object_get(it->next_moves, text)) + 1));
	return 0;
}

/* Returns false once the list is full. */
static bool explain_add(json_t *list, const char *rule, const char *text, uint64_t files)
{
	if (json_dumpb(list, NULL, 0, JSON_COMPACT) > SENTENCES_BYTES_MAX) {
		json_array_append_new(list,
				      json_pack("{ss,sI}", "text", "and more", "files", (json_int_t)files));
		return false;
	}
	json_array_append_new(
		list, json_pack("{ss*,ss,sI}", "rule", rule, "text", text, "files", (json_int_t)files));
	return true;
}

struct rule_texts {
	const struct explanation *it;
	GString *of[CONFIG_RULES_MAX];
};

static void explain_add_setting(void *arg, const struct config_setting *setting)
{
	struct rule_texts *texts = arg;
	if (setting->rule == NO_RULE || !setting->gives || !texts->of[setting->rule])
		return;
	GString *text = texts->of[setting->rule];
	bool overridden = !texts->it->tree &&
			  texts->it->rule_result.from[__builtin_ctz(setting->gives)] != setting->rule;
	g_string_append_printf(text, "%s %s = %s%s", g_str_has_suffix(text->str, ":") ? "" : ",",
			       strrchr(setting->name, '.') + 1, setting->value,
			       overridden ? " (overridden by a later rule)" : "");
}

static json_t *explain_rules(const struct explanation *it)
{
	const struct config *config = it->policy->config;
	struct rule_texts texts = {it};
	for (unsigned i = 0; i < config->rule_count; i++) {
		if (!it->rule_files[i])
			continue;
		texts.of[i] = g_string_new(NULL);
		g_string_printf(texts.of[i], "rule %s (%s):", config->rules[i]->name,
				config->rules[i]->origin);
	}
	config_each_live(config, explain_add_setting, &texts);

	json_t *list = json_array();
	bool room = true;
	for (unsigned i = 0; i < config->rule_count; i++) {
		g_autoptr(GString) raw = texts.of[i];
		g_autofree char *text = raw ? text_escape(raw->str) : NULL;
		room = room && (!text || explain_add(list, config->rules[i]->name, text, it->rule_files[i]));
	}
	if (it->unruled_files)
		explain_add(list, NULL, "no rule applies", it->unruled_files);
	return list;
}

static int explain_compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static json_t *explain_row(struct explanation *it)
{
	json_t *by_tier = json_object(), *explain_next = json_array(), *files;
	for (int tier = 0; tier < TIER_COUNT; tier++)
		json_object_set_new(by_tier, tier_name(tier),
				    json_pack("{sI,sI,sI,sI}", "files", (json_int_t)it->tier[tier].files,
					      "bytes", (json_int_t)it->tier[tier].bytes, "partial_bytes",
					      (json_int_t)it->tier[tier].partial_bytes, "chunk_bytes",
					      (json_int_t)it->tier[tier].chunk_bytes));
	const char *text;
	json_object_foreach (it->next_moves, text, files) {
		if (!explain_add(explain_next, NULL, text, (uint64_t)json_integer_value(files)))
			break;
	}

	size_t samples = MIN(it->files, HEAT_SAMPLES);
	qsort(it->next_read_s, samples, sizeof(double), explain_compare);
	double next_read_s = samples ? it->next_read_s[samples / 2] : INFINITY;
	double idle_s = MAX((double)clock_wall_ns() / NS_PER_S - it->last_read_s, 0);
	return json_pack("{sb,sI,sI,sI,so,so,so,so,so}", "tree", it->tree, "served_bytes",
			 (json_int_t)it->hit_bytes + (json_int_t)it->miss_bytes, "cold_served_bytes",
			 (json_int_t)it->miss_bytes, "files", (json_int_t)it->files, "tiers", by_tier,
			 "last_read_s", it->last_read_s > 0 ? json_real(idle_s) : json_null(), "next_read_s",
			 isfinite(next_read_s) ? json_real(next_read_s) : json_null(), "rules",
			 explain_rules(it), "outlook", explain_next);
}

int explain_describe(struct engine *engine, uint64_t ino, json_t *rows, struct progress *progress,
		     struct error *err)
{
	struct attributes attributes;
	int r = version_inode_attributes(engine, ino, &attributes);
	if (r < 0)
		return progress_refuse(progress, err, r, "the path has just been removed or replaced");
	POLICY(policy, engine);
	g_autoptr(GHashTable) linked = g_hash_table_new(NULL, NULL);
	struct explanation it = {engine,         policy, rivals_take(engine),        S_ISDIR(attributes.mode),
				 progress->user, linked, .next_moves = json_object()};
	r = walk_files(engine, ino, explain_visit, &it, progress, err);
	if (r == 0)
		json_array_append_new(rows, explain_row(&it));
	json_decref(it.next_moves);
	return r;
}
