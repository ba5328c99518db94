#include "pack_advice.h"

#include "base/clock.h"

#define ROUND_OPENS 512
#define ROUNDS_MIN 3
#define SMALL_BYTES (256 << 10)
/* At these rates, opens or requests are a large part of a job's time. */
#define OPENS_PER_S_MIN 1000
#define COLD_OPENS_PER_S_MIN 20
#define ADVISED_NS (600 * NS_PER_S)

void pack_advice_note_open(struct pack_advice *advice, bool cold, uint64_t size_bytes, int64_t now_ns)
{
	advice->bytes += size_bytes;
	advice->cold_opens += cold;
	unsigned place = advice->opens++ % ROUND_OPENS;
	if (!place)
		advice->began_ns = now_ns;
	if (place < ROUND_OPENS - 1)
		return;
	bool small = atomic_exchange(&advice->bytes, 0) / ROUND_OPENS <= SMALL_BYTES;
	bool often_cold = atomic_exchange(&advice->cold_opens, 0) > ROUND_OPENS / 4;
	bool fast = now_ns - advice->began_ns <=
		    ROUND_OPENS * NS_PER_S / (often_cold ? COLD_OPENS_PER_S_MIN : OPENS_PER_S_MIN);
	advice->rounds = small && fast ? advice->rounds + 1 : 0;
	advice->often_cold = often_cold;
	advice->judged_ns = now_ns;
}

void pack_advice_reset(struct pack_advice *advice)
{
	advice->rounds = 0;
}

json_t *pack_advice_describe(const struct pack_advice *advice, const char *dataset, int64_t now_ns)
{
	if (advice->rounds < ROUNDS_MIN || now_ns - advice->judged_ns > ADVISED_NS)
		return NULL;
	return json_pack("{ss,ss*,sI}", "cause", advice->often_cold ? "requests" : "opens", "dataset",
			 dataset, "age_s", (json_int_t)((now_ns - advice->judged_ns) / NS_PER_S));
}
