#include "queue_status.h"

#include "engine/core/health.h"
#include "live_policy.h"
#include "queue_state.h"

#include <poll.h>

#define POLL_NS (200 * NS_PER_MS)
/* How long writers wait on uploads that fail although the cold tier answers. */
#define FAILING_PATIENCE_NS (10 * NS_PER_S)

struct queue *queue_new(struct engine *engine)
{
	struct queue *queue = g_new0(struct queue, 1);
	queue->flushed_position = index_position(engine->index);
	queue->lock = LOCK_OF_RANK(RANK_MODULE);
	pthread_cond_init(&queue->wake, NULL);
	pthread_cond_init(&queue->settled, NULL);
	queue->failing = json_array();
	queue->held = json_array();
	return queue;
}

void queue_free(struct queue *queue)
{
	json_decref(queue->failing);
	json_decref(queue->held);
	g_free(queue);
}

void queue_wake(struct engine *engine, int64_t when_ns)
{
	LOCKED(&engine->queue->lock);
	queue_wake_by(engine->queue, when_ns);
}

void queue_note_closed(struct engine *engine)
{
	POLICY(policy, engine);
	queue_wake(engine, clock_wall_ns() + policy->shortest_delay_ns);
}

void queue_note_flushed(struct engine *engine)
{
	engine->queue->flushed_position = index_position(engine->index);
}

uint64_t queue_flushed_position(struct engine *engine)
{
	return engine->queue->flushed_position;
}

int queue_await_upload(struct engine *engine, struct error *err)
{
	struct queue *queue = engine->queue;
	rank_check(RANK_CLAIM);
	uint64_t seq = index_last_id(engine->index);
	LOCKED(&queue->lock);
	uint64_t uploads = queue->uploads, rounds = queue->rounds;
	int64_t stuck_ns = clock_steady_ns();
	queue->hurry_seq = seq;
	while (queue->uploads == uploads) {
		if (engine->stopping)
			return -ECANCELED;
		if (queue->rounds >= rounds + 2 && !queue->uploads_waiting)
			return -ENOENT;
		bool unreachable = engine->store->remote && health_is_failing(engine, TIER_COLD, NULL);
		int64_t patience_ns = engine->config->cold.outage_ns;
		if (!queue->failing_count || (!unreachable && queue->tasks > queue->failing_count))
			stuck_ns = clock_steady_ns();
		else if (clock_steady_ns() - stuck_ns >
			 (unreachable ? patience_ns : MIN(patience_ns, FAILING_PATIENCE_NS)))
			return error_set(err, -EIO, "%s", queue->last_failure.text);
		if (queue->rounds < rounds + 2)
			queue_wake_by(queue, 0);
		clock_wait(&queue->settled, &queue->lock.mutex, POLL_NS);
	}
	return 0;
}

void queue_describe(struct engine *engine, json_t *status, bool names)
{
	struct queue *queue = engine->queue;
	bool queued = index_totals(engine->index).queued;
	LOCKED(&queue->lock);
	int64_t age_ns = queued && queue->oldest_ns ? MAX(clock_wall_ns() - queue->oldest_ns, 0) : 0;
	json_object_set_new(status, "unflushed_age_s", json_real((double)age_ns / NS_PER_S));
	json_object_set_new(status, "failing_count",
			    json_integer(queued ? (json_int_t)queue->failing_count : 0));
	json_object_set_new(status, "held_count", json_integer(queued ? (json_int_t)queue->held_count : 0));
	if (!names)
		return;
	json_object_set_new(status, "held", queued ? json_deep_copy(queue->held) : json_array());
	json_object_set_new(status, "failing", queued ? json_deep_copy(queue->failing) : json_array());
}
