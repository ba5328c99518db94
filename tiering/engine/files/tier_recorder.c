#include "tier_recorder.h"

#include "base/clock.h"
#include "base/log.h"
#include "engine/core/drive.h"
#include "engine/core/tier_record.h"
#include "engine/state/delay.h"
#include "index/pending.h"

#define PERIOD_NS NS_PER_S
#define NAMES_PERIOD_NS (10 * NS_PER_S)
#define NAMES_SHOWN 5
#define KEYS_EXAMINED_MAX 10000

/* What the saved record says, and will until the queue is next surveyed. */
enum saying {
	SAYING_UNSETTLED,
	SAYING_FLUSHED,
	SAYING_UNFLUSHED,
};

struct tier_recorder {
	struct engine *engine;
	GThread *thread;
	_Atomic enum saying saying;
	/* The thread's own. */
	struct tier_record *record;
	struct unflushed saved;
	int64_t saved_ns; /* 0 before the first time. */
	bool warned;

	struct lock lock;
	pthread_cond_t changed;
	uint64_t asked, answered;
	bool late; /* It has kept somebody waiting, and nobody waits again until it has answered. */
	bool stopping;
};

struct survey {
	struct engine *engine;
	struct unflushed unflushed;
	unsigned examined, named;
};

static bool survey_visit(void *arg, const char *key, const struct queued *queued)
{
	struct survey *survey = arg;
	char *names = survey->unflushed.names;
	/* Held bytes only wait to be removed. A file that still needs them is queued under its own key. */
	if (g_str_has_prefix(key, STORE_PRIVATE))
		return true;
	if (++survey->examined < KEYS_EXAMINED_MAX && delay_is_scratch(survey->engine, key, queued))
		return true;
	survey->unflushed.any = true;
	size_t used = strlen(names);
	if (++survey->named > NAMES_SHOWN)
		g_strlcat(names, " and more", TIER_RECORD_NAMES_BYTES);
	else
		g_snprintf(names + used, TIER_RECORD_NAMES_BYTES - used, "%s%.120s", used ? ", " : "",
			   *key ? key : "/");
	return survey->named <= NAMES_SHOWN;
}

static int tier_recorder_survey(struct engine *engine, struct unflushed *ret)
{
	struct survey survey = {engine};
	struct totals totals = index_totals(engine->index);
	if (totals.queued)
		TRY(index_scan_queued(engine->index, "", NULL, survey_visit, &survey));
	FOR_EACH_DRIVE (drive, engine)
		survey.unflushed.on_drive[drive->tier][drive->position] =
			survey.unflushed.any && totals.drive[drive->number].unflushed_bytes;
	*ret = survey.unflushed;
	return 0;
}

static void tier_recorder_update(struct tier_recorder *recorder, bool last, bool unmounted)
{
	struct unflushed now;
	struct error err;
	if (tier_recorder_survey(recorder->engine, &now) < 0)
		return;
	if (now.any != recorder->saved.any) {
		recorder->saying = SAYING_UNSETTLED;
		/* Whoever has just relied on the old answer has changed the queue by now. */
		if (tier_recorder_survey(recorder->engine, &now) < 0)
			return;
	}
	bool due = last || !recorder->saved_ns || now.any != recorder->saved.any ||
		   (clock_steady_ns() - recorder->saved_ns > NAMES_PERIOD_NS &&
		    memcmp(&now, &recorder->saved, sizeof(now)) != 0);
	if (due) {
		if (tier_record_save(recorder->record, &now, unmounted, &err) < 0 && !recorder->warned) {
			log_warning("%s; the next mount cannot tell a disk that is away from a wiped one. "
				    "TIERFS_STATE_DIR names another place",
				    err.text);
			recorder->warned = true;
		}
		recorder->saved = now;
		recorder->saved_ns = clock_steady_ns();
	}
	recorder->saying = now.any ? SAYING_UNFLUSHED : SAYING_FLUSHED;
}

static void *tier_recorder_run(void *arg)
{
	struct tier_recorder *recorder = arg;
	lock_take(&recorder->lock);
	while (!recorder->stopping) {
		uint64_t asked = recorder->asked;
		lock_release(&recorder->lock);
		if (!recorder->record)
			recorder->record = tier_record_new(recorder->engine->config);
		tier_recorder_update(recorder, false, false);
		lock_take(&recorder->lock);
		recorder->answered = asked;
		recorder->late = false;
		pthread_cond_broadcast(&recorder->changed);
		if (recorder->asked == asked && !recorder->stopping)
			clock_wait(&recorder->changed, &recorder->lock.mutex, PERIOD_NS);
	}
	lock_release(&recorder->lock);
	return NULL;
}

void tier_recorder_start(struct engine *engine)
{
	struct tier_recorder *recorder = g_new0(struct tier_recorder, 1);
	recorder->engine = engine;
	recorder->lock = LOCK_OF_RANK(RANK_LEAF);
	pthread_cond_init(&recorder->changed, NULL);
	recorder->thread = g_thread_new("recorder", tier_recorder_run, recorder);
	engine->tier_recorder = recorder;
}

void tier_recorder_stop(struct engine *engine, bool unmounted)
{
	g_autofree struct tier_recorder *recorder = g_steal_pointer(&engine->tier_recorder);
	if (!recorder)
		return;
	lock_take(&recorder->lock);
	recorder->stopping = true;
	pthread_cond_broadcast(&recorder->changed);
	lock_release(&recorder->lock);
	g_thread_join(recorder->thread);
	if (recorder->record) {
		tier_recorder_update(recorder, true, unmounted);
		tier_record_free(recorder->record);
	}
}

void tier_recorder_catch_up(struct engine *engine)
{
	struct tier_recorder *recorder = engine->tier_recorder;
	if (!recorder ||
	    recorder->saying == (index_totals(engine->index).queued ? SAYING_UNFLUSHED : SAYING_FLUSHED))
		return;
	LOCKED(&recorder->lock);
	uint64_t asked = ++recorder->asked;
	pthread_cond_broadcast(&recorder->changed);
	int64_t until_ns = clock_steady_ns() + PERIOD_NS;
	while (recorder->answered < asked && !recorder->late) {
		int64_t left_ns = until_ns - clock_steady_ns();
		if (left_ns > 0)
			clock_wait(&recorder->changed, &recorder->lock.mutex, left_ns);
		else
			recorder->late = true;
	}
}
