/* queue_state: what those who queue keys, those who wait for them and the write-back thread know of each
 * other.
 *
 * Private to  state/queue*.c state/flushes.c writeback/
 */
#pragma once

#include "base/error.h"
#include "base/lock.h"

#include <glib.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdint.h>

struct queue {
	atomic_uint_fast64_t flushed_position, ended_tasks;
	/* Under the transaction: the oldest first_seq handed on since a round began. */
	uint64_t inherited_seq;

	struct lock lock;
	pthread_cond_t wake, settled;
	int64_t wake_ns;    /* On the wall clock, as are the queue's times. */
	uint64_t hurry_seq; /* Changes up to here wait for no delay. */
	GList *flushes;
	unsigned tasks;
	uint64_t uploads, rounds;

	/* As of the last round. */
	bool uploads_waiting;
	int64_t oldest_ns;
	uint64_t failing_count, held_count;
	json_t *failing, *held;
	struct error last_failure;
};

/* Has a round begin no later than `when_ns`. Needs the lock. */
static inline void queue_wake_by(struct queue *queue, int64_t when_ns)
{
	if (when_ns >= queue->wake_ns)
		return;
	queue->wake_ns = when_ns;
	pthread_cond_signal(&queue->wake);
}
