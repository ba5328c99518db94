#include "dispatch.h"

#include "base/key.h"
#include "engine/core/health.h"
#include "engine/files/file_table.h"
#include "engine/files/writing.h"
#include "engine/state/claim.h"
#include "engine/state/content.h"
#include "engine/state/delay.h"
#include "engine/state/flushes.h"
#include "engine/state/live_policy.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/queue_state.h"
#include "engine/state/queued.h"
#include "engine/state/refusals.h"
#include "engine/state/shared_scope.h"
#include "holds.h"
#include "index/contents.h"
#include "index/pending.h"
#include "report.h"
#include "runner.h"
#include "snapshot.h"

#define PAGE_KEYS 256
#define REMOVALS_PER_BATCH 128
#define RETRY_NS_MAX (60 * NS_PER_S)
#define OUTAGE_RETRY_NS NS_PER_S
/* For what is too large, and for all but the first of a directory's refused files. */
#define RARE_RETRY_NS (3600 * NS_PER_S)
#define MAPPED_POLL_NS NS_PER_S
#define SCRATCH_POLL_NS (60 * NS_PER_S)
/* An upload that has been deferred for this long is stuck. */
#define DEFERRED_STUCK_NS (3 * NS_PER_S)
/* How long a store may take to count freed room as free. */
#define FREEING_NS NS_PER_S
#define REMOTE_FREEING_NS (60 * NS_PER_S)

struct round {
	struct dispatcher *dispatcher;
	struct queue *queue;
	struct engine *engine;
	int64_t began_ns, now_ns, wake_ns;
	struct barrier barrier;
	struct holds *holds;
	struct report report;
	struct holder unmade; /* The stuck directory that the walk is below, if its key is set. */
	GHashTable *refusing; /* The directories in which a refused key has been passed. */
	bool has_removals, has_uploads, checked;
	bool making_room; /* A removal is on its way that will, or a retry that decides whether one must. */
	bool retries_for_room; /* Room has been made since an upload failed for lack of it. */
	int check_result;
	struct error check_err;
	GPtrArray *page, *removals; /* Of tasks. */
};

/* Whether `when_ns` has come. If not, the next round is no later. */
static bool round_reached(struct round *round, int64_t when_ns)
{
	if (when_ns > round->now_ns)
		round->wake_ns = MIN(round->wake_ns, when_ns);
	return when_ns <= round->now_ns;
}

/* When the latest flush that waits for the task began, or 0. */
static int64_t round_flush_began_ns(struct round *round, const struct task *task, bool *ret_hurried)
{
	LOCKED(&round->queue->lock);
	int64_t began_ns = 0;
	for (GList *each = round->queue->flushes; each; each = each->next) {
		const struct flush *flush = each->data;
		if (flush_covers(flush, task->key, &task->queued) ||
		    (flush->blocked && task->queued.attempts))
			began_ns = MAX(began_ns, flush->began_ns);
	}
	*ret_hurried = began_ns || task->queued.forced ||
		       (round->queue->hurry_seq && task->queued.first_seq <= round->queue->hurry_seq);
	return began_ns;
}

/* How long after its last failure the task is tried again. */
static int64_t round_pause_ns(struct round *round, const struct task *task, bool hurried)
{
	const struct queued *queued = &task->queued;
	struct dispatcher *dispatcher = round->dispatcher;
	enum failure failure = queued_failure(queued);
	int64_t pause_ns = MIN(RETRY_NS << MIN(queued->attempts - 1, 10), RETRY_NS_MAX);
	if (failure >= FAILURE_TOO_LARGE) {
		if (queued->failed_ns <
		    MAX(round_flush_began_ns(round, task, &hurried), runner_allowed_ns(dispatcher->runner)))
			return 0;
		bool is_first = failure == FAILURE_REFUSED &&
				g_hash_table_add(round->refusing, key_parent(task->key));
		return is_first ? pause_ns : RARE_RETRY_NS;
	}
	if (failure == FAILURE_NO_ROOM && queued->failed_ns < runner_freed_ns(dispatcher->runner)) {
		round->retries_for_room = true;
		return RETRY_NS;
	}
	if (failure == FAILURE_NO_ROOM && queued->failed_ns < dispatcher->retry_ns)
		return MIN(pause_ns, dispatcher->retry_ns - queued->failed_ns);
	if (hurried || !queued->failure_code || health_is_failing(round->engine, TIER_COLD, NULL))
		return MIN(pause_ns, OUTAGE_RETRY_NS);
	return pause_ns;
}

static bool round_is_due(struct round *round, const struct task *task, bool hurried)
{
	const struct queued *queued = &task->queued;
	if (queued->attempts)
		return queued->failed_ns > clock_wall_ns() ||
		       round_reached(round, queued->failed_ns + round_pause_ns(round, task, hurried));
	if (task->ruled_due_ns)
		return hurried || round_reached(round, task->ruled_due_ns);
	POLICY(policy, round->engine);
	/* A due time further off than the delay was set by another configuration, or another clock. */
	return hurried || queued->tried ||
	       queued->due_ns - clock_wall_ns() > policy->config->writeback_delay_ns ||
	       round_reached(round, queued->due_ns);
}

/* Claims the task's key, if the store may be used. */
static bool round_admit(struct round *round, struct task *task)
{
	struct engine *engine = round->engine;
	if (engine->store->remote && health_is_failing(engine, TIER_COLD, NULL)) {
		/* One task at a time finds out whether the outage is over. */
		round_reached(round, round->now_ns + OUTAGE_RETRY_NS);
		LOCKED(&round->queue->lock);
		if (round->queue->tasks || round->removals->len ||
		    round->now_ns - round->dispatcher->probed_ns < OUTAGE_RETRY_NS)
			return false;
		round->dispatcher->probed_ns = round->now_ns;
	} else if (!engine->store->remote && !round->checked) {
		round->checked = true;
		round->check_result = health_check_cold(engine, &round->check_err);
	}
	task->result = round->check_result;
	task->err = round->check_err;
	return claim_try(engine, task->key);
}

/* Whether a file that may still change has been synced or closed, and the cold tier lacks it. */
static bool round_looks_saved(struct round *round, const struct task *task, const struct inode *inode)
{
	struct content content;
	return snapshot_is_lacking(round->engine, task->key, inode) &&
	       (task->queued.mapped ||
		(index_get_content(round->engine->index, inode->content, &content) == 0 && content.fsynced));
}

/* What a round knows about a key that is to be uploaded. */
struct sighting {
	struct inode *inode; /* NULL for a tree. */
	enum lane lane;
	uint64_t needed_bytes;      /* In the cold tier. */
	const struct holder *cause; /* If it is stuck. */
};

static void round_measure(struct round *round, struct sighting *sighting)
{
	struct content content;
	struct store *store = round->engine->store;
	if (!sighting->inode || !sighting->inode->content ||
	    index_get_content(round->engine->index, sighting->inode->content, &content) < 0)
		return;
	struct inode inode = *sighting->inode;
	if (content.open && file_has_writers(round->engine, inode.ino))
		writing_look(round->engine, &inode, &content);
	/* A directory keeps holes, and renames without copying. */
	if (store->remote || !content_flushed(&content))
		sighting->lane = runner_choose_lane(content.size_bytes);
	sighting->needed_bytes = store->remote               ? content.size_bytes
				 : content_flushed(&content) ? 0
							     : content.copy.disk_bytes;
}

/* Makes later removals wait for it. `snapshot` says that it can go only as one. */
static void round_hold_removals(struct round *round, const struct task *task, const struct sighting *sighting,
				bool snapshot)
{
	round->has_uploads |= !snapshot;
	if (sighting->cause)
		holds_add(round->holds, task, sighting->cause, sighting->inode ? sighting->inode->content : 0,
			  sighting->needed_bytes);
	else if (snapshot)
		barrier_note_saved(&round->barrier, task->queued.first_seq);
	else
		barrier_note_upload(&round->barrier, task->queued.first_seq);
}

/* Whether to start the upload now. */
static bool round_wants_upload(struct round *round, struct task *task, const struct sighting *sighting)
{
	const struct queued *queued = &task->queued;
	struct inode *inode = sighting->inode;
	bool hurried;
	int64_t flush_ns = round_flush_began_ns(round, task, &hurried);
	bool written = inode && inode->content && file_has_writers(round->engine, inode->ino);
	if (!written && !queued->mapped) {
		round_hold_removals(round, task, sighting, false);
		return round_is_due(round, task, hurried);
	}
	bool saved = inode && round_looks_saved(round, task, inode);
	if (saved)
		round_hold_removals(round, task, sighting, true);
	task->snapshot = queued->forced || (saved && queued->first_seq < round->dispatcher->removal_seq) ||
			 (flush_ns && (consistency_of(round->engine, task->key) ||
				       round_reached(round, flush_ns + RELEASE_GRACE_NS))) ||
			 (inode && round_reached(round, snapshot_due_ns(task, inode, round->now_ns)));
	if (task->snapshot)
		return round_is_due(round, task, true);
	return !written &&
	       round_reached(round, queued->failed_ns + (hurried ? RETRY_NS / 5 : MAPPED_POLL_NS));
}

/* The stuck directory above the key that the cold tier lacks, or NULL. Keys come in order, so all that is
 * below a directory follows it. */
static const struct holder *round_find_unmade(struct round *round, const struct holder *itself)
{
	struct cold_record seen;
	if (round->unmade.key && g_str_has_prefix(itself->key, round->unmade.key))
		return &round->unmade;
	if (key_is_directory(itself->key) && (queued_is_stuck(&itself->queued) || itself->deferred) &&
	    index_get_cold_record(round->engine->index, itself->key, &seen) == -ENOENT) {
		g_free(round->unmade.key);
		round->unmade = *itself;
		round->unmade.key = g_strdup(itself->key);
	}
	return NULL;
}

static bool round_is_long_deferred(struct round *round, const struct task *task)
{
	int64_t deferred_ns = runner_deferred_ns(round->dispatcher->runner, task);
	return deferred_ns && round->now_ns - deferred_ns > DEFERRED_STUCK_NS;
}

/* These take the task if they start it. */
static bool round_visit_upload(struct round *round, struct task *task)
{
	struct runner *runner = round->dispatcher->runner;
	struct inode inode;
	int r = task->queued.tree ? -EISDIR : names_resolve(round->engine->index, task->key, &inode);
	task->ruled_due_ns = r == 0 ? delay_due_ns(round->engine, task->key, &task->queued, &inode) : 0;
	if (task->ruled_due_ns == CONFIG_NEVER_NS) /* It may age out of its rule. */
		return round_reached(round, round->now_ns + SCRATCH_POLL_NS);
	if (r == -ENOENT) {
		round->has_removals = true;
		return false;
	}
	if (!round->queue->rounds &&
	    queued_failure(&task->queued) == FAILURE_REFUSED) /* An earlier worker's. */
		refusals_note(round->engine, task->key, REFUSAL_PUT, -(int)task->queued.failure_code);

	const struct holder itself = {task->key, task->queued, round_is_long_deferred(round, task)};
	const struct holder *unmade = round_find_unmade(round, &itself);
	struct sighting sighting = {r == 0 ? &inode : NULL, .cause = unmade};
	round_measure(round, &sighting);
	if (!unmade && (queued_is_stuck(&task->queued) || itself.deferred || sighting.lane == LANE_HUGE))
		sighting.cause = &itself;
	report_key(&round->report, task, unmade, (unmade ?: &itself)->deferred);
	if (!round_wants_upload(round, task, &sighting) || (unmade && r == 0) ||
	    !runner_has_place(runner, task->key, sighting.lane) || !round_admit(round, task))
		return false;
	runner_start_upload(runner, task, sighting.lane);
	return true;
}

static void round_submit_removals(struct round *round)
{
	if (!round->removals->len)
		return;
	runner_start_removals(round->dispatcher->runner, round->removals);
	round->removals = g_ptr_array_new_with_free_func(task_free);
}

static bool round_start_removal(struct round *round, struct task *task)
{
	if (!round_admit(round, task))
		return false;
	g_ptr_array_add(round->removals, task);
	if (round->removals->len == REMOVALS_PER_BATCH)
		round_submit_removals(round);
	return true;
}

/* What was to take its place is refused, so it could only wait for ever. */
static bool round_withdraw_removal(struct round *round, struct task *task, const struct holder *holder)
{
	if (!claim_try(round->engine, task->key))
		return false;
	task->withdrawn = true;
	task->result = error_set(&task->err, -EACCES, "%s, which was saved before it, is refused: %s",
				 holder->key, holder->queued.failure);
	GPtrArray *tasks = g_ptr_array_new_with_free_func(task_free);
	g_ptr_array_add(tasks, task);
	runner_start_removals(round->dispatcher->runner, tasks);
	return true;
}

/* Asks for the uploads that a removal waits for. */
static void round_hasten_uploads(struct round *round, const struct task *task, bool hurried, bool snapshots)
{
	struct queue *queue = round->queue;
	LOCKED(&queue->lock);
	if (snapshots && task->queued.seq > round->dispatcher->removal_seq) {
		round->dispatcher->removal_seq = task->queued.seq;
		queue_wake_by(queue, 0);
	}
	if (hurried && queue->hurry_seq < task->queued.seq) {
		queue->hurry_seq = task->queued.seq;
		queue_wake_by(queue, 0);
	}
}

/* A save that kept failing may have been removed in turn, after the next one. So a removal that waited for it
 * counts as made anew when the wait ends. Returns whether that is now. */
static bool round_renew_removal(struct round *round, const struct task *task, bool held)
{
	struct index *index = round->engine->index;
	struct queued queued;
	if (held == task->queued.held)
		return false;
	TRANSACTION(index);
	if (index_get_queued(index, task->key, &queued) < 0)
		return true;
	if (held) {
		queued_note_held(&queued);
		index_put_queued(index, task->key, &queued);
	} else {
		queue_key(round->engine, task->key);
	}
	index_commit(index, NULL);
	return !held;
}

static bool round_visit_removal(struct round *round, struct task *task)
{
	struct inode inode;
	struct cold_record seen = {0};
	bool hurried;
	if (task->queued.tree || names_resolve(round->engine->index, task->key, &inode) != -ENOENT)
		return false;
	bool stored = index_get_cold_record(round->engine->index, task->key, &seen) != -ENOENT;
	bool deferred = runner_deferred_ns(round->dispatcher->runner, task);
	bool behind_barrier = stored && barrier_holds(&round->barrier, &task->queued);
	struct hold hold =
		stored && !task->queued.forced ? holds_find(round->holds, task, &seen) : (struct hold){0};
	bool withdraws =
		hold.holder && !hold.by_name && queued_failure(&hold.holder->queued) == FAILURE_REFUSED;
	if (withdraws && queued_failure(&task->queued) != FAILURE_REFUSED) /* A flush waits for its return. */
		report_key(&round->report, task, NULL, false);
	else
		report_key(&round->report, task, hold.holder,
			   hold.holder ? hold.holder->deferred : round_is_long_deferred(round, task));
	round->making_room |= holds_want_room(round->holds) && stored && !hold.holder && !deferred &&
			      !task->queued.attempts;

	bool behind_failure = hold.holder
				      ? hold.holder->queued.attempts
				      : behind_barrier && (task->queued.held ||
							   health_is_failing(round->engine, TIER_COLD, NULL));
	if (round_renew_removal(round, task, behind_failure))
		return false;
	round_flush_began_ns(round, task, &hurried);
	hurried |= holds_want_room(round->holds);
	if (!round_is_due(round, task, hurried))
		return false;
	if (withdraws)
		return round_withdraw_removal(round, task, hold.holder);
	if (!behind_barrier && !hold.holder)
		return round_start_removal(round, task);
	round_hasten_uploads(round, task, hurried,
			     hold.holder || barrier_needs_snapshot(&round->barrier, &task->queued));
	if (!behind_barrier && !deferred && !task->queued.attempts && !key_is_directory(task->key))
		holds_offer(hold, task, seen.object.size_bytes);
	return false;
}

/* When nothing else can make room for a save, what it replaces goes first. */
static void round_make_room(struct round *round)
{
	struct dispatcher *dispatcher = round->dispatcher;
	int64_t retry_ns = 0, freed_ns = runner_freed_ns(dispatcher->runner);
	if (round->engine->store->remote && !round_reached(round, freed_ns + REMOTE_FREEING_NS))
		return;
	g_autoptr(GPtrArray) keys = holds_choose_offers(round->holds, freed_ns + FREEING_NS, &retry_ns);
	round->making_room = keys->len || retry_ns;
	if (retry_ns > dispatcher->retry_ns) {
		dispatcher->retry_ns = retry_ns;
		round->wake_ns = 0;
	}
	for (unsigned i = 0; i < keys->len; i++) {
		struct task *task = g_new(struct task, 1);
		*task = (struct task){.engine = round->engine, .key = g_strdup(keys->pdata[i])};
		if (index_get_queued(round->engine->index, task->key, &task->queued) < 0 ||
		    task->queued.changed_ns > round->began_ns || !round_start_removal(round, task))
			task_free(task);
	}
}

static bool round_collect(void *arg, const char *key, const struct queued *queued)
{
	struct round *round = arg;
	struct task *task = g_new0(struct task, 1);
	task->engine = round->engine;
	task->key = g_strdup(key);
	task->queued = *queued;
	g_ptr_array_add(round->page, task);
	return round->page->len < PAGE_KEYS;
}

static void round_walk(struct round *round, bool (*visit)(struct round *round, struct task *task))
{
	g_autofree char *after = NULL;
	while (!round->engine->stopping) {
		g_autoptr(GPtrArray) page = round->page = g_ptr_array_new_with_free_func(task_free);
		if (index_scan_queued(round->engine->index, "", after, round_collect, round) < 0)
			barrier_note_upload(&round->barrier, 0);
		if (!page->len)
			return;
		g_free(after);
		after = g_strdup(((struct task *)page->pdata[page->len - 1])->key);
		round->now_ns = clock_wall_ns();
		for (unsigned i = 0; i < page->len; i++)
			if (visit(round, page->pdata[i]))
				page->pdata[i] = NULL;
		if (page->len < PAGE_KEYS)
			return;
	}
}

/* The oldest change queued since the last call. Also waits for a transaction that has just woken us. */
static uint64_t round_take_inherited(struct round *round)
{
	TRANSACTION(round->engine->index);
	uint64_t seq = round->queue->inherited_seq;
	round->queue->inherited_seq = UINT64_MAX;
	return seq;
}

void dispatch_round(struct dispatcher *dispatcher)
{
	struct queue *queue = dispatcher->engine->queue;
	struct round round = {
		.dispatcher = dispatcher,
		.queue = queue,
		.engine = dispatcher->engine,
		.began_ns = clock_wall_ns(),
		.wake_ns = INT64_MAX,
		.barrier = BARRIER_OPEN,
		.holds = holds_new(dispatcher->engine),
		.report = report_begin(dispatcher->engine),
		.refusing = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.removals = g_ptr_array_new_with_free_func(task_free),
	};
	round_take_inherited(&round);
	round_walk(&round, round_visit_upload);

	/* A rename may have carried an old change to a key that the walk had passed. */
	uint64_t inherited_seq = round_take_inherited(&round);
	if (round.has_removals && inherited_seq < round.barrier.upload_seq) {
		barrier_note_upload(&round.barrier, inherited_seq);
		round_reached(&round, clock_wall_ns() + RETRY_NS);
	}
	if (round.has_removals)
		round_walk(&round, round_visit_removal);
	if (holds_want_room(round.holds) && !round.making_room)
		round_make_room(&round);
	round_submit_removals(&round);
	g_ptr_array_unref(round.removals);
	g_hash_table_unref(round.refusing);
	g_free(round.unmade.key);
	holds_free(round.holds);

	LOCKED(&queue->lock);
	queue->rounds++;
	queue->uploads_waiting = round.has_uploads;
	if (round.report.oldest_ns || inherited_seq == UINT64_MAX)
		queue->oldest_ns = round.report.oldest_ns;
	report_end(&round.report, round.making_room || round.retries_for_room);
	queue_wake_by(queue, round.wake_ns);
	pthread_cond_broadcast(&queue->settled);
}
