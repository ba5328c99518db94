#include "dispatch.h"

#include "base/key.h"
#include "base/log.h"
#include "base/pool.h"
#include "base/text.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/files/file_table.h"
#include "engine/files/writing.h"
#include "engine/state/claim.h"
#include "engine/state/content.h"
#include "engine/state/delay.h"
#include "engine/state/flushes.h"
#include "engine/state/live_policy.h"
#include "engine/state/names.h"
#include "engine/state/queue_state.h"
#include "engine/state/queued.h"
#include "engine/state/shared_scope.h"
#include "index/contents.h"
#include "index/pending.h"
#include "reconcile.h"
#include "removal.h"
#include "upload.h"

#define FAILURES_SHOWN 20

#define PAGE_KEYS 256
#define REMOVALS_PER_BATCH 128
#define RETRY_NS (250 * NS_PER_MS)
#define RETRY_NS_MAX (60 * NS_PER_S)
#define OUTAGE_RETRY_NS NS_PER_S
#define MAPPED_POLL_NS NS_PER_S
#define SCRATCH_POLL_NS (60 * NS_PER_S)
#define FLUSH_ATTEMPTS 3
#define RETRIES_MAX 40

struct retries {
	uint64_t seq;
	unsigned count;
};

struct round {
	struct dispatcher *dispatcher;
	struct queue *queue;
	struct engine *engine;
	int64_t now_ns, wake_ns, oldest_ns;
	struct barrier barrier;
	bool has_removals, checked;
	int check_result;
	struct error check_err;
	uint64_t failing_count;
	json_t *failing;
	GPtrArray *page, *removals; /* Of tasks. */
};

static void task_free(void *arg)
{
	struct task *task = arg;
	if (task)
		g_free(task->key);
	g_free(task);
}

static void task_tell_flushes(struct task *task, const struct queued *queued)
{
	struct queue *queue = task->engine->queue;
	LOCKED(&queue->lock);
	error_set(&queue->last_failure, 0, "%s: %s", task->key, task->err.text);
	for (GList *each = queue->flushes; each; each = each->next) {
		struct flush *flush = each->data;
		if (task->result == -EHOSTUNREACH || queued->first_seq > flush->seq ||
		    !(flush->blocked || flush_covers(flush, task->key, queued)))
			continue;
		if (queued->attempts >= FLUSH_ATTEMPTS && queued->failed_ns - flush->began_ns >= 2 * RETRY_NS)
			flush->failure = error_set(&flush->err, task->result, "cannot flush %s",
						   queue->last_failure.text);
	}
}

/* Notes in the queue that the task failed, or found the file mapped. */
static void task_postpone(struct task *task)
{
	struct index *index = task->engine->index;
	struct queued queued;
	TRANSACTION(index);
	if (index_get_queued(index, task->key, &queued) < 0)
		return;
	if (task->result == STILL_WRITTEN) {
		queued_note_mapped(&queued, task->queued.seq, clock_wall_ns());
	} else {
		if (!task->err.text[0])
			error_sys(&task->err, task->result, "cannot write it back");
		queued_note_failed(&queued, task->err.text, task->result == -EHOSTUNREACH, clock_wall_ns());
		if (queued.attempts == FLUSH_ATTEMPTS)
			log_error("cannot flush %s, and will keep trying: %s", task->key, task->err.text);
		task_tell_flushes(task, &queued);
	}
	index_put_queued(index, task->key, &queued);
	index_commit(index, NULL);
}

/* A change to the file or the catalog explains a few fruitless tries. More mean that it is going in circles,
 * which must not go unseen. */
static void task_count_retries(struct task *task)
{
	struct queue *queue = task->engine->queue;
	LOCKED(&queue->lock);
	struct retries *retries = g_hash_table_lookup(queue->retries, task->key);
	if (task->result != OUTDATED) {
		g_hash_table_remove(queue->retries, task->key);
		return;
	}
	if (!retries)
		g_hash_table_insert(queue->retries, g_strdup(task->key), retries = g_new0(struct retries, 1));
	*retries =
		(struct retries){task->queued.seq, retries->seq == task->queued.seq ? retries->count + 1 : 1};
	if (retries->count >= RETRIES_MAX)
		task->result = error_set(&task->err, -EIO,
					 "%u tries in a row have found it out of date; run 'tierfs fsck'",
					 retries->count);
}

static void task_end(struct task *task, bool is_upload)
{
	struct queue *queue = task->engine->queue;
	task_count_retries(task);
	bool again = task->result == DEFERRED || task->result == OUTDATED;
	if (task->result < 0 && !again && !task->engine->stopping)
		task_postpone(task);
	claim_release(task->engine, task->key);

	LOCKED(&queue->lock);
	queue->uploads += is_upload && task->result == 0;
	for (GList *each = queue->flushes; each && task->result == 0; each = each->next)
		((struct flush *)each->data)->files += is_upload &&
						       flush_covers(each->data, task->key, &task->queued) &&
						       !key_is_directory(task->key);
	/* Whatever it waits for wakes the thread when it is reconciled; the timer is for a race. */
	queue_wake_by(queue, again ? clock_wall_ns() + RETRY_NS : 0);
}

static void batch_end(struct queue *queue)
{
	LOCKED(&queue->lock);
	queue->tasks--;
	queue->ended_tasks++;
	pthread_cond_broadcast(&queue->settled);
}

static void task_run_upload(void *arg)
{
	struct task *task = arg;
	if (!task->result)
		task->result = task->engine->stopping ? -ECANCELED : upload_run(task);
	task_end(task, true);
	batch_end(task->engine->queue);
	task_free(task);
}

static void task_run_removals(void *arg)
{
	g_autoptr(GPtrArray) batch = arg;
	struct task **tasks = (struct task **)batch->pdata;
	if (!tasks[0]->result)
		removal_run(tasks, batch->len);
	for (unsigned i = 0; i < batch->len; i++)
		task_end(tasks[i], false);
	batch_end(tasks[0]->engine->queue);
}

static void round_submit(struct round *round, void (*run)(void *arg), void *arg)
{
	struct queue *queue = round->queue;
	LOCKED(&queue->lock);
	while (queue->tasks >= 2 * round->engine->store->parallelism)
		pthread_cond_wait(&queue->settled, &queue->lock.mutex);
	queue->tasks++;
	pool_submit(round->dispatcher->pool, URGENCY_DEMAND, run, arg);
}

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
	for (GList *each = round->queue->flushes; each; each = each->next)
		if (flush_covers(each->data, task->key, &task->queued))
			began_ns = MAX(began_ns, ((struct flush *)each->data)->began_ns);
	*ret_hurried = began_ns || task->queued.forced ||
		       (round->queue->hurry_seq && task->queued.first_seq <= round->queue->hurry_seq);
	return began_ns;
}

static bool round_is_due(struct round *round, const struct task *task, bool hurried)
{
	const struct queued *queued = &task->queued;
	if (queued->attempts) {
		int64_t pause_ns = MIN(RETRY_NS << MIN(queued->attempts - 1, 10), RETRY_NS_MAX);
		if (hurried || health_is_failing(round->engine, TIER_COLD, NULL))
			pause_ns = MIN(pause_ns, OUTAGE_RETRY_NS);
		return queued->failed_ns > round->now_ns ||
		       round_reached(round, queued->failed_ns + pause_ns);
	}
	if (task->ruled_due_ns)
		return hurried || round_reached(round, task->ruled_due_ns);
	POLICY(policy, round->engine);
	/* A due time further off than the delay was set by another configuration, or another clock. */
	return hurried || queued->tried ||
	       queued->due_ns - clock_wall_ns() > policy->config->writeback_delay_ns ||
	       round_reached(round, queued->due_ns);
}

/* Claims the task's key, if the store may be used. A task that starts with a result only reports it. */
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

/* Whether the slow timer should upload a file that is still being written. */
static bool round_wants_snapshot(struct round *round, const struct task *task, struct inode *inode)
{
	struct engine *engine = round->engine;
	struct cold_record seen;
	struct content content;
	if (!round_reached(round, task->queued.since_ns + engine->config->snapshot_after_ns))
		return false;
	if (index_get_cold_record(engine->index, task->key, &seen) < 0)
		return true;
	if (seen.generation != GENERATION_SNAPSHOT || seen.id != inode->content ||
	    index_get_content(engine->index, seen.id, &content) < 0)
		return false; /* It would replace a finished file. */
	round_reached(round, round->now_ns + engine->config->snapshot_after_ns);
	writing_look(engine, inode, &content);
	return content.size_bytes != seen.object.size_bytes ||
	       inode->attributes.mtime_ns != seen.object.attributes.mtime_ns;
}

/* Whether a file that may still change has been synced or closed, and the cold tier has none of it. */
static bool round_looks_saved(struct round *round, const struct task *task, const struct inode *inode)
{
	struct cold_record seen;
	struct content content;
	return index_get_cold_record(round->engine->index, task->key, &seen) == -ENOENT &&
	       (task->queued.mapped ||
		(index_get_content(round->engine->index, inode->content, &content) == 0 && content.fsynced));
}

/* Whether to start the upload now. `inode` is NULL for a tree. */
static bool round_wants_upload(struct round *round, struct task *task, struct inode *inode)
{
	const struct queued *queued = &task->queued;
	bool hurried;
	int64_t flush_ns = round_flush_began_ns(round, task, &hurried);
	bool written = inode && inode->content && file_has_writers(round->engine, inode->ino);
	if (!written && !queued->mapped) {
		barrier_note_upload(&round->barrier, queued->first_seq);
		return round_is_due(round, task, hurried);
	}
	bool saved = inode && round_looks_saved(round, task, inode);
	if (saved)
		barrier_note_saved(&round->barrier, queued->first_seq);
	task->snapshot = queued->forced || (saved && queued->first_seq < round->dispatcher->removal_seq) ||
			 (flush_ns && (consistency_of(round->engine, task->key) ||
				       round_reached(round, flush_ns + RELEASE_GRACE_NS))) ||
			 (inode && round_wants_snapshot(round, task, inode));
	if (task->snapshot)
		return round_is_due(round, task, true);
	return !written &&
	       round_reached(round, queued->failed_ns + (hurried ? RETRY_NS / 5 : MAPPED_POLL_NS));
}

static void round_note(struct round *round, const struct task *task)
{
	if (!round->oldest_ns || task->queued.since_ns < round->oldest_ns)
		round->oldest_ns = task->queued.since_ns;
	if (!task->queued.attempts || ++round->failing_count > FAILURES_SHOWN)
		return;
	g_autofree char *path = text_escape(task->key);
	g_autofree char *cause = text_escape(task->queued.failure);
	json_array_append_new(round->failing, json_pack("{ss,ss,sI}", "path", path, "error", cause,
							"attempts", (json_int_t)task->queued.attempts));
}

/* These take the task if they start it. */
static bool round_visit_upload(struct round *round, struct task *task)
{
	struct inode inode;
	int r = task->queued.tree ? -EISDIR : names_resolve(round->engine->index, task->key, &inode);
	task->ruled_due_ns = r == 0 ? delay_due_ns(round->engine, task->key, &task->queued, &inode) : 0;
	if (task->ruled_due_ns == CONFIG_NEVER_NS) /* It may age out of its rule. */
		return round_reached(round, round->now_ns + SCRATCH_POLL_NS);
	round_note(round, task);
	if (r == -ENOENT) {
		round->has_removals = true;
		return false;
	}
	if (!round_wants_upload(round, task, task->queued.tree ? NULL : &inode) || !round_admit(round, task))
		return false;
	round_submit(round, task_run_upload, task);
	return true;
}

static void round_submit_removals(struct round *round)
{
	if (!round->removals->len)
		return;
	round_submit(round, task_run_removals, round->removals);
	round->removals = g_ptr_array_new_with_free_func(task_free);
}

static bool round_visit_removal(struct round *round, struct task *task)
{
	struct queue *queue = round->queue;
	struct inode inode;
	struct cold_record seen;
	bool hurried;
	round_flush_began_ns(round, task, &hurried);
	if (task->queued.tree || names_resolve(round->engine->index, task->key, &inode) != -ENOENT ||
	    !round_is_due(round, task, hurried))
		return false;

	if (barrier_holds(&round->barrier, &task->queued) &&
	    index_get_cold_record(round->engine->index, task->key, &seen) != -ENOENT) {
		LOCKED(&queue->lock);
		for (GList *each = queue->flushes; each; each = each->next)
			((struct flush *)each->data)->blocked |=
				flush_covers(each->data, task->key, &task->queued);
		if (barrier_needs_snapshot(&round->barrier, &task->queued) &&
		    task->queued.seq > round->dispatcher->removal_seq) {
			round->dispatcher->removal_seq = task->queued.seq;
			queue_wake_by(queue, 0);
		}
		if (hurried && queue->hurry_seq < task->queued.seq) {
			queue->hurry_seq = task->queued.seq;
			queue_wake_by(queue, 0);
		}
		return false;
	}
	if (!round_admit(round, task))
		return false;
	g_ptr_array_add(round->removals, task);
	if (round->removals->len == REMOVALS_PER_BATCH)
		round_submit_removals(round);
	return true;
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
		.wake_ns = INT64_MAX,
		.barrier = BARRIER_OPEN,
		.failing = json_array(),
		.removals = g_ptr_array_new_with_free_func(task_free),
	};
	round_take_inherited(&round);
	round_walk(&round, round_visit_upload);
	bool uploads_waiting = round.barrier.upload_seq != UINT64_MAX;

	/* A rename may have carried an old change to a key that the walk had passed. */
	uint64_t inherited_seq = round_take_inherited(&round);
	if (round.has_removals && inherited_seq < round.barrier.upload_seq) {
		barrier_note_upload(&round.barrier, inherited_seq);
		round_reached(&round, clock_wall_ns() + RETRY_NS);
	}
	if (round.has_removals)
		round_walk(&round, round_visit_removal);
	round_submit_removals(&round);
	g_ptr_array_unref(round.removals);

	LOCKED(&queue->lock);
	queue->rounds++;
	queue->uploads_waiting = uploads_waiting;
	if (round.oldest_ns || inherited_seq == UINT64_MAX)
		queue->oldest_ns = round.oldest_ns;
	queue->failing_count = round.failing_count;
	json_decref(queue->failing);
	queue->failing = round.failing;
	queue_wake_by(queue, round.wake_ns);
	pthread_cond_broadcast(&queue->settled);
}
