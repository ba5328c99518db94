/* The check of the lock order, which only test builds have. */
#include "base/pool.h"
#include "base/scope.h"

#include "aborts.h"

static void nest(enum rank outer, enum rank inner)
{
	struct lock first = LOCK_OF_RANK(outer), second = LOCK_OF_RANK(inner);
	LOCKED(&first);
	LOCKED(&second);
}

static void drain_own_pool(void *pool)
{
	pool_drain(pool);
}

static void wait_for_own_pool(void)
{
	struct pool *pool = pool_new_ranked("test", 1, RANK_FETCH_POOL);
	pool_submit(pool, URGENCY_DEMAND, drain_own_pool, pool);
	pool_free(pool);
}

static void waiting_out_of_order_aborts(void **state)
{
#ifndef TIERFS_CRASH_POINTS
	skip(); /* Build with -Dcrash_points=true. */
#endif
	nest(RANK_FILE, RANK_TRANSACTION);
	assert_aborts(nest(RANK_TRANSACTION, RANK_FILE));
	assert_aborts(nest(RANK_FILE, RANK_FILE));
	assert_aborts(wait_for_own_pool());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(waiting_out_of_order_aborts),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
