#include "throttle.h"

#include "file_table.h"

#define READERS_RECENT_NS NS_PER_S
#define REST_NS_MAX (100 * NS_PER_MS)
#define CORES_PER_FETCHING_CORE 12
/* Fetches look again this often, so this much must be allowed ahead. */
#define CREDIT_NS (100 * NS_PER_MS)

struct throttle {
	atomic_int_fast64_t last_open_ns, fetches_paid_ns;
};

struct throttle *throttle_new(void)
{
	return g_new0(struct throttle, 1);
}

void throttle_note_open(struct engine *engine, int64_t now_ns)
{
	engine->throttle->last_open_ns = now_ns;
}

static bool throttle_is_recent(int64_t at_ns)
{
	return clock_steady_ns() - at_ns < READERS_RECENT_NS;
}

bool throttle_should_yield(struct engine *engine)
{
	return throttle_is_recent(engine->throttle->last_open_ns) || file_table_any_open(engine);
}

bool throttle_exempts(const struct file *file, int64_t missed_ns)
{
	return throttle_is_recent(missed_ns) ||
	       !(throttle_is_recent(file->engine->throttle->last_open_ns) || file_table_others_open(file));
}

void throttle_rest(struct engine *engine, int64_t work_ns)
{
	if (throttle_should_yield(engine))
		g_usleep((gulong)MIN(work_ns, REST_NS_MAX) / 1000);
}

void throttle_charge(struct engine *engine, int64_t cpu_ns)
{
	if (!throttle_should_yield(engine))
		return;
	int64_t now_ns = clock_steady_ns(), paid_ns = engine->throttle->fetches_paid_ns;
	int64_t cost_ns = cpu_ns * CORES_PER_FETCHING_CORE / engine->cores;
	while (!atomic_compare_exchange_weak(&engine->throttle->fetches_paid_ns, &paid_ns,
					     MAX(paid_ns, now_ns) + cost_ns))
		;
}

bool throttle_may_fetch(struct engine *engine)
{
	return engine->throttle->fetches_paid_ns - clock_steady_ns() < CREDIT_NS ||
	       !throttle_should_yield(engine);
}
