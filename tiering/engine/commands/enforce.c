#include "enforce.h"

#include "base/log.h"
#include "base/pool.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/room.h"
#include "engine/placement/move.h"
#include "engine/placement/need.h"
#include "engine/placement/place.h"
#include "engine/state/constraints.h"
#include "engine/state/live_policy.h"
#include "engine/state/pin_table.h"
#include "engine/state/quota.h"
#include "engine/state/user_pins.h"
#include "index/contents.h"
#include "pins.h"
#include "repin.h"
#include "user_pinning.h"

/* A round rests for this many times the processor time that it took. */
#define REST_FACTOR 20
/* With nothing changed, it still looks this often: files age, and pins expire. */
#define UNCHANGED_NS (60 * NS_PER_S)
#define RULE_ENFORCED (RULE_BIT(RULE_NEVER) | RULE_BIT(RULE_DEMOTE_AFTER) | RULE_QUOTAS)

enum round_kind {
	ROUND_RESIDENTS,
	ROUND_PINS,
	ROUND_KINDS,
};

struct enforce {
	struct lock lock;
	struct round {
		bool running, asked;
		uint64_t position; /* The index's, when it last began. */
		int64_t rested_ns, due_ns;
	} rounds[ROUND_KINDS];
	struct error pin_trouble;
};

struct census {
	struct engine *engine;
	enum tier tier;
	int64_t *wait_ns;
	GArray *leaving; /* Inodes. */
	uint64_t used_bytes[CONFIG_RULES_MAX];
	unsigned drive; /* That is being counted. */
};

struct enforce *enforce_new(void)
{
	struct enforce *enforce = g_new0(struct enforce, 1);
	enforce->lock = LOCK_OF_RANK(RANK_LEAF);
	return enforce;
}

void enforce_soon(struct engine *engine)
{
	LOCKED(&engine->enforce->lock);
	for (int kind = 0; kind < ROUND_KINDS; kind++)
		engine->enforce->rounds[kind].asked = true;
	engine->enforce->pin_trouble.text[0] = '\0';
}

bool enforce_pin_trouble(struct engine *engine, struct error *ret)
{
	LOCKED(&engine->enforce->lock);
	*ret = engine->enforce->pin_trouble;
	return ret->text[0];
}

int64_t enforce_idle_ns(struct engine *engine, const struct content *content)
{
	struct stat copy;
	int64_t used_ns = (int64_t)(heat_table_content_heat(engine, content).last_read_s * NS_PER_S);
	if (local_stat(content_local(engine, content), content_copy_name(content), &copy) == 0)
		used_ns = MAX(used_ns, clock_from_timespec(copy.st_ctim));
	return MAX(clock_wall_ns() - used_ns, 0);
}

/* How long until demote_after sends it to cold. */
static int64_t enforce_time_left_ns(struct engine *engine, const struct constraints *constraints,
				    const struct content *content)
{
	int64_t after_ns = constraints->rule_result.settings.demote_after_ns;
	if (after_ns == CONFIG_NEVER_NS || constraints->pin != TIER_COLD)
		return CONFIG_NEVER_NS;
	return after_ns - enforce_idle_ns(engine, content);
}

static bool census_visit(void *arg, uint64_t id, uint64_t stamp)
{
	struct census *census = arg;
	struct content content;
	if (index_get_content(census->engine->index, id, &content) < 0 ||
	    !copy_is_on(&content.copy, census->drive))
		return true;
	struct constraints constraints = constraints_of(census->engine, content.ino);
	int rule = constraints_quota_rule(&constraints, census->tier);
	if (rule != NO_RULE)
		census->used_bytes[rule] += copy_drive_bytes(&content.copy, census->drive);
	if (!content_flushed(&content)) /* I2 */
		return true;

	int64_t left_ns = enforce_time_left_ns(census->engine, &constraints, &content);
	if (!rule_result_allows(&constraints.rule_result, census->tier))
		left_ns = 0;
	if (left_ns <= 0)
		g_array_append_val(census->leaving, content.ino);
	*census->wait_ns = MIN(*census->wait_ns, left_ns);
	return !census->engine->stopping;
}

/* Looks again, as the count may have taken long. A whole copy in use waits for the next round (I9). */
static void enforce_expel(struct engine *engine, uint64_t ino, enum tier tier)
{
	struct error err;
	struct content content;
	AUTO_FILE struct file *file = NULL;
	if (file_get(engine, ino, &file) < 0 ||
	    index_get_content(engine->index, file->content, &content) < 0 || content.copy.form == COPY_NONE ||
	    file->write_fills || (file->handles && copy_is_whole(&content.copy)))
		return;
	struct constraints constraints = constraints_of(engine, ino);
	if (file->handles || enforce_time_left_ns(engine, &constraints, &content) > 0) {
		struct need need = {.next_read_s = heat_table_next_read_s(file)};
		if (rule_result_allows(&constraints.rule_result, tier) ||
		    move_copy(file, tier, room_other_tier(tier), &need, &err) != -ENOSPC)
			return;
	}
	move_drop(file, tier, &err);
}

static void enforce_tier(struct engine *engine, enum tier tier, int64_t *wait_ns)
{
	POLICY(policy, engine);
	g_autoptr(GArray) leaving = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct census census = {engine, tier, wait_ns, leaving};
	quota_begin_count(engine, tier);
	FOR_EACH_DRIVE_OF (drive, engine, tier) {
		census.drive = drive->number;
		if (index_scan_residents(engine->index, drive->number, 0, census_visit, &census) < 0)
			return;
	}
	quota_end_count(engine, tier, census.used_bytes);
	for (unsigned i = 0; i < leaving->len && !engine->stopping; i++)
		enforce_expel(engine, g_array_index(leaving, uint64_t, i), tier);

	POLICY(now, engine);
	for (int rule = 0; rule < (int)policy->config->rule_count && now == policy; rule++) {
		uint64_t used_bytes = MIN(census.used_bytes[rule], quota_used_bytes(engine, rule, tier));
		uint64_t limit_bytes = quota_bytes(engine, &policy->config->rules[rule]->settings, tier);
		if (used_bytes > limit_bytes)
			place_trim_quota(engine, tier, rule, used_bytes - limit_bytes);
	}
}

static void enforce_pins(struct engine *engine, int64_t *wait_ns)
{
	struct error err = {""};
	{
		LOCKED(pins_lock(engine));
		if (pins_tidy(engine, &err) < 0)
			log_warning("%s", err.text);
	}
	if (user_pinning_review(engine, &err) < 0 && !engine->stopping)
		log_warning("cannot measure a user's pin: %s", err.text);
	int r = pins_are_being_moved(engine) ? -ECANCELED : repin_run(engine, &err);
	if (r == -EBUSY)
		*wait_ns = 0;
	if (r == 0 || r == -EBUSY || r == -ECANCELED)
		err.text[0] = '\0';
	LOCKED(&engine->enforce->lock);
	if (err.text[0] && !engine->enforce->pin_trouble.text[0])
		log_warning("some pinned files are not in place: %s", err.text);
	engine->enforce->pin_trouble = err;
}

static void enforce_run(struct engine *engine, enum round_kind kind)
{
	int64_t began_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID), wait_ns = UNCHANGED_NS;
	if (kind == ROUND_PINS)
		enforce_pins(engine, &wait_ns);
	for (int tier = 0; kind == ROUND_RESIDENTS && tier < LOCAL_TIERS; tier++)
		if (engine_has_tier(engine, tier))
			enforce_tier(engine, tier, &wait_ns);

	LOCKED(&engine->enforce->lock);
	struct round *round = &engine->enforce->rounds[kind];
	round->running = false;
	round->rested_ns =
		clock_steady_ns() + REST_FACTOR * (clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
	round->due_ns = clock_steady_ns() + wait_ns;
}

static void enforce_run_residents(void *engine)
{
	enforce_run(engine, ROUND_RESIDENTS);
}

static void enforce_run_pins(void *engine)
{
	enforce_run(engine, ROUND_PINS);
}

static void enforce_start_if_due(struct engine *engine, enum round_kind kind, void (*run)(void *engine))
{
	uint64_t position = index_position(engine->index);
	int64_t now_ns = clock_steady_ns();
	LOCKED(&engine->enforce->lock);
	struct round *round = &engine->enforce->rounds[kind];
	bool due = now_ns >= round->rested_ns && (position != round->position || now_ns >= round->due_ns);
	if (round->running || !(due || round->asked))
		return;
	*round = (struct round){.running = true, .position = position};
	pool_submit(engine->command_pool, URGENCY_BACKGROUND, run, engine);
}

void enforce_tick(struct engine *engine)
{
	if (live_policy_gives(engine, RULE_ENFORCED))
		enforce_start_if_due(engine, ROUND_RESIDENTS, enforce_run_residents);
	if (user_pins_any(engine) ||
	    ((pin_table_any(engine) || live_policy_gives(engine, RULE_BIT(RULE_PIN))) &&
	     !pins_are_being_moved(engine)))
		enforce_start_if_due(engine, ROUND_PINS, enforce_run_pins);
}
