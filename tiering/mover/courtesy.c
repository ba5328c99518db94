#include "mover/courtesy.h"

#include "mover/reading/files.h"

#define READERS_RECENT_NS NS_PER_S
#define REST_NS_MAX (100 * NS_PER_MS)
#define CORES_PER_FETCHING_CORE 12
/* Fetches look again this often, so this much must be allowed ahead. */
#define CREDIT_NS (100 * NS_PER_MS)

bool courtesy_is_owed(struct tiers *tiers)
{
	return clock_steady_ns() - tiers->last_open_ns < READERS_RECENT_NS || files_any_open(tiers);
}

void courtesy_rest(struct tiers *tiers, int64_t work_ns)
{
	if (courtesy_is_owed(tiers))
		g_usleep((gulong)MIN(work_ns, REST_NS_MAX) / 1000);
}

void courtesy_charge(struct tiers *tiers, int64_t cpu_ns)
{
	if (!courtesy_is_owed(tiers))
		return;
	int64_t now_ns = clock_steady_ns(), paid_ns = tiers->fetches_paid_ns;
	int64_t cost_ns = cpu_ns * CORES_PER_FETCHING_CORE / tiers->cores;
	while (!atomic_compare_exchange_weak(&tiers->fetches_paid_ns, &paid_ns,
					     MAX(paid_ns, now_ns) + cost_ns))
		;
}

bool courtesy_may_fetch(struct tiers *tiers)
{
	return tiers->fetches_paid_ns - clock_steady_ns() < CREDIT_NS || !courtesy_is_owed(tiers);
}
