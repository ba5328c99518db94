#include "schedule.h"

#include "backup.h"
#include "base/clock.h"
#include "base/log.h"
#include "engine/core/health.h"
#include "engine/core/work.h"
#include "engine/files/room.h"
#include "engine/files/throttle.h"
#include "index/verify.h"
#include "scrub.h"
#include "scrub_fix.h"

/* A new worker has more urgent things to do first, and what failed is tried again after as long. */
#define PAUSE_NS (60 * NS_PER_S)
#define FINISH_NS (3 * NS_PER_S)
#define SLEEP_NS_MAX (100 * NS_PER_MS)
#define SAVE_NS (10 * NS_PER_S)
/* What opening a file costs, in bytes of the scrub's rate. */
#define FILE_COST_BYTES (64 << 10)

struct schedule {
	struct lock backup_lock; /* Held for the length of a backup. */
	atomic_bool backing_up, finishing;
	atomic_int_fast64_t backup_tried_ns, scrub_tried_ns;
	atomic_uint_fast64_t damaged, repaired;
};

/* The background scrub, or backup. */
struct scheduled_run {
	struct progress progress;
	struct engine *engine;
	struct meta meta; /* Its own fields only. */
	uint64_t paid_bytes;
	int64_t paid_ns, saved_ns;
};

struct schedule *schedule_new(void)
{
	struct schedule *schedule = g_new0(struct schedule, 1);
	schedule->backup_lock = LOCK_OF_RANK(RANK_COMMAND);
	schedule->backup_tried_ns = schedule->scrub_tried_ns = clock_steady_ns();
	return schedule;
}

void schedule_free(struct schedule *schedule)
{
	g_free(schedule);
}

int schedule_back_up(struct engine *engine, struct progress *progress, struct error *err)
{
	LOCKED(&engine->schedule->backup_lock);
	uint64_t changes = index_totals(engine->index).changes;
	int64_t began_ns = clock_wall_ns();
	TRY(backup_make(engine, progress, err));

	TRANSACTION(engine->index);
	struct meta meta;
	TRY(index_get_meta(engine->index, &meta));
	meta.backup_changes = changes;
	meta.backup_ns = began_ns;
	index_put_meta(engine->index, &meta);
	return index_commit(engine->index, err);
}

static bool schedule_backup_yield(struct progress *progress)
{
	struct scheduled_run *scheduled_run = (struct scheduled_run *)progress;
	if (!scheduled_run->engine->schedule->finishing)
		throttle_rest(scheduled_run->engine, clock_steady_ns() - scheduled_run->paid_ns);
	scheduled_run->paid_ns = clock_steady_ns();
	return true;
}

static int schedule_backup_work(struct engine *engine, const struct work *work, struct error *err)
{
	struct scheduled_run scheduled_run = {
		{.report = schedule_backup_yield}, engine, .paid_ns = clock_steady_ns()};
	int r = schedule_back_up(engine, &scheduled_run.progress, err);
	engine->schedule->backup_tried_ns = clock_steady_ns();
	engine->schedule->backing_up = false;
	return r < 0 ? error_set(err, r, "cannot back up the index: %s", err->text) : 0;
}

static bool schedule_backup_is_behind(struct engine *engine, const struct meta *meta)
{
	return engine->config->backup_interval_ns &&
	       index_totals(engine->index).changes != meta->backup_changes;
}

static void schedule_start_backup(struct engine *engine, enum urgency urgency)
{
	/* A new id each time, or this could join work that is just ending. */
	if (!atomic_exchange(&engine->schedule->backing_up, true))
		work_start(engine, &(struct work){schedule_backup_work, (uint64_t)clock_steady_ns(), NULL,
						  engine->move_pool, urgency});
}

void schedule_finish(struct engine *engine)
{
	int64_t until_ns = clock_steady_ns() + FINISH_NS;
	engine->schedule->finishing = true;
	for (bool last = false;; last = true) { /* One that is under way may have missed something. */
		while (engine->schedule->backing_up && clock_steady_ns() < until_ns)
			g_usleep(2000);
		struct meta meta;
		if (last || index_get_meta(engine->index, &meta) < 0 ||
		    !schedule_backup_is_behind(engine, &meta))
			return;
		schedule_start_backup(engine, URGENCY_DEMAND);
	}
}

static int schedule_save_place(struct scheduled_run *scheduled_run, struct error *err)
{
	struct index *index = scheduled_run->engine->index;
	struct meta meta;
	scheduled_run->saved_ns = clock_steady_ns();
	TRANSACTION(index);
	TRY(index_get_meta(index, &meta));
	meta.scrub_ns = scheduled_run->meta.scrub_ns;
	meta.scrubbing = scheduled_run->meta.scrubbing;
	meta.scrub_drive = scheduled_run->meta.scrub_drive;
	meta.scrub_place = scheduled_run->meta.scrub_place;
	index_put_meta(index, &meta);
	return index_commit(index, err);
}

static bool schedule_scrub_pace(struct progress *progress)
{
	struct scheduled_run *scheduled_run = (struct scheduled_run *)progress;
	struct engine *engine = scheduled_run->engine;
	uint64_t cost_bytes = progress->bytes + progress->files * FILE_COST_BYTES;
	int64_t due_ns = scheduled_run->paid_ns + (int64_t)((cost_bytes - scheduled_run->paid_bytes) *
							    NS_PER_S / engine->config->scrub_rate_bytes);
	for (int64_t left_ns; !engine->stopping && (left_ns = due_ns - clock_steady_ns()) > 0;)
		g_usleep((gulong)MIN(left_ns, SLEEP_NS_MAX) / 1000);
	scheduled_run->paid_bytes = cost_bytes;
	scheduled_run->paid_ns = clock_steady_ns();
	if (scheduled_run->paid_ns - scheduled_run->saved_ns > SAVE_NS)
		schedule_save_place(scheduled_run, NULL);
	return true;
}

static void schedule_scrub_found(struct progress *progress, const json_t *finding)
{
	struct schedule *schedule = ((struct scheduled_run *)progress)->engine->schedule;
	bool repaired = json_is_true(json_object_get(finding, "repaired"));
	log_line(repaired ? LEVEL_WARNING : LEVEL_ERROR, "scrub: %s: %s; %s",
		 json_string_value(json_object_get(finding, "path")),
		 json_string_value(json_object_get(finding, "problem")),
		 json_string_value(json_object_get(finding, "remedy")));
	schedule->repaired += repaired;
	schedule->damaged++;
}

static int schedule_scrub_work(struct engine *engine, const struct work *work, struct error *err)
{
	struct scheduled_run scheduled_run = {{.report = schedule_scrub_pace, .found = schedule_scrub_found},
					      engine};
	struct meta *meta = &scheduled_run.meta;
	TRY(index_get_meta(engine->index, meta));
	if (!meta->scrubbing) {
		meta->scrub_ns = clock_wall_ns();
		meta->scrub_drive = 0;
		meta->scrub_place = 0;
		meta->scrubbing = true;
	}
	int r = schedule_save_place(&scheduled_run, err);
	for (; r == 0 && meta->scrub_drive < DRIVES_MAX; meta->scrub_drive++, meta->scrub_place = 0) {
		if (room_is_usable(&engine->drives[meta->scrub_drive]))
			r = scrub_drive(&(struct scrub){engine, false, &scheduled_run.progress},
					meta->scrub_drive, &meta->scrub_place, err);
		if (r < 0)
			break;
	}
	meta->scrubbing = r < 0;
	engine->schedule->scrub_tried_ns = clock_steady_ns();
	TRY(schedule_save_place(&scheduled_run, r < 0 ? NULL : err));
	return r;
}

/* A time in the future was set by another clock. */
static bool schedule_is_due(int64_t last_ns, int64_t tried_ns, int64_t interval_ns)
{
	return interval_ns && llabs(clock_wall_ns() - last_ns) >= interval_ns &&
	       clock_steady_ns() - tried_ns >= MIN(interval_ns, PAUSE_NS);
}

void schedule_tick(struct engine *engine)
{
	struct schedule *schedule = engine->schedule;
	struct meta meta;
	if (index_get_meta(engine->index, &meta) < 0)
		return;
	if (schedule_backup_is_behind(engine, &meta) &&
	    schedule_is_due(meta.backup_ns, schedule->backup_tried_ns, engine->config->backup_interval_ns))
		schedule_start_backup(engine, URGENCY_BACKGROUND);
	if (schedule_is_due(meta.scrubbing ? 0 : meta.scrub_ns, schedule->scrub_tried_ns,
			    engine->config->scrub_interval_ns))
		work_start(engine, &(struct work){schedule_scrub_work, 0, NULL, engine->move_pool,
						  URGENCY_BACKGROUND});
}

void schedule_describe(struct engine *engine, json_t *status)
{
	struct meta meta = {0};
	index_get_meta(engine->index, &meta);
	json_t *age = meta.backup_ns ? json_real((double)(clock_wall_ns() - meta.backup_ns) / NS_PER_S)
				     : json_null();
	json_object_update_new(status, json_pack("{ss,so,sb,sI,sI,sb}", "node", engine->node, "backup_age_s",
						 age, "scrubbing", meta.scrubbing, "scrub_damaged",
						 (json_int_t)engine->schedule->damaged, "scrub_repaired",
						 (json_int_t)engine->schedule->repaired, "index_damaged",
						 index_is_damaged(engine->index)));
}
