#include "bulk_move.h"

#include "engine/core/task_group.h"
#include "engine/fetch/admit.h"
#include "engine/fetch/fill.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/room.h"
#include "engine/placement/move.h"
#include "engine/placement/need.h"
#include "engine/state/names.h"
#include "engine/versions/version_source.h"
#include "index/contents.h"

#define BUSY_RETRY_US 20000

struct bulk_move {
	struct engine *engine;
	struct need need;
	struct task_group
		task_group; /* It fails only by being cancelled: a file that will not move stops no other. */

	struct lock lock;
	uint64_t failures;
	GArray *busy; /* Of steps. */
	int failure;
	struct error err; /* The first failure, or failing that, why a file is busy. */
};

struct step {
	struct bulk_move *bulk_move;
	enum move_kind kind;
	enum tier to;
	uint64_t ino, size_bytes, reported_bytes;
	bool partial; /* Only size_bytes from the file's start. */
};

bool bulk_move_needs_move(enum move_kind kind, enum tier to, const struct content *content)
{
	if (kind == MOVE_DEMOTE)
		return copy_is_in(&content->copy, TIER_HOT) ||
		       (to == TIER_COLD && content->copy.form != COPY_NONE);
	return content_tier(content) > to ||
	       (kind == MOVE_PIN && copy_is_in(&content->copy, room_other_tier(to)));
}

static bool step_proceed(void *arg, uint64_t bytes)
{
	struct step *step = arg;
	step->reported_bytes += bytes;
	return task_group_count(&step->bulk_move->task_group, 0, bytes);
}

static int step_move(struct step *step, struct file *file, struct error *err)
{
	struct bulk_move *bulk_move = step->bulk_move;
	struct content content;
	if (step->kind != MOVE_DEMOTE) {
		struct fill fill = {step->to,     step->to, bulk_move->need, URGENCY_BACKGROUND,
				    step_proceed, step,     .spreads = true};
		if (step->partial) {
			fill.limit_bytes = step->size_bytes;
			TRY(move_split(file, room_other_tier(step->to), err));
			int r = stream_fill(file, &fill, err);
			return r == -ENOSPC ? 0 : r;
		}
		TRY(stream_fill(file, &fill, err));
		if (step->to == TIER_HOT)
			return move_copy(file, TIER_WARM, TIER_HOT, &bulk_move->need, err);
		return step->kind == MOVE_PIN ? move_copy(file, TIER_HOT, TIER_WARM, &bulk_move->need, err)
					      : 0;
	}
	if (step->to == TIER_WARM)
		return move_copy(file, TIER_HOT, TIER_WARM, &bulk_move->need, err);
	for (enum tier tier = TIER_HOT; tier < step->to; tier++)
		TRY(move_drop(file, tier, err));
	/* It may have been on its way up just then. */
	TRY(index_get_content(bulk_move->engine->index, file->content, &content));
	return bulk_move_needs_move(step->kind, step->to, &content)
		       ? error_set(err, -EBUSY, "it is being read")
		       : 0;
}

static int step_run(struct engine *engine, void *arg, struct error *unused)
{
	struct step *step = arg;
	struct bulk_move *bulk_move = step->bulk_move;
	struct error err = {""};
	AUTO_FILE struct file *file = NULL;
	g_autofree char *key = NULL;
	int r = step_proceed(step, 0) ? file_get(engine, step->ino, &file) : -ECANCELED;
	if (r == 0)
		r = step_move(step, file, &err);
	if (r < 0 && names_key_of(engine->index, step->ino, &key) < 0 &&
	    !(key = version_source_name(engine, step->ino)))
		r = 0; /* It was removed meanwhile. */

	task_group_count(&bulk_move->task_group, r == 0,
			 (r == 0 ? step->size_bytes : 0) - step->reported_bytes);
	LOCKED(&bulk_move->lock);
	if (r < 0 && !bulk_move->failure)
		error_set(&bulk_move->err, r, "%s: %s", key, err.text[0] ? err.text : g_strerror(-r));
	if (r == -EBUSY) {
		g_array_append_val(bulk_move->busy, *step);
	} else if (r < 0) {
		bulk_move->failure = bulk_move->failure ? bulk_move->failure : r;
		bulk_move->failures++;
	}
	return 0;
}

struct bulk_move *bulk_move_new(struct engine *engine, uint64_t spare_from_stamp, struct progress *progress)
{
	pool_check_wait(engine->move_pool);
	struct bulk_move *bulk_move = g_new(struct bulk_move, 1);
	*bulk_move = (struct bulk_move){
		.engine = engine,
		.need = {.forced = true, .uses_headroom = true, .spare_from_stamp = spare_from_stamp},
		.task_group = task_group_begin(engine, progress),
		.lock = LOCK_OF_RANK(RANK_MODULE),
		.busy = g_array_new(FALSE, FALSE, sizeof(struct step)),
	};
	return bulk_move;
}

void bulk_move_free(struct bulk_move *bulk_move)
{
	task_group_cancel(&bulk_move->task_group);
	g_array_unref(bulk_move->busy);
	g_free(bulk_move);
}

static int bulk_move_start(struct bulk_move *bulk_move, struct step step)
{
	step.reported_bytes = 0;
	return task_group_add_part(&bulk_move->task_group, step_run, g_memdup2(&step, sizeof(step)), 0);
}

int bulk_move_add(struct bulk_move *bulk_move, enum move_kind kind, enum tier to,
		  const struct content *content)
{
	return bulk_move_start(bulk_move,
			       (struct step){bulk_move, kind, to, content->ino, content->size_bytes, 0});
}

int bulk_move_add_start(struct bulk_move *bulk_move, enum move_kind kind, enum tier to,
			const struct content *content, uint64_t bytes)
{
	return bulk_move_start(bulk_move,
			       (struct step){bulk_move, kind, to, content->ino, bytes, .partial = true});
}

uint64_t bulk_move_failures(struct bulk_move *bulk_move)
{
	LOCKED(&bulk_move->lock);
	return bulk_move->failures;
}

int bulk_move_finish(struct bulk_move *bulk_move, int64_t patience_ns, struct error *err)
{
	TRY(task_group_end(&bulk_move->task_group, 0, err));
	for (int64_t until_ns = clock_steady_ns() + patience_ns;
	     bulk_move->busy->len && clock_steady_ns() < until_ns;) {
		g_usleep(BUSY_RETRY_US);
		g_autoptr(GArray) busy = g_array_copy(bulk_move->busy);
		g_array_set_size(bulk_move->busy, 0);
		for (unsigned i = 0; i < busy->len; i++)
			TRY(bulk_move_start(bulk_move, g_array_index(busy, struct step, i)));
		TRY(task_group_end(&bulk_move->task_group, 0, err));
	}

	uint64_t left = bulk_move->failures + bulk_move->busy->len;
	if (!left)
		return 0;
	struct progress *progress = bulk_move->task_group.progress;
	if (progress->user && !bulk_move->failure)
		return progress_refuse(progress, err, -EBUSY,
				       "%" PRIu64 " %s in use, and not moved; try again later", left,
				       left == 1 ? "file is" : "files are");
	return error_set(err, bulk_move->failure ? bulk_move->failure : -EBUSY,
			 "%" PRIu64 " %s not moved; %s%s", left, left == 1 ? "file was" : "files were",
			 bulk_move->err.text, bulk_move->failure ? "" : "; try again once it is closed");
}
