#include "refresher.h"

#include "base/log.h"
#include "base/pool.h"
#include "engine/core/health.h"
#include "engine/files/file_table.h"
#include "engine/state/live_policy.h"
#include "index/namespace.h"
#include "recheck.h"
#include "refresh.h"
#include "scan.h"
#include "standing.h"

#define THREADS 4
/* The directories in use get this part of `refresh_rate`. */
#define IN_USE_PARTS 10
#define BUSY_TICK_NS (100 * NS_PER_MS)
#define IDLE_TICK_NS NS_PER_S
/* Taking stock holds up opens, so it gets at most one part in this many of the time. */
#define PLAN_PARTS 200

/* The mount's interval and each rule's have a pass of their own, over the directories that they reach. */
struct pass {
	struct progress progress;
	struct engine *engine;
	int rule; /* Its place in the policy, or NO_RULE. */
	atomic_bool running;
	int64_t due_ns;
	bool paid; /* For the request that is under way. */
};

struct refresher {
	GThread *thread;
	struct pool *pool;
	atomic_uint_fast64_t passes;
	atomic_int_fast64_t ended_ns;
	struct lock lock;
	int64_t next_request_ns;
	struct pass of_rule[1 + CONFIG_RULES_MAX];
};

struct refresher *refresher_new(void)
{
	struct refresher *refresher = g_new0(struct refresher, 1);
	refresher->pool = pool_new_ranked("refresh", THREADS, RANK_COMMAND_POOL);
	refresher->lock = LOCK_OF_RANK(RANK_LEAF);
	return refresher;
}

void refresher_stop(struct engine *engine)
{
	recheck_stop(engine);
	g_clear_pointer(&engine->refresher->thread, g_thread_join);
	pool_drain(engine->refresher->pool);
}

void refresher_free(struct refresher *refresher)
{
	pool_free(refresher->pool);
	g_free(refresher);
}

static bool refresher_await_turn(struct engine *engine)
{
	struct refresher *refresher = engine->refresher;
	POLICY(policy, engine);
	int64_t now_ns = clock_steady_ns();
	lock_take(&refresher->lock);
	int64_t turn_ns = MAX(refresher->next_request_ns, now_ns);
	refresher->next_request_ns = turn_ns + NS_PER_S / policy->config->refresh_requests_per_s;
	lock_release(&refresher->lock);
	return health_rest(engine, turn_ns - now_ns);
}

static bool pass_note_page(struct progress *progress)
{
	struct pass *pass = (struct pass *)progress;
	bool paid = pass->paid;
	pass->paid = false;
	return paid || refresher_await_turn(pass->engine);
}

static int64_t refresher_interval_ns(const struct config *config, int rule)
{
	if (rule == NO_RULE)
		return config->refresh_ns ?: CONFIG_NEVER_NS;
	bool given = rule < (int)config->rule_count && config->rules[rule]->given & RULE_BIT(RULE_REFRESH);
	return given && config->rules[rule]->settings.refresh_ns ? config->rules[rule]->settings.refresh_ns
								 : CONFIG_NEVER_NS;
}

/* By the policy as it is now, so that a pass ends when its rule goes. */
static bool pass_reaches(const struct pass *pass, const char *key)
{
	POLICY(policy, pass->engine);
	return refresher_interval_ns(policy->config, pass->rule) != CONFIG_NEVER_NS &&
	       (pass->rule == NO_RULE || rules_may_match_below(policy->rules, pass->rule, key)) &&
	       rules_apply_to_tree(policy->rules, key).from[RULE_REFRESH] <= pass->rule;
}

static void pass_run(void *arg)
{
	struct pass *pass = arg;
	struct engine *engine = pass->engine;
	struct error err = {""}, failure = {""};
	GQueue pending = G_QUEUE_INIT;
	g_queue_push_tail(&pending, g_strdup(""));
	while (pending.length && !engine->stopping && !health_is_failing(engine, TIER_COLD, NULL)) {
		g_autofree char *key = g_queue_pop_tail(&pending);
		if (pass_reaches(pass, key) && (pass->paid = refresher_await_turn(engine)) &&
		    refresh_directory(engine, key, &pending, &pass->progress, &err) < 0)
			failure = err;
	}
	if (failure.text[0] && !engine->stopping)
		log_warning("cannot refresh: %s", failure.text);
	if (!pending.length && !failure.text[0]) {
		engine->refresher->ended_ns = clock_steady_ns();
		engine->refresher->passes++;
	}
	g_queue_clear_full(&pending, g_free);
	scan_start(engine);
	pass->running = false;
}

static void refresher_start_passes(struct engine *engine)
{
	POLICY(policy, engine);
	int64_t now_ns = clock_steady_ns();
	for (int rule = NO_RULE; rule < (int)policy->config->rule_count; rule++) {
		struct pass *pass = &engine->refresher->of_rule[1 + rule];
		int64_t interval_ns = refresher_interval_ns(policy->config, rule);
		if (interval_ns == CONFIG_NEVER_NS || pass->running)
			continue;
		/* Nodes that start together should not list together. */
		if (!pass->due_ns || pass->due_ns > now_ns + interval_ns)
			pass->due_ns = now_ns + (int64_t)(g_random_double() * (double)interval_ns);
		if (now_ns < pass->due_ns)
			continue;
		pass->progress = (struct progress){.report = pass_note_page};
		pass->engine = engine;
		pass->rule = rule;
		pass->due_ns = now_ns + interval_ns;
		pass->running = true;
		pool_submit(engine->refresher->pool, URGENCY_DEMAND, pass_run, pass);
	}
}

/* A file that is held open may be read for its end, unseen. */
static void refresher_note_open_files(struct engine *engine)
{
	g_autoptr(GPtrArray) files = file_table_in_use(engine, false);
	for (unsigned i = 0; i < files->len; i++) {
		const struct file *file = files->pdata[i];
		bool held = clock_steady_ns() - file->opened_ns > FRESHNESS_ACTIVE_NS && !file->writers &&
			    !file->replaced_ns;
		if (held && !file->for_versions && freshness_is_in_kernel(engine->freshness, file->parent))
			standing_of(engine, file->parent, USE_HELD);
	}
}

static int64_t refresher_pace_ns(struct engine *engine)
{
	POLICY(policy, engine);
	return NS_PER_S * IN_USE_PARTS / policy->config->refresh_requests_per_s;
}

/* Lists the most pressing directory, if it is time for a request. */
static void refresher_list_next(struct engine *engine, GArray *due)
{
	struct inode directory;
	while (due && due->len && recheck_has_turn(engine) &&
	       freshness_is_active(engine->freshness, FRESHNESS_ACTIVE_NS, clock_steady_ns())) {
		uint64_t ino = g_array_index(due, uint64_t, due->len - 1);
		g_array_set_size(due, due->len - 1);
		if (index_get_inode(engine->index, ino, &directory) == 0 && !directory.unlisted)
			recheck_directory_slowly(engine, &directory, refresher_pace_ns(engine));
	}
}

static void *refresher_thread(void *arg)
{
	struct engine *engine = arg;
	g_autoptr(GArray) due = NULL;
	int64_t plan_ns = 0, second_ns = 0;
	while (!engine->stopping) {
		int64_t now_ns = clock_steady_ns();
		if (now_ns >= second_ns) {
			refresher_start_passes(engine);
			refresher_note_open_files(engine);
			second_ns = now_ns + NS_PER_S - BUSY_TICK_NS;
		}
		if (now_ns >= plan_ns) {
			now_ns = clock_steady_ns();
			g_clear_pointer(&due, g_array_unref);
			due = freshness_plan(engine->freshness, refresher_pace_ns(engine), now_ns);
			plan_ns = now_ns + (clock_steady_ns() - now_ns) * PLAN_PARTS;
		}
		refresher_list_next(engine, due);
		bool busy = freshness_is_active(engine->freshness, FRESHNESS_ACTIVE_NS, now_ns);
		recheck_watch(engine, busy ? MIN(BUSY_TICK_NS, refresher_pace_ns(engine)) : IDLE_TICK_NS);
	}
	return NULL;
}

void refresher_start(struct engine *engine, bool restarted)
{
	if (restarted)
		freshness_inherit(engine->freshness);
	engine->refresher->thread = g_thread_new("refresh", refresher_thread, engine);
}

static json_t *refresher_seconds(int64_t span_ns)
{
	return span_ns < 0 ? json_null() : json_real((double)span_ns / NS_PER_S);
}

void refresher_describe(struct engine *engine, json_t *status)
{
	struct refresher *refresher = engine->refresher;
	struct freshness_summary summary = freshness_summarise(engine->freshness, clock_steady_ns());
	json_object_set_new(status, "view_age_s", refresher_seconds(summary.age_ns));
	json_object_set_new(status, "view_bound_s",
			    refresher_seconds(summary.age_ns < 0 ? -1 : summary.bound_ns));
	uint64_t passes = refresher->passes;
	json_object_set_new(status, "refreshes", json_integer((json_int_t)passes));
	json_object_set_new(status, "refresh_age_s",
			    refresher_seconds(passes ? clock_steady_ns() - refresher->ended_ns : -1));
}
