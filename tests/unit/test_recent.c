#include "../../tiering/index/recent.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define SLOTS 64 /* The fewest there can be. */

static int setup(void **state)
{
	*state = recent_new(0);
	return 0;
}

static int teardown(void **state)
{
	recent_free(*state);
	return 0;
}

static const char *get(struct recent *recent, uint64_t key, bool in_transaction)
{
	static char value[RECENT_VALUE_BYTES + 1];
	value[recent_get(recent, key, in_transaction, value)] = '\0';
	return value;
}

static void a_change_is_private_until_committed(void **state)
{
	recent_offer(*state, 1, recent_mark(*state), "old", 3);
	assert_string_equal(get(*state, 1, false), "old");
	recent_change(*state, 1, "new", 3);
	recent_offer(*state, 1, recent_mark(*state), "old", 3);
	assert_string_equal(get(*state, 1, false), "");
	assert_string_equal(get(*state, 1, true), "new");
	recent_settle(*state, true);
	assert_string_equal(get(*state, 1, false), "new");

	recent_change(*state, 1, "dropped", 7);
	recent_settle(*state, false);
	assert_string_equal(get(*state, 1, true), "");
}

static void a_row_read_before_a_commit_is_not_kept(void **state)
{
	uint64_t mark = recent_mark(*state);
	recent_change(*state, 1, "new", 3);
	recent_change(*state, 1 + SLOTS, "other", 5);
	recent_settle(*state, true);
	recent_offer(*state, 1, mark, "old", 3);
	assert_string_equal(get(*state, 1, false), "");
	assert_string_equal(get(*state, 1 + SLOTS, false), "other");
}

static void a_row_that_outgrows_its_slot_leaves_it(void **state)
{
	char large[RECENT_VALUE_BYTES + 1];
	memset(large, 'x', sizeof(large));
	recent_offer(*state, 1, recent_mark(*state), "old", 3);
	recent_change(*state, 1, large, sizeof(large));
	recent_settle(*state, true);
	assert_string_equal(get(*state, 1, false), "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_change_is_private_until_committed, setup, teardown),
		cmocka_unit_test_setup_teardown(a_row_read_before_a_commit_is_not_kept, setup, teardown),
		cmocka_unit_test_setup_teardown(a_row_that_outgrows_its_slot_leaves_it, setup, teardown),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
