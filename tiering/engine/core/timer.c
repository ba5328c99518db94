#include "timer.h"

#include "base/clock.h"

struct timer {
	struct lock lock;
	pthread_cond_t wake;
	atomic_bool hastened;
	bool busy; /* It will wake soon anyway. */
};

struct timer *timer_new(void)
{
	struct timer *timer = g_new0(struct timer, 1);
	timer->lock = LOCK_OF_RANK(RANK_LEAF);
	pthread_cond_init(&timer->wake, NULL);
	return timer;
}

void timer_hasten(struct engine *engine)
{
	struct timer *timer = engine->timer;
	LOCKED(&timer->lock);
	timer->hastened = true;
	if (!timer->busy)
		pthread_cond_signal(&timer->wake);
}

bool timer_take_hastened(struct engine *engine)
{
	return atomic_exchange(&engine->timer->hastened, false);
}

void timer_sleep(struct engine *engine, bool busy, int64_t short_ns, int64_t long_ns)
{
	struct timer *timer = engine->timer;
	LOCKED(&timer->lock);
	timer->busy = busy || timer->hastened;
	if (!engine->stopping)
		clock_wait(&timer->wake, &timer->lock.mutex, timer->busy ? short_ns : long_ns);
}

void timer_wake(struct engine *engine)
{
	LOCKED(&engine->timer->lock);
	pthread_cond_signal(&engine->timer->wake);
}
