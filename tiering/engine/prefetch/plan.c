/* The list of plans: what their authors do to them, and which one an open or a read belongs to. */
#include "plan.h"
#include "engine/plan.h"

#include "base/clock.h"
#include "base/log.h"
#include "plan_state.h"
#include "planner.h"
#include "policy/plan_window.h"
#include "spool.h"

/* Readers that share a queue overtake each other by about this many files. */
#define OVERTAKE_FILES 8

struct plans *plans_new(struct engine *engine)
{
	struct plans *plans = g_new(struct plans, 1);
	*plans = (struct plans){engine, .lock = LOCK_OF_RANK(RANK_PLANS), .ended = PTHREAD_COND_INITIALIZER};
	return plans;
}

void plans_free(struct plans *plans)
{
	g_free(plans);
}

static struct plan *plan_new(struct plans *plans, uint64_t id)
{
	struct plan *plan = g_new0(struct plan, 1);
	plan->plans = plans;
	plan->id = id;
	pthread_cond_init(&plan->wanted, NULL);
	return plan;
}

static void plan_discard(struct plan *plan)
{
	spool_close(&plan->spool, true);
	g_free(plan);
}

void plans_start(struct engine *engine, const char *mountpoint, bool resume)
{
	struct plans *plans = engine->plans;
	g_autoptr(GArray) ids = spool_list(engine->config->index_path);
	LOCKED(&plans->lock);
	plans->mountpoint = mountpoint;
	for (unsigned i = 0; i < ids->len; i++) {
		struct plan *plan = plan_new(plans, g_array_index(ids, uint64_t, i));
		int r = spool_load(&plan->spool, engine->config->index_path, plan->id);
		if (resume && r == 0 && (r = planner_start(plan, NULL)) == 0)
			continue;
		if (resume)
			log_warning("dropped the plan in %s: %s", plan->spool.path,
				    r == -EPROTONOSUPPORT ? "another version wrote it" : g_strerror(-r));
		plan_discard(plan);
	}
}

void plans_stop(struct plans *plans)
{
	LOCKED(&plans->lock);
	for (GList *link = plans->all.head; link; link = link->next)
		planner_stir(link->data);
	while (plans->threads)
		pthread_cond_wait(&plans->ended, &plans->lock.mutex);
}

static struct plan *plans_find(struct plans *plans, uint64_t id)
{
	for (GList *link = plans->all.head; link; link = link->next)
		if (((struct plan *)link->data)->id == id)
			return link->data;
	return NULL;
}

/* What one user's plans come to. */
struct user_plans {
	unsigned plans;
	uint64_t unread_bytes;
	struct plan *stalest; /* Of those that are closed. */
};

static struct user_plans plans_of_user(struct plans *plans, uint32_t uid)
{
	struct user_plans user_plans = {0};
	for (GList *link = plans->all.head; link; link = link->next) {
		struct plan *plan = link->data;
		const struct spool_head *head = &plan->spool.head;
		if (head->who.uid != uid)
			continue;
		user_plans.plans++;
		user_plans.unread_bytes += head->bytes - head->read_mark;
		if (head->closed && (!user_plans.stalest || plan->active_ns < user_plans.stalest->active_ns))
			user_plans.stalest = plan;
	}
	return user_plans;
}

int plan_open(struct engine *engine, uint64_t request, uint64_t directory, const struct caller *who,
	      struct error *err)
{
	struct plans *plans = engine->plans;
	LOCKED(&plans->lock);
	if (plans_find(plans, request))
		return 0;
	struct user_plans user_plans = plans_of_user(plans, who->uid);
	bool full = user_plans.plans >= PLANS_MAX_EACH || plans->count >= PLANS_MAX;
	/* A cancelled plan's thread may linger, waiting for a listing. */
	if ((full && !user_plans.stalest) || plans->threads >= 2 * PLANS_MAX)
		return -EBUSY;
	if (full)
		planner_cancel(user_plans.stalest);

	struct plan *plan = plan_new(plans, request);
	int r = spool_create(&plan->spool, engine->config->index_path, request, directory, who, err);
	if (r == 0)
		r = planner_start(plan, err);
	if (r < 0)
		plan_discard(plan);
	return r;
}

int plan_append(struct engine *engine, uint64_t id, uint64_t request, const char *data, size_t bytes,
		struct error *err)
{
	LOCKED(&engine->plans->lock);
	struct plan *plan = plans_find(engine->plans, id);
	if (!plan)
		return -EPIPE;
	if (plans_of_user(engine->plans, plan->spool.head.who.uid).unread_bytes + bytes > PLAN_BYTES_MAX_EACH)
		return -EFBIG;
	TRY(spool_append(&plan->spool, request, data, bytes, err));
	plan->active_ns = clock_steady_ns();
	planner_stir(plan);
	return 0;
}

void plan_close(struct engine *engine, uint64_t id)
{
	LOCKED(&engine->plans->lock);
	struct plan *plan = plans_find(engine->plans, id);
	if (!plan)
		return;
	plan->spool.head.closed = true;
	if (spool_save(&plan->spool) < 0) /* The next worker would wait for more for ever. */
		planner_cancel(plan);
	planner_stir(plan);
}

void plan_cancel(struct engine *engine, uint64_t id)
{
	LOCKED(&engine->plans->lock);
	struct plan *plan = plans_find(engine->plans, id);
	if (plan)
		planner_cancel(plan);
}

void plan_note_lead(struct engine *engine, uint64_t id, uint64_t lead_bytes)
{
	LOCKED(&engine->plans->lock);
	struct plan *plan = plans_find(engine->plans, id);
	if (!plan)
		return;
	plan->passed_mark = plan->spool.head.bytes - MIN(lead_bytes, plan->spool.head.bytes);
	planner_stir(plan);
}

/* Jobs may share files, so an access moves only the plan that it fits best. An open has no bytes. */
static struct plan *plans_match(struct plans *plans, const struct file_range *access, uint32_t *ret_distance)
{
	struct plan *best = NULL;
	*ret_distance = PLAN_WINDOW_ABSENT;
	for (GList *link = plans->all.head; link; link = link->next) {
		struct plan *plan = link->data;
		uint32_t distance = access->bytes ? plan_window_range_distance(plan->plan_window, access)
						  : plan_window_distance(plan->plan_window, access->ino);
		if (distance < *ret_distance ||
		    (best && distance == *ret_distance && plan->active_ns > best->active_ns)) {
			best = plan;
			*ret_distance = distance;
		}
	}
	return best;
}

bool plans_note_open(struct plans *plans, uint64_t ino)
{
	if (!plans->count)
		return false;
	LOCKED(&plans->lock);
	uint32_t distance;
	struct plan *plan = plans_match(plans, &(struct file_range){ino}, &distance);
	bool expected = distance <= OVERTAKE_FILES;
	/* Loaders open a sample to sniff it and again to decode it, which is not its turn in the next epoch.
	 */
	for (unsigned i = 0; !expected && i < PLANS_RECENT_OPENS; i++)
		if (plans->recent[i] == ino)
			return true;
	if (!plan)
		return false;
	plans->recent[plans->opens++ % PLANS_RECENT_OPENS] = ino;
	if (expected)
		plan->active_ns = clock_steady_ns();
	if (plan_window_read(plan->plan_window, ino))
		planner_stir(plan);
	return expected;
}

static void plans_note_miss(struct plans *plans, const struct file_range *read)
{
	for (GList *link = plans->all.head; link; link = link->next) {
		struct plan *plan = link->data;
		if (!plan->ranged || plan->misses.count == PLAN_SEEK_MISSES)
			continue;
		plan->misses.reads[plan->misses.count++] = *read;
		if (plan->misses.count == PLAN_SEEK_MISSES)
			planner_stir(plan);
	}
}

void plans_note_read(struct plans *plans, const struct file_range *read, bool missed)
{
	if (!plans->ranged || !read->bytes)
		return;
	LOCKED(&plans->lock);
	uint32_t distance;
	struct plan *plan = plans_match(plans, read, &distance);
	if (distance < PLAN_WINDOW_FAR) {
		plans->range_reads++;
		plan->active_ns = clock_steady_ns();
		if (distance <= OVERTAKE_FILES)
			plan->misses.count = 0;
	} else if (missed) {
		plans_note_miss(plans, read);
	}
	if (plan && (plan_window_read_range(plan->plan_window, read) || plan->dozing))
		planner_stir(plan);
}

json_t *plans_describe(struct plans *plans)
{
	LOCKED(&plans->lock);
	return json_pack("{si,sI,sI,sI,sI,sI}", "active", (int)plans->count, "staged_files",
			 (json_int_t)plans->staged_files, "opens", (json_int_t)plans->opens, "skipped_paths",
			 (json_int_t)plans->skipped_paths, "staged_ranges", (json_int_t)plans->staged_ranges,
			 "range_reads", (json_int_t)plans->range_reads);
}
