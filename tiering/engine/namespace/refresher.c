/* The mount's interval and each rule's have a pass of their own, over the directories that they reach. */
#include "refresher.h"

#include "base/log.h"
#include "base/pool.h"
#include "engine/core/health.h"
#include "engine/state/live_policy.h"
#include "refresh.h"
#include "scan.h"

#define THREADS 4

struct pass {
	struct progress progress;
	struct engine *engine;
	int rule; /* Its place in the policy, or NO_RULE. */
	atomic_bool running;
	int64_t due_ns;
	bool paid; /* For the request that is under way. */
};

struct refresher {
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

void refresher_stop(struct refresher *refresher)
{
	pool_drain(refresher->pool);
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
		return config->refresh_ns;
	bool given = rule < (int)config->rule_count && config->rules[rule]->given & RULE_BIT(RULE_REFRESH);
	return given ? config->rules[rule]->settings.refresh_ns : CONFIG_NEVER_NS;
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

void refresher_tick(struct engine *engine)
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

void refresher_describe(struct refresher *refresher, json_t *status)
{
	uint64_t passes = refresher->passes;
	json_object_set_new(status, "refreshes", json_integer((json_int_t)passes));
	json_object_set_new(status, "refresh_age_s",
			    passes ? json_real((double)(clock_steady_ns() - refresher->ended_ns) / NS_PER_S)
				   : json_null());
}
