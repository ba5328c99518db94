#include "throttle.h"

#include "base/clock.h"
#include "base/scope.h"

#include <glib.h>

/* One stalled request must not hold up all the others. */
#define LIMIT_MIN 2
/* A quiet mount has too few successes to earn its way back. */
#define LIMIT_SPAN_NS (60 * NS_PER_S)
#define POLL_NS (100 * NS_PER_MS)

void throttle_init(struct throttle *throttle, unsigned usual)
{
	*throttle = (struct throttle){.usual = usual};
	pthread_mutex_init(&throttle->lock, NULL);
	pthread_cond_init(&throttle->left, NULL);
}

/* Called with the lock. */
static unsigned throttle_limit(struct throttle *throttle)
{
	if (throttle->limit > MAX(throttle->usual, LIMIT_MIN) ||
	    clock_steady_ns() - throttle->throttled_ns > LIMIT_SPAN_NS)
		throttle->limit = 0;
	return (unsigned)throttle->limit;
}

void throttle_enter(struct throttle *throttle, const atomic_bool *stopping)
{
	LOCKED(&throttle->lock);
	for (unsigned limit; (limit = throttle_limit(throttle)) && throttle->active >= limit && !*stopping;)
		clock_wait(&throttle->left, &throttle->lock, POLL_NS);
	throttle->active++;
}

void throttle_leave(struct throttle *throttle)
{
	LOCKED(&throttle->lock);
	throttle->active--;
	pthread_cond_signal(&throttle->left);
}

void throttle_note_success(struct throttle *throttle)
{
	LOCKED(&throttle->lock);
	if (throttle_limit(throttle))
		throttle->limit += 1 / throttle->limit;
}

void throttle_note_refusal(struct throttle *throttle, int64_t sent_ns, bool again)
{
	LOCKED(&throttle->lock);
	unsigned limit = throttle_limit(throttle) ?: throttle->usual;
	throttle->throttled_count++;
	throttle->throttled_ns = clock_steady_ns();
	/* One burst lowers it once, and so does one key that is always refused. */
	if (again || sent_ns < throttle->lowered_ns)
		return;
	throttle->limit = MAX(limit / 2.0, LIMIT_MIN);
	throttle->lowered_ns = throttle->throttled_ns;
}

void throttle_describe(struct throttle *throttle, json_t *object)
{
	LOCKED(&throttle->lock);
	json_object_set_new(object, "throttled", json_integer((json_int_t)throttle->throttled_count));
	unsigned limit = throttle_limit(throttle);
	json_object_set_new(object, "request_limit", limit ? json_integer(limit) : json_null());
}
