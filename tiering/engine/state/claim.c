#include "claim.h"

#include "base/clock.h"
#include "queue_status.h"

#include <assert.h>

#define STOP_POLL_NS (100 * NS_PER_MS)
/* A round of write-back may have passed over the key, so another follows within this long. */
#define NEXT_ROUND_NS (200 * NS_PER_MS)

struct claims {
	struct lock lock;
	pthread_cond_t released;
	GHashTable *keys;
};

struct claims *claims_new(void)
{
	struct claims *claims = g_new0(struct claims, 1);
	claims->lock = LOCK_OF_RANK(RANK_LEAF);
	pthread_cond_init(&claims->released, NULL);
	claims->keys = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	return claims;
}

void claims_free(struct claims *claims)
{
	g_hash_table_unref(claims->keys);
	g_free(claims);
}

static bool claims_add(struct claims *claims, const char *key)
{
	return !g_hash_table_contains(claims->keys, key) && g_hash_table_add(claims->keys, g_strdup(key));
}

bool claim_try(struct engine *engine, const char *key)
{
	LOCKED(&engine->claims->lock);
	return claims_add(engine->claims, key);
}

int claim_wait(struct engine *engine, const char *key, enum rank rank)
{
	struct claims *claims = engine->claims;
	rank_check(rank);
	LOCKED(&claims->lock);
	while (!claims_add(claims, key)) {
		if (engine->stopping)
			return -ECANCELED;
		clock_wait(&claims->released, &claims->lock.mutex, STOP_POLL_NS);
	}
	rank_enter(rank);
	return 0;
}

void claim_end(struct engine *engine, const char *key, enum rank rank)
{
	rank_leave(rank);
	claim_release(engine, key);
}

void claim_release(struct engine *engine, const char *key)
{
	{
		LOCKED(&engine->claims->lock);
		bool held = g_hash_table_remove(engine->claims->keys, key);
		assert(held);
		pthread_cond_broadcast(&engine->claims->released);
	}
	queue_wake(engine, clock_wall_ns() + NEXT_ROUND_NS);
}

bool claim_is_held(struct engine *engine, const char *key)
{
	LOCKED(&engine->claims->lock);
	return g_hash_table_contains(engine->claims->keys, key);
}
