#include "planner.h"

#include "base/clock.h"
#include "engine/fetch/stage.h"
#include "index/contents.h"
#include "policy/plan_window.h"
#include "resolve_as.h"

/* Looking up runs ahead of staging, since a read of a file not yet looked up goes unnoticed. */
#define LOOKUPS_PER_TURN 32
#define STAGINGS_PER_TURN 16
/* A plan that nobody follows gives its memory back, and in the end is forgotten. */
#define DOZE_NS (60 * NS_PER_S)
#define EXPIRY_NS (3600 * NS_PER_S)
#define MEMORY_RETRY_NS (20 * NS_PER_MS)

void planner_stir(struct plan *plan)
{
	plan->stirred = true;
	pthread_cond_signal(&plan->wanted);
}

void planner_cancel(struct plan *plan)
{
	plan->plans->count -= g_queue_remove(&plan->plans->all, plan);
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

/* This and the next return whether they did anything, and let go of the lock meanwhile. */
static bool planner_look_up(struct plan *plan)
{
	struct plans *plans = plan->plans;
	const struct spool_head head = plan->spool.head;
	unsigned done = 0;
	for (; done < LOOKUPS_PER_TURN && !plan_window_is_full(plan->plan_window) && !plan->cancelled;
	     done++) {
		struct inode inode;
		struct content content;
		lock_release(&plans->lock);
		const char *path = spool_take(&plan->spool, &head);
		bool found = path &&
			     resolve_as(plans->engine, &head.who, plans->mountpoint, head.directory, path,
					&inode) == 0 &&
			     index_get_content(plans->engine->index, inode.content, &content) == 0;
		lock_take(&plans->lock);
		if (!path)
			break;
		if (found)
			plan_window_add(plan->plan_window, inode.ino, content.size_bytes,
					plan->spool.taken_mark);
		plans->skipped_paths += !found;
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
		int r = stage_file(plans->engine, choice.ino, choice.bytes, &hold);
		lock_take(&plans->lock);
		if ((*ret_short = r == -ENOBUFS))
			break;
		plan_window_staged(plan->plan_window, &choice, hold);
		plans->staged_files += r == 0;
	}
	return done;
}

static void planner_save_progress(struct plan *plan)
{
	struct spool *spool = &plan->spool;
	uint64_t mark = plan_window_is_empty(plan->plan_window) ? spool->taken_mark
								: plan_window_mark(plan->plan_window);
	if (mark <= spool->freed_mark || mark == spool->head.read_mark)
		return;
	spool->head.read_mark = mark;
	spool_save(spool); /* At worst the next worker starts too early. */
}

static bool planner_is_over(const struct plan *plan, int64_t idle_ns)
{
	const struct spool *spool = &plan->spool;
	bool read = plan_window_is_empty(plan->plan_window) ||
		    (plan->dozing && plan_window_reached_end(plan->plan_window));
	return spool->head.closed &&
	       (idle_ns > EXPIRY_NS || (read && spool->taken_mark == spool->head.bytes));
}

static void planner_turn(struct plan *plan)
{
	int64_t idle_ns = clock_steady_ns() - plan->active_ns;
	if (idle_ns >= DOZE_NS && !plan->dozing)
		plan_window_unstage(plan->plan_window);
	plan->dozing = idle_ns >= DOZE_NS;
	plan->stirred = false;
	bool short_of_memory = false, busy = planner_look_up(plan);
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
