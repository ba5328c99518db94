#include "planner.h"

#include "base/clock.h"
#include "engine/fetch/stage.h"
#include "policy/plan_window.h"
#include "resolve_as.h"

/* Looking up runs ahead of staging, since a read of a file not yet looked up goes unnoticed. */
#define LOOKUPS_PER_TURN 32
/* Ranges can share a request only with those that are known by then. */
#define RANGES_PER_LOOKUP 32
#define STAGINGS_PER_TURN 16
/* A plan that nobody follows gives its memory back, and in the end is forgotten. */
#define DOZE_NS (60 * NS_PER_S)
#define EXPIRY_NS (3600 * NS_PER_S)
#define MEMORY_RETRY_NS (20 * NS_PER_MS)
/* A search that finds nothing is followed by this many times as long without one. */
#define SEEK_REST 20

void planner_stir(struct plan *plan)
{
	plan->stirred = true;
	pthread_cond_signal(&plan->wanted);
}

void planner_cancel(struct plan *plan)
{
	plan->plans->count -= g_queue_remove(&plan->plans->all, plan);
	plan->plans->ranged -= plan->ranged;
	plan->ranged = false;
	plan->cancelled = true;
	planner_stir(plan);
}

/* Half of the buffer memory, shared among the plans that are being followed. */
static uint64_t planner_room_bytes(struct plans *plans)
{
	unsigned awake = 0;
	for (GList *link = plans->all.head; link; link = link->next) {
		const struct plan *plan = link->data;
		awake += !plan->dozing && !plan_window_is_empty(plan->plan_window) &&
			 !plan_window_reached_end(plan->plan_window);
	}
	for (GList *link = plans->all.head; link && awake > plans->awake; link = link->next)
		planner_stir(link->data); /* Its share has shrunk. */
	plans->awake = awake;
	return budget_limit_bytes(plans->engine->budget) / 2 / MAX(awake, 1);
}

/* Moves the next piece of the current range into the window. Only the last has the entry's own mark. */
static void planner_add_piece(struct plan *plan)
{
	struct file_range piece = plan->rest;
	piece.bytes = MIN(piece.bytes, CHUNK_BYTES - piece.offset_bytes % CHUNK_BYTES);
	plan->rest.offset_bytes += piece.bytes;
	plan->rest.bytes -= piece.bytes;
	plan_window_add_range(plan->plan_window, &piece,
			      plan->rest.bytes ? plan->rest_mark : plan->spool.taken_mark);
	plan->plans->ranged += !plan->ranged;
	plan->ranged = true;
}

/* This and the next two return whether they did anything, and let go of the lock meanwhile. */
static bool planner_take_entry(struct plan *plan, const struct spool_head *head)
{
	struct plans *plans = plan->plans;
	struct plan_target target;
	plan->rest_mark = plan->spool.taken_mark;
	lock_release(&plans->lock);
	const char *entry = spool_take(&plan->spool, head);
	bool found = entry && resolve_entry_as(plans->engine, &head->who, plans->mountpoint, head->directory,
					       entry, &target) == 0;
	lock_take(&plans->lock);
	if (found && target.ranged)
		plan->rest = target.range;
	else if (found)
		plan_window_add(plan->plan_window, target.range.ino, target.range.bytes,
				plan->spool.taken_mark);
	plans->skipped_paths += entry && !found;
	return entry;
}

static bool planner_look_up(struct plan *plan)
{
	const struct spool_head head = plan->spool.head;
	unsigned done = 0;
	while (done < LOOKUPS_PER_TURN * RANGES_PER_LOOKUP && !plan_window_is_full(plan->plan_window) &&
	       !plan->cancelled && (plan->rest.bytes || planner_take_entry(plan, &head))) {
		done += plan->rest.bytes ? 1 : RANGES_PER_LOOKUP;
		if (plan->rest.bytes)
			planner_add_piece(plan);
	}
	return done;
}

static bool planner_stage(struct plan *plan, bool *ret_short)
{
	struct plans *plans = plan->plans;
	uint64_t room_bytes = planner_room_bytes(plans);
	struct plan_window_choice choice;
	unsigned done = 0;
	for (; done < STAGINGS_PER_TURN && plan_window_choose(plan->plan_window, room_bytes, &choice);
	     done++) {
		void *hold;
		lock_release(&plans->lock);
		int r = choice.ranged ? stage_range(plans->engine, choice.ino, choice.offset_bytes,
						    choice.bytes, &hold)
				      : stage_file(plans->engine, choice.ino, choice.bytes, &hold);
		lock_take(&plans->lock);
		if ((*ret_short = r == -ENOBUFS))
			break;
		plan_window_staged(plan->plan_window, &choice, hold);
		*(choice.ranged ? &plans->staged_ranges : &plans->staged_files) += r == 0;
	}
	return done;
}

static void planner_seek(struct plan *plan)
{
	struct plans *plans = plan->plans;
	const struct spool_head head = plan->spool.head;
	const struct plan_misses misses = plan->misses;
	int64_t began_ns = clock_steady_ns();
	plan->misses.count = 0;
	if (began_ns < plan->next_seek_ns || !plan_window_is_full(plan->plan_window))
		return;
	lock_release(&plans->lock);
	uint64_t mark = plan_seek(plans->engine, plans->mountpoint, &plan->spool, &head, &misses);
	lock_take(&plans->lock);
	if (!mark) {
		plan->next_seek_ns = began_ns + SEEK_REST * (clock_steady_ns() - began_ns);
		return;
	}
	plan_window_clear(plan->plan_window);
	spool_skip_to(&plan->spool, mark);
	plan->rest.bytes = 0;
	plan->active_ns = clock_steady_ns();
}

/* Whether all that was taken from the spool has been read. */
static bool planner_is_drained(const struct plan *plan)
{
	return plan_window_is_empty(plan->plan_window) && !plan->rest.bytes;
}

static void planner_save_progress(struct plan *plan)
{
	struct spool *spool = &plan->spool;
	uint64_t mark = planner_is_drained(plan) ? spool->taken_mark : plan_window_mark(plan->plan_window);
	if (mark <= spool->freed_mark || mark == spool->head.read_mark)
		return;
	spool->head.read_mark = mark;
	spool_save(spool); /* At worst the next worker starts too early. */
}

static bool planner_is_over(const struct plan *plan, int64_t idle_ns)
{
	const struct spool *spool = &plan->spool;
	bool read = planner_is_drained(plan) || (plan->dozing && plan_window_reached_end(plan->plan_window));
	return spool->head.closed &&
	       (idle_ns > EXPIRY_NS || (read && spool->taken_mark == spool->head.bytes));
}

static void planner_turn(struct plan *plan)
{
	if (plan->misses.count == PLAN_SEEK_MISSES)
		planner_seek(plan);
	int64_t idle_ns = clock_steady_ns() - plan->active_ns;
	if (idle_ns >= DOZE_NS && !plan->dozing)
		plan_window_unstage(plan->plan_window);
	plan->dozing = idle_ns >= DOZE_NS;
	plan->stirred = false;
	bool short_of_memory = false, busy = planner_look_up(plan);
	busy |= plan->passed_mark && plan_window_pass(plan->plan_window, plan->passed_mark);
	busy |= !plan->dozing && planner_stage(plan, &short_of_memory);
	planner_save_progress(plan);
	if (planner_is_over(plan, idle_ns))
		planner_cancel(plan);
	if (!busy && !plan->stirred && !plan->cancelled && !plan->plans->engine->stopping)
		clock_wait(&plan->wanted, &plan->plans->lock.mutex,
			   short_of_memory ? MEMORY_RETRY_NS : DOZE_NS);
}

static void *planner_run(void *arg)
{
	g_autofree struct plan *plan = arg;
	struct plans *plans = plan->plans;
	LOCKED(&plans->lock);
	while (!plan->cancelled && !plans->engine->stopping)
		planner_turn(plan);
	spool_close(&plan->spool, plan->cancelled);
	planner_cancel(plan);
	plan_window_free(plan->plan_window);
	plans->threads--;
	pthread_cond_broadcast(&plans->ended);
	return NULL;
}

int planner_start(struct plan *plan, struct error *err)
{
	g_autoptr(GError) failure = NULL;
	g_autoptr(GThread) thread = g_thread_try_new("plan", planner_run, plan, &failure);
	if (!thread)
		return error_set(err, -EAGAIN, "cannot start a thread for a plan: %s", failure->message);
	plan->plan_window = plan_window_new(stage_release);
	plan->active_ns = clock_steady_ns();
	g_queue_push_tail(&plan->plans->all, plan);
	plan->plans->count++;
	plan->plans->threads++;
	return 0;
}
