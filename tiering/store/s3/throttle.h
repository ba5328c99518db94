/* throttle: how many requests may be under way, given how the server has answered.
 *
 * There is no limit until the server throttles. Then it halves, and grows by one for each round of successes.
 *
 * Locking  Any thread may call.
 */
#pragma once

#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct throttle {
	pthread_mutex_t lock;
	pthread_cond_t left;
	unsigned usual, active;
	double limit; /* 0 for none. */
	int64_t lowered_ns, throttled_ns;
	uint64_t throttled_count;
};

/* `usual` is how many requests are under way at a busy time. */
void throttle_init(struct throttle *throttle, unsigned usual);
/* Waits for a turn, or until `stopping` is set. */
void throttle_enter(struct throttle *throttle, const atomic_bool *stopping);
void throttle_leave(struct throttle *throttle);
void throttle_note_success(struct throttle *throttle);
/* A request that was sent at `sent_ns` has been throttled. `again`: so was an earlier try of it. */
void throttle_note_refusal(struct throttle *throttle, int64_t sent_ns, bool again);
/* Adds its figures to `object`. */
void throttle_describe(struct throttle *throttle, json_t *object);
