#include "mover/repair/care.h"

#include "base/log.h"
#include "mover/courtesy.h"
#include "mover/health.h"
#include "mover/jobs.h"
#include "mover/repair/backup.h"
#include "mover/repair/recover.h"
#include "mover/repair/scrub.h"

/* A new worker has more urgent things to do first, and what failed is tried again after as long. */
#define PAUSE_NS (60 * NS_PER_S)
#define FINISH_NS (3 * NS_PER_S)
#define SLEEP_NS_MAX (100 * NS_PER_MS)
#define SAVE_NS (10 * NS_PER_S)
/* What opening a file costs, in bytes of the scrub's rate. */
#define FILE_COST_BYTES (64 << 10)

struct care {
	pthread_mutex_t backup_lock; /* Held for the length of a backup. */
	atomic_bool backing_up, finishing;
	atomic_int_fast64_t backup_tried_ns, scrub_tried_ns;
	atomic_uint_fast64_t damaged, repaired;
};

/* The background scrub, or backup. */
struct chore {
	struct progress progress;
	struct tiers *tiers;
	struct meta meta; /* Its own fields only. */
	uint64_t paid_bytes;
	int64_t paid_ns, saved_ns;
};

struct care *care_new(void)
{
	struct care *care = g_new0(struct care, 1);
	pthread_mutex_init(&care->backup_lock, NULL);
	care->backup_tried_ns = care->scrub_tried_ns = clock_steady_ns();
	return care;
}

void care_free(struct care *care)
{
	g_free(care);
}

int care_back_up(struct tiers *tiers, struct progress *progress, struct error *err)
{
	LOCKED(&tiers->care->backup_lock);
	uint64_t changes = index_totals(tiers->index).changes;
	int64_t began_ns = clock_wall_ns();
	TRY(backup_make(tiers, progress, err));

	TRANSACTION(tiers->index);
	struct meta meta;
	TRY(index_get_meta(tiers->index, &meta));
	meta.backup_changes = changes;
	meta.backup_ns = began_ns;
	index_put_meta(tiers->index, &meta);
	return index_commit(tiers->index, err);
}

static bool care_backup_yield(struct progress *progress)
{
	struct chore *chore = (struct chore *)progress;
	if (!chore->tiers->care->finishing)
		courtesy_rest(chore->tiers, clock_steady_ns() - chore->paid_ns);
	chore->paid_ns = clock_steady_ns();
	return true;
}

static int care_backup_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	struct chore chore = {{.report = care_backup_yield}, tiers, .paid_ns = clock_steady_ns()};
	int r = care_back_up(tiers, &chore.progress, err);
	tiers->care->backup_tried_ns = clock_steady_ns();
	tiers->care->backing_up = false;
	return r < 0 ? error_set(err, r, "cannot back up the index: %s", err->text) : 0;
}

static bool care_backup_is_behind(struct tiers *tiers, const struct meta *meta)
{
	return tiers->config->backup_interval_ns &&
	       index_totals(tiers->index).changes != meta->backup_changes;
}

static void care_start_backup(struct tiers *tiers, enum priority priority)
{
	/* A new id each time, or this could join a job that is just ending. */
	if (!atomic_exchange(&tiers->care->backing_up, true))
		job_start(tiers, &(struct job){care_backup_job, (uint64_t)clock_steady_ns(), NULL,
					       tiers->move_pool, priority});
}

void care_finish(struct tiers *tiers)
{
	int64_t until_ns = clock_steady_ns() + FINISH_NS;
	tiers->care->finishing = true;
	for (bool last = false;; last = true) { /* One that is under way may have missed something. */
		while (tiers->care->backing_up && clock_steady_ns() < until_ns)
			g_usleep(2000);
		struct meta meta;
		if (last || index_get_meta(tiers->index, &meta) < 0 || !care_backup_is_behind(tiers, &meta))
			return;
		care_start_backup(tiers, PRIORITY_DEMAND);
	}
}

static int care_save_place(struct chore *chore, struct error *err)
{
	struct index *index = chore->tiers->index;
	struct meta meta;
	chore->saved_ns = clock_steady_ns();
	TRANSACTION(index);
	TRY(index_get_meta(index, &meta));
	meta.scrub_ns = chore->meta.scrub_ns;
	meta.scrubbing = chore->meta.scrubbing;
	meta.scrub_tier = chore->meta.scrub_tier;
	meta.scrub_place = chore->meta.scrub_place;
	index_put_meta(index, &meta);
	return index_commit(index, err);
}

static bool care_scrub_pace(struct progress *progress)
{
	struct chore *chore = (struct chore *)progress;
	struct tiers *tiers = chore->tiers;
	uint64_t cost_bytes = progress->bytes + progress->files * FILE_COST_BYTES;
	int64_t due_ns = chore->paid_ns + (int64_t)((cost_bytes - chore->paid_bytes) * NS_PER_S /
						    tiers->config->scrub_rate_bytes);
	for (int64_t left_ns; !tiers->stopping && (left_ns = due_ns - clock_steady_ns()) > 0;)
		g_usleep((gulong)MIN(left_ns, SLEEP_NS_MAX) / 1000);
	chore->paid_bytes = cost_bytes;
	chore->paid_ns = clock_steady_ns();
	if (chore->paid_ns - chore->saved_ns > SAVE_NS)
		care_save_place(chore, NULL);
	return true;
}

static void care_scrub_found(struct progress *progress, const json_t *finding)
{
	struct care *care = ((struct chore *)progress)->tiers->care;
	bool repaired = json_is_true(json_object_get(finding, "repaired"));
	log_line(repaired ? LEVEL_WARNING : LEVEL_ERROR, "scrub: %s: %s; %s",
		 json_string_value(json_object_get(finding, "path")),
		 json_string_value(json_object_get(finding, "problem")),
		 json_string_value(json_object_get(finding, "remedy")));
	care->repaired += repaired;
	care->damaged++;
}

static int care_scrub_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	struct chore chore = {{.report = care_scrub_pace, .found = care_scrub_found}, tiers};
	struct meta *meta = &chore.meta;
	TRY(index_get_meta(tiers->index, meta));
	if (!meta->scrubbing) {
		meta->scrub_ns = clock_wall_ns();
		meta->scrub_tier = TIER_HOT;
		meta->scrub_place = 0;
		meta->scrubbing = true;
	}
	int r = care_save_place(&chore, err);
	for (; r == 0 && meta->scrub_tier < LOCAL_TIERS; meta->scrub_tier++, meta->scrub_place = 0) {
		if (!health_is_failing(tiers, meta->scrub_tier, NULL))
			r = scrub_tier(&(struct scrub){tiers, false, &chore.progress}, meta->scrub_tier,
				       &meta->scrub_place, err);
		if (r < 0)
			break;
	}
	meta->scrubbing = r < 0;
	tiers->care->scrub_tried_ns = clock_steady_ns();
	TRY(care_save_place(&chore, r < 0 ? NULL : err));
	return r;
}

/* A time in the future was set by another clock. */
static bool care_is_due(int64_t last_ns, int64_t tried_ns, int64_t interval_ns)
{
	return interval_ns && llabs(clock_wall_ns() - last_ns) >= interval_ns &&
	       clock_steady_ns() - tried_ns >= MIN(interval_ns, PAUSE_NS);
}

void care_tick(struct tiers *tiers)
{
	struct care *care = tiers->care;
	struct meta meta;
	if (index_get_meta(tiers->index, &meta) < 0)
		return;
	if (care_backup_is_behind(tiers, &meta) &&
	    care_is_due(meta.backup_ns, care->backup_tried_ns, tiers->config->backup_interval_ns))
		care_start_backup(tiers, PRIORITY_BACKGROUND);
	if (care_is_due(meta.scrubbing ? 0 : meta.scrub_ns, care->scrub_tried_ns,
			tiers->config->scrub_interval_ns))
		job_start(tiers,
			  &(struct job){care_scrub_job, 0, NULL, tiers->move_pool, PRIORITY_BACKGROUND});
}

void care_describe(struct tiers *tiers, json_t *status)
{
	struct meta meta = {0};
	index_get_meta(tiers->index, &meta);
	json_t *age = meta.backup_ns ? json_real((double)(clock_wall_ns() - meta.backup_ns) / NS_PER_S)
				     : json_null();
	json_object_update_new(status, json_pack("{ss,so,sb,sI,sI,sb}", "node", tiers->node, "backup_age_s",
						 age, "scrubbing", meta.scrubbing, "scrub_damaged",
						 (json_int_t)tiers->care->damaged, "scrub_repaired",
						 (json_int_t)tiers->care->repaired, "index_damaged",
						 index_is_damaged(tiers->index)));
}
