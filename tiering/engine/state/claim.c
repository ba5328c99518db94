#include "claim.h"

#include "base/clock.h"
#include "queue_status.h"

#include <assert.h>

#define STOP_POLL_NS (100 * NS_PER_MS)
#define TREE_PATIENCE_NS (200 * NS_PER_MS)
/* A round of write-back may have passed over the key, so another follows within this long. */
#define NEXT_ROUND_NS (200 * NS_PER_MS)

struct claims {
	struct lock lock;
	pthread_cond_t released;
	GHashTable *keys;
	GPtrArray *trees;
};

struct claims *claims_new(void)
{
	struct claims *claims = g_new0(struct claims, 1);
	claims->lock = LOCK_OF_RANK(RANK_LEAF);
	pthread_cond_init(&claims->released, NULL);
	claims->keys = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	claims->trees = g_ptr_array_new_with_free_func(g_free);
	return claims;
}

void claims_free(struct claims *claims)
{
	g_hash_table_unref(claims->keys);
	g_ptr_array_unref(claims->trees);
	g_free(claims);
}

static bool claims_cover(const struct claims *claims, const char *key)
{
	for (unsigned i = 0; i < claims->trees->len; i++)
		if (g_str_has_prefix(key, claims->trees->pdata[i]))
			return true;
	return false;
}

static bool claims_add(struct claims *claims, const char *key)
{
	return !claims_cover(claims, key) && !g_hash_table_contains(claims->keys, key) &&
	       g_hash_table_add(claims->keys, g_strdup(key));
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
	return g_hash_table_contains(engine->claims->keys, key) || claims_cover(engine->claims, key);
}

void claim_tree(struct engine *engine, const char *key)
{
	LOCKED(&engine->claims->lock);
	g_ptr_array_add(engine->claims->trees, g_strdup(key));
}

static bool claims_any_in(struct claims *claims, const char *tree_key, const char *own_key)
{
	for (unsigned i = 0; i < claims->trees->len; i++)
		if (g_str_has_prefix(claims->trees->pdata[i], tree_key) &&
		    !g_str_equal(claims->trees->pdata[i], tree_key))
			return true;
	GHashTableIter each;
	g_hash_table_iter_init(&each, claims->keys);
	for (void *key; g_hash_table_iter_next(&each, &key, NULL);)
		if (g_str_has_prefix(key, tree_key) && !g_str_equal(key, own_key))
			return true;
	return false;
}

/* It gives up, so it keeps no order. */
bool claim_await_tree(struct engine *engine, const char *key, const char *own_key)
{
	struct claims *claims = engine->claims;
	int64_t until_ns = clock_steady_ns() + TREE_PATIENCE_NS;
	LOCKED(&claims->lock);
	while (claims_any_in(claims, key, own_key)) {
		int64_t left_ns = until_ns - clock_steady_ns();
		if (left_ns <= 0)
			return false;
		clock_wait(&claims->released, &claims->lock.mutex, left_ns);
	}
	return true;
}

void claim_release_tree(struct engine *engine, const char *key)
{
	{
		LOCKED(&engine->claims->lock);
		unsigned at;
		bool held = g_ptr_array_find_with_equal_func(engine->claims->trees, key, g_str_equal, &at);
		assert(held);
		g_ptr_array_remove_index_fast(engine->claims->trees, at);
		pthread_cond_broadcast(&engine->claims->released);
	}
	queue_wake(engine, clock_wall_ns() + NEXT_ROUND_NS);
}

bool claim_is_in_tree(struct engine *engine, const char *key)
{
	LOCKED(&engine->claims->lock);
	return claims_cover(engine->claims, key);
}
