#include "runner.h"

#include "base/key.h"
#include "base/log.h"
#include "base/pool.h"
#include "engine/core/result.h"
#include "engine/state/claim.h"
#include "engine/state/flushes.h"
#include "engine/state/names.h"
#include "engine/state/queue_state.h"
#include "engine/state/queued.h"
#include "engine/state/refusals.h"
#include "index/contents.h"
#include "index/pending.h"
#include "removal.h"
#include "undo.h"
#include "upload.h"

#define LARGE_BYTES (UINT64_C(64) << 20)
#define HUGE_BYTES (UINT64_C(16) << 30)
#define FOLLOWERS_MAX 4096
#define RETRIES_MAX 40

/* A key whose last try was OUTDATED or DEFERRED. */
struct retries {
	uint64_t seq;
	unsigned outdated;
	int64_t deferred_ns;
};

struct runner {
	struct engine *engine;
	struct pool *pools[LANE_COUNT];
	unsigned loads_max[LANE_COUNT];
	atomic_int_fast64_t freed_ns, allowed_ns;

	/* Under the queue's lock. */
	unsigned loads[LANE_COUNT];
	GHashTable *retries;
	/* By the key of each directory that is being made, the batches that make the directories in it. They
	 * start as it ends, so a deep tree does not need a round for each level. */
	GHashTable *followers;
	unsigned follower_count;
};

/* One upload, or some removals. */
struct batch {
	struct runner *runner;
	enum lane lane;
	bool is_upload;
	GPtrArray *tasks;
};

struct runner *runner_new(struct engine *engine)
{
	struct runner *runner = g_new0(struct runner, 1);
	unsigned width = engine->store->parallelism;
	runner->engine = engine;
	for (int lane = 0; lane < LANE_COUNT; lane++) {
		unsigned threads = lane == LANE_HUGE ? MIN(width, 4) : width;
		runner->pools[lane] = pool_new_ranked("writeback", threads, RANK_CLAIM);
		runner->loads_max[lane] = lane == LANE_SMALL ? 2 * threads : threads;
	}
	runner->retries = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	runner->followers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	return runner;
}

struct pool *runner_pool(struct runner *runner, enum lane lane)
{
	return runner->pools[lane];
}

void runner_drain(struct runner *runner)
{
	for (int lane = 0; lane < LANE_COUNT; lane++)
		pool_drain(runner->pools[lane]);
}

void runner_free(struct runner *runner)
{
	for (int lane = 0; lane < LANE_COUNT; lane++)
		pool_free(runner->pools[lane]);
	g_hash_table_unref(runner->retries);
	g_hash_table_unref(runner->followers);
	g_free(runner);
}

void task_free(void *task)
{
	if (task)
		g_free(((struct task *)task)->key);
	g_free(task);
}

enum lane runner_choose_lane(uint64_t size_bytes)
{
	return size_bytes >= HUGE_BYTES ? LANE_HUGE : size_bytes >= LARGE_BYTES ? LANE_LARGE : LANE_SMALL;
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
		bool was_stuck = queued_is_stuck(&queued);
		int64_t failed_ns = task->committed ? flushes_date_failure(task->engine->queue, task->key,
									   &queued, task->began_seq)
						    : clock_wall_ns();
		queued_note_failed(&queued, task->queued.seq, task->result, task->err.text, failed_ns);
		if (!was_stuck && queued_is_stuck(&queued))
			log_error("cannot flush %s, and will keep trying: %s", task->key, task->err.text);
		LOCKED(&task->engine->queue->lock);
		error_set(&task->engine->queue->last_failure, 0, "%s: %s", task->key, task->err.text);
	}
	index_put_queued(index, task->key, &queued);
	index_commit(index, NULL);
}

/* A change to the file or the catalog explains a few fruitless tries. More mean that it is going in circles,
 * which must not go unseen. */
static void task_count_retries(struct runner *runner, struct task *task)
{
	LOCKED(&task->engine->queue->lock);
	struct retries *retries = g_hash_table_lookup(runner->retries, task->key);
	if (task->result != OUTDATED && task->result != DEFERRED) {
		g_hash_table_remove(runner->retries, task->key);
		return;
	}
	if (!retries)
		g_hash_table_insert(runner->retries, g_strdup(task->key),
				    retries = g_new0(struct retries, 1));
	if (retries->seq != task->queued.seq)
		*retries = (struct retries){task->queued.seq};
	retries->outdated = task->result == OUTDATED ? retries->outdated + 1 : 0;
	retries->deferred_ns = task->result == OUTDATED ? 0 : retries->deferred_ns ?: clock_wall_ns();
	if (retries->outdated >= RETRIES_MAX)
		task->result = error_set(&task->err, -EIO,
					 "%u tries in a row have found it out of date; run 'tierfs fsck'",
					 retries->outdated);
}

/* What kind of change the upload was. -1 if its refusal says nothing about the directory. */
static int task_refusal(const struct task *task)
{
	struct index *index = task->engine->index;
	struct inode inode;
	struct content content;
	struct cold_record seen;
	if (key_is_directory(task->key))
		return index_get_cold_record(index, task->key, &seen) == -ENOENT ? REFUSAL_PUT : -1;
	bool copies = names_resolve(index, task->key, &inode) == 0 && inode.content &&
		      index_get_content(index, inode.content, &content) == 0 && content_flushed(&content);
	return copies ? REFUSAL_COPY : REFUSAL_PUT;
}

/* Learns from a failure, and returns whether the change has been undone. A code that queued.h takes for a
 * definite answer stays only if the store gave it about the task's own key. */
static bool task_take_failure(struct task *task, bool is_upload)
{
	if (!task->err.text[0])
		error_sys(&task->err, task->result, "cannot write it back");
	if (task->result == -EPERM && !is_upload)
		task->result = -EACCES;
	bool refused = task->result == -EACCES || task->result == -EROFS;
	if (!task->committed && !task->withdrawn) {
		if (refused || task->result == -ENOSPC || task->result == -EDQUOT)
			task->result = -EIO;
		return false;
	}
	int refusal = !refused || task->withdrawn ? -1 : is_upload ? task_refusal(task) : REFUSAL_DELETE;
	if (refusal >= 0)
		refusals_note(task->engine, task->key, refusal, task->result);
	return (refused || task->result == -ENODATA) && undo_run(task);
}

static void task_take_success(struct runner *runner, struct task *task, bool is_upload)
{
	if (!task->committed)
		return;
	if (!is_upload)
		runner->freed_ns = clock_wall_ns();
	if (queued_failure(&task->queued) == FAILURE_REFUSED) { /* Whatever changed may reach further. */
		runner->allowed_ns = clock_wall_ns();
		refusals_forget(task->engine, "");
	}
	refusals_note_success(task->engine, task->key, is_upload ? REFUSAL_PUT : REFUSAL_DELETE);
}

static void task_end(struct runner *runner, struct task *task, bool is_upload)
{
	struct queue *queue = task->engine->queue;
	task_count_retries(runner, task);
	bool again = task->result == DEFERRED || task->result == OUTDATED || task->result == NOT_YET;
	if (task->result == 0)
		task_take_success(runner, task, is_upload);
	else if (!again && !task->engine->stopping &&
		 (task->result == STILL_WRITTEN || !task_take_failure(task, is_upload)))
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

static void batch_run(void *arg);

/* These two need the queue's lock. */
static void batch_submit(struct batch *batch)
{
	struct runner *runner = batch->runner;
	runner->loads[batch->lane]++;
	runner->engine->queue->tasks++;
	pool_submit(runner->pools[batch->lane], URGENCY_DEMAND, batch_run, batch);
}

static void batch_submit_followers(struct runner *runner, const struct task *task)
{
	g_autoptr(GPtrArray) followers = g_hash_table_lookup(runner->followers, task->key);
	if (!followers)
		return;
	g_hash_table_remove(runner->followers, task->key);
	runner->follower_count -= followers->len;
	for (unsigned i = 0; i < followers->len; i++) {
		struct batch *batch = followers->pdata[i];
		if (task->result < 0)
			((struct task *)batch->tasks->pdata[0])->result = DEFERRED;
		batch_submit(batch);
	}
}

static void batch_run(void *arg)
{
	g_autofree struct batch *batch = arg;
	g_autoptr(GPtrArray) owned = batch->tasks;
	struct runner *runner = batch->runner;
	struct queue *queue = runner->engine->queue;
	struct task **tasks = (struct task **)owned->pdata;
	if (!tasks[0]->result && batch->is_upload)
		tasks[0]->result = runner->engine->stopping ? -ECANCELED : upload_run(tasks[0]);
	else if (!tasks[0]->result)
		removal_run(tasks, owned->len);
	if (batch->is_upload) { /* While it has the claim, so that no other task has this key. */
		LOCKED(&queue->lock);
		batch_submit_followers(runner, tasks[0]);
	}
	for (unsigned i = 0; i < owned->len; i++)
		task_end(runner, tasks[i], batch->is_upload);

	LOCKED(&queue->lock);
	runner->loads[batch->lane]--;
	queue->tasks--;
	queue->ended_tasks++;
	if (batch->lane != LANE_SMALL)
		queue_wake_by(queue, 0);
	pthread_cond_broadcast(&queue->settled);
}

bool runner_has_place(struct runner *runner, const char *key, enum lane lane)
{
	g_autofree char *parent = key_parent(key);
	LOCKED(&runner->engine->queue->lock);
	if (g_hash_table_contains(runner->followers, parent))
		return key_is_directory(key) && runner->follower_count < FOLLOWERS_MAX;
	return lane == LANE_SMALL || runner->loads[lane] < runner->loads_max[lane];
}

/* Needs the queue's lock. */
static void batch_submit_in_turn(struct batch *batch)
{
	struct runner *runner = batch->runner;
	struct queue *queue = runner->engine->queue;
	while (batch->lane == LANE_SMALL && runner->loads[LANE_SMALL] >= runner->loads_max[LANE_SMALL])
		pthread_cond_wait(&queue->settled, &queue->lock.mutex);
	batch_submit(batch);
}

void runner_start_upload(struct runner *runner, struct task *task, enum lane lane)
{
	struct batch *batch = g_new(struct batch, 1);
	*batch = (struct batch){runner, lane, true, g_ptr_array_new_with_free_func(task_free)};
	g_ptr_array_add(batch->tasks, task);
	struct cold_record seen;
	bool is_directory = key_is_directory(task->key);
	bool makes_directory = is_directory && !task->queued.tree &&
			       index_get_cold_record(runner->engine->index, task->key, &seen) == -ENOENT;
	g_autofree char *parent = key_parent(task->key);

	LOCKED(&runner->engine->queue->lock);
	if (makes_directory)
		g_hash_table_insert(runner->followers, g_strdup(task->key), g_ptr_array_new());
	GPtrArray *followers = is_directory ? g_hash_table_lookup(runner->followers, parent) : NULL;
	if (followers) {
		g_ptr_array_add(followers, batch);
		runner->follower_count++;
	} else {
		batch_submit_in_turn(batch);
	}
}

void runner_start_removals(struct runner *runner, GPtrArray *tasks)
{
	struct batch *batch = g_new(struct batch, 1);
	*batch = (struct batch){runner, LANE_SMALL, false, tasks};
	LOCKED(&runner->engine->queue->lock);
	batch_submit_in_turn(batch);
}

int64_t runner_deferred_ns(struct runner *runner, const struct task *task)
{
	LOCKED(&runner->engine->queue->lock);
	const struct retries *retries = g_hash_table_lookup(runner->retries, task->key);
	return retries && retries->seq == task->queued.seq ? retries->deferred_ns : 0;
}

int64_t runner_freed_ns(struct runner *runner)
{
	return runner->freed_ns;
}

int64_t runner_allowed_ns(struct runner *runner)
{
	return runner->allowed_ns;
}
