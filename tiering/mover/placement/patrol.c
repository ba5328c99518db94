#include "mover/placement/patrol.h"

#include "base/log.h"
#include "mover/placement/move.h"
#include "mover/placement/pins.h"
#include "mover/placement/standing.h"
#include "mover/placement/warmth.h"

/* A round rests for this many times the processor time that it took. */
#define REST_FACTOR 20
/* With nothing changed, it still looks this often: files age, and pins expire. */
#define UNCHANGED_NS (60 * NS_PER_S)
#define RULE_PATROLLED (RULE_BIT(RULE_NEVER) | RULE_BIT(RULE_DEMOTE_AFTER) | RULE_QUOTAS)

enum round_kind {
	ROUND_RESIDENTS,
	ROUND_PINS,
	ROUND_KINDS,
};

struct patrol {
	pthread_mutex_t lock;
	struct round {
		bool running, asked;
		uint64_t position; /* The index's, when it last began. */
		int64_t rested_ns, due_ns;
	} rounds[ROUND_KINDS];
	struct error pin_trouble;
};

struct census {
	struct tiers *tiers;
	enum tier tier;
	int64_t *wait_ns;
	GArray *leaving; /* Inodes. */
	uint64_t used_bytes[CONFIG_RULES_MAX];
};

struct patrol *patrol_new(void)
{
	struct patrol *patrol = g_new0(struct patrol, 1);
	pthread_mutex_init(&patrol->lock, NULL);
	return patrol;
}

void patrol_soon(struct tiers *tiers)
{
	LOCKED(&tiers->patrol->lock);
	for (int kind = 0; kind < ROUND_KINDS; kind++)
		tiers->patrol->rounds[kind].asked = true;
	tiers->patrol->pin_trouble.text[0] = '\0';
}

bool patrol_pin_trouble(struct tiers *tiers, struct error *ret)
{
	LOCKED(&tiers->patrol->lock);
	*ret = tiers->patrol->pin_trouble;
	return ret->text[0];
}

int64_t patrol_idle_ns(struct tiers *tiers, const struct content *content)
{
	struct stat copy;
	int64_t used_ns = (int64_t)(warmth_content_heat(tiers, content).last_read_s * NS_PER_S);
	if (local_stat(tiers_local(tiers, content), content_copy_name(content), &copy) == 0)
		used_ns = MAX(used_ns, clock_from_timespec(copy.st_ctim));
	return MAX(clock_wall_ns() - used_ns, 0);
}

/* How long until demote_after sends it to cold. */
static int64_t patrol_time_left_ns(struct tiers *tiers, const struct standing *standing,
				   const struct content *content)
{
	int64_t after_ns = standing->ruling.settings.demote_after_ns;
	if (after_ns == CONFIG_NEVER_NS || standing->pin != TIER_COLD)
		return CONFIG_NEVER_NS;
	return after_ns - patrol_idle_ns(tiers, content);
}

static bool census_visit(void *arg, uint64_t id, uint64_t stamp)
{
	struct census *census = arg;
	struct content content;
	if (index_get_content(census->tiers->index, id, &content) < 0 || content.copy.form == COPY_NONE ||
	    content.copy.tier != census->tier)
		return true;
	struct standing standing = standing_of(census->tiers, content.ino);
	int rule = standing_quota_rule(&standing, census->tier);
	if (rule != NO_RULE)
		census->used_bytes[rule] += content.copy.disk_bytes;
	if (!content_flushed(&content)) /* I2 */
		return true;

	int64_t left_ns = patrol_time_left_ns(census->tiers, &standing, &content);
	if (!ruling_allows(&standing.ruling, census->tier))
		left_ns = 0;
	if (left_ns <= 0)
		g_array_append_val(census->leaving, content.ino);
	*census->wait_ns = MIN(*census->wait_ns, left_ns);
	return !census->tiers->stopping;
}

/* Looks again, as the count may have taken long. A file that is in use waits for the next round (I9). */
static void patrol_expel(struct tiers *tiers, uint64_t ino, enum tier tier)
{
	struct error err;
	struct content content;
	AUTO_FILE struct file *file = NULL;
	if (files_get(tiers, ino, &file) < 0 ||
	    index_get_content(tiers->index, file->content, &content) < 0 || content.copy.form == COPY_NONE)
		return;
	struct standing standing = standing_of(tiers, ino);
	if (patrol_time_left_ns(tiers, &standing, &content) > 0) {
		struct need need = {.next_read_s = warmth_next_read_s(file)};
		if (ruling_allows(&standing.ruling, tier) ||
		    move_copy(file, tier, tier == TIER_HOT ? TIER_WARM : TIER_HOT, &need, &err) != -ENOSPC)
			return;
	}
	move_drop(file, tier, &err);
}

static void patrol_tier(struct tiers *tiers, enum tier tier, int64_t *wait_ns)
{
	POLICY(policy, tiers);
	g_autoptr(GArray) leaving = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct census census = {tiers, tier, wait_ns, leaving};
	quota_begin_count(tiers, tier);
	if (index_scan_residents(tiers->index, tier, 0, census_visit, &census) < 0)
		return;
	quota_end_count(tiers, tier, census.used_bytes);
	for (unsigned i = 0; i < leaving->len && !tiers->stopping; i++)
		patrol_expel(tiers, g_array_index(leaving, uint64_t, i), tier);

	POLICY(now, tiers);
	for (int rule = 0; rule < (int)policy->config->rule_count && now == policy; rule++) {
		uint64_t used_bytes = MIN(census.used_bytes[rule], quota_used_bytes(tiers, rule, tier));
		uint64_t limit_bytes = quota_bytes(tiers, &policy->config->rules[rule]->settings, tier);
		if (used_bytes > limit_bytes)
			place_trim_quota(tiers, tier, rule, used_bytes - limit_bytes);
	}
}

static void patrol_pins(struct tiers *tiers, int64_t *wait_ns)
{
	struct error err = {""};
	{
		LOCKED(&tiers->pins->changing);
		if (pins_tidy(tiers, &err) < 0)
			log_warning("%s", err.text);
	}
	int r = order_restore_pins(tiers, &err);
	if (r == -EBUSY)
		*wait_ns = 0;
	if (r == 0 || r == -EBUSY || r == -ECANCELED)
		err.text[0] = '\0';
	LOCKED(&tiers->patrol->lock);
	if (err.text[0] && !tiers->patrol->pin_trouble.text[0])
		log_warning("some pinned files are not in place: %s", err.text);
	tiers->patrol->pin_trouble = err;
}

static void patrol_run(struct tiers *tiers, enum round_kind kind)
{
	int64_t began_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID), wait_ns = UNCHANGED_NS;
	if (kind == ROUND_PINS)
		patrol_pins(tiers, &wait_ns);
	for (int tier = 0; kind == ROUND_RESIDENTS && tier < LOCAL_TIERS; tier++)
		if (tiers->tier[tier].local)
			patrol_tier(tiers, tier, &wait_ns);

	LOCKED(&tiers->patrol->lock);
	struct round *round = &tiers->patrol->rounds[kind];
	round->running = false;
	round->rested_ns =
		clock_steady_ns() + REST_FACTOR * (clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
	round->due_ns = clock_steady_ns() + wait_ns;
}

static void patrol_run_residents(void *tiers)
{
	patrol_run(tiers, ROUND_RESIDENTS);
}

static void patrol_run_pins(void *tiers)
{
	patrol_run(tiers, ROUND_PINS);
}

static void patrol_start_if_due(struct tiers *tiers, enum round_kind kind, void (*run)(void *tiers))
{
	uint64_t position = index_position(tiers->index);
	int64_t now_ns = clock_steady_ns();
	LOCKED(&tiers->patrol->lock);
	struct round *round = &tiers->patrol->rounds[kind];
	bool due = now_ns >= round->rested_ns && (position != round->position || now_ns >= round->due_ns);
	if (round->running || !(due || round->asked))
		return;
	*round = (struct round){.running = true, .position = position};
	pool_submit(tiers->move_pool, PRIORITY_BACKGROUND, run, tiers);
}

void patrol_tick(struct tiers *tiers)
{
	if (rulebook_gives(tiers, RULE_PATROLLED))
		patrol_start_if_due(tiers, ROUND_RESIDENTS, patrol_run_residents);
	if ((tiers->pins->any || rulebook_gives(tiers, RULE_BIT(RULE_PIN))) && !tiers->pins->orders)
		patrol_start_if_due(tiers, ROUND_PINS, patrol_run_pins);
}
