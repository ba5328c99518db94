/* The contract of policy/heat.h and policy/simulate.h, apart from hit ratios. */
#include "policy/baselines.h"
#include "policy/record.h"
#include "policy/simulate.h"

#include <glib.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FILES 100

typedef struct heat_tree heat_tree_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(heat_tree_t, heat_tree_free)

/* One read a second, with the same clock for every tree. */
static void read_all(struct heat_tree *tree, uint64_t directory, struct heat files[FILES], double *now_s)
{
	for (int i = 0; i < FILES; i++)
		heat_read(tree, directory, &files[i], ++*now_s);
}

static void assert_near(double value, double expected)
{
	if (!(fabs(value - expected) <= 0.1 * expected))
		fail_msg("%g is not within a tenth of %g", value, expected);
}

static void an_estimate_is_the_epoch_in_seconds(void **state)
{
	g_autoptr(heat_tree_t) tree = heat_tree_new();
	struct heat files[FILES] = {0};
	struct heat unread = {0};
	double now_s = 1e9;
	heat_tree_set(tree, 1, 0, FILES);
	assert_true(isinf(heat_next_read_s(tree, 1, &unread)));
	assert_true(isinf(heat_next_read_s(tree, 99, &unread)));
	for (int epoch = 0; epoch < 3; epoch++)
		read_all(tree, 1, files, &now_s);
	assert_near(heat_next_read_s(tree, 1, &files[0]), FILES);
	assert_true(isinf(heat_next_read_s(tree, 1, &unread)));

	now_s -= 1e6; /* The wall clock is set back. */
	read_all(tree, 1, files, &now_s);
	assert_near(heat_next_read_s(tree, 1, &files[0]), FILES);
}

static void only_a_clearly_hotter_file_displaces(void **state)
{
	assert_false(heat_displaces(1, 2));
	assert_true(heat_displaces(1, 2.1));
	assert_true(heat_displaces(1e30, INFINITY));
	assert_false(heat_displaces(INFINITY, INFINITY));
}

static void file_records_survive_and_damaged_ones_are_unread(void **state)
{
	const struct heat heat = {0x0102030405, 1.8e9, 30, 20, 10, 5, 2};
	uint8_t record[HEAT_RECORD_BYTES];
	uint8_t again[HEAT_RECORD_BYTES];
	size_t bytes = heat_encode(&heat, record);
	assert_memory_equal(record, "\1\5\4\3\2\1\0\0\0\5\2", 11);
	struct heat decoded = heat_decode(record, bytes);
	assert_int_equal(heat_encode(&decoded, again), bytes);
	assert_memory_equal(record, again, bytes);
	assert_in_range(sizeof(struct heat), 1, 32);

	assert_int_equal(heat_decode(NULL, 0).reads, 0);
	assert_int_equal(heat_decode(record, bytes - 1).reads, 0);
	record[0]++;
	assert_int_equal(heat_decode(record, bytes).reads, 0);
	memset(again + bytes - 8, 0xff, 8);
	assert_int_equal(heat_decode(again, bytes).reads, 0);
}

struct saving {
	struct heat_tree *into;
	int records;
};

static void load_elsewhere(void *arg, uint64_t directory, const uint8_t *record, size_t bytes)
{
	struct saving *saving = arg;
	heat_tree_load(saving->into, directory, record, bytes);
	heat_tree_load(saving->into, directory, record, bytes - 1); /* Damaged, so ignored. */
	saving->records++;
}

static int save(struct heat_tree *tree, struct heat_tree *into)
{
	struct saving saving = {into, 0};
	heat_tree_save(tree, load_elsewhere, &saving);
	return saving.records;
}

static void a_loaded_tree_gives_the_same_estimates(void **state)
{
	g_autoptr(heat_tree_t) tree = heat_tree_new();
	g_autoptr(heat_tree_t) loaded = heat_tree_new();
	struct heat files[3][FILES] = {0};
	double now_s = 1e9;
	for (uint64_t id = 1; id <= 4; id++)
		heat_tree_set(tree, id, id > 1, FILES);
	for (int pass = 0; pass < 7; pass++)
		read_all(tree, 1 + pass / 3, files[pass / 3], &now_s);

	assert_int_equal(save(tree, loaded), 3);
	assert_int_equal(save(tree, loaded), 0);
	for (uint64_t id = 4; id >= 1; id--)
		heat_tree_set(loaded, id, id > 1, FILES);
	for (uint64_t id = 1; id <= 3; id++)
		assert_true(heat_next_read_s(loaded, id, files[id - 1]) ==
			    heat_next_read_s(tree, id, files[id - 1]));

	read_all(tree, 3, files[2], &now_s);
	heat_tree_remove(tree, 3);
	assert_int_equal(save(tree, loaded), 1);
}

static void file_records_may_outlive_the_tree(void **state)
{
	g_autoptr(heat_tree_t) lost = heat_tree_new();
	g_autoptr(heat_tree_t) tree = heat_tree_new();
	struct heat files[FILES] = {0};
	double now_s = 1e9;
	for (int epoch = 0; epoch < 6; epoch++)
		read_all(epoch < 3 ? lost : tree, 1, files, &now_s);
	double first_s = heat_next_read_s(tree, 1, &files[0]);
	double last_s = heat_next_read_s(tree, 1, &files[FILES - 1]);
	assert_true(isfinite(first_s));
	assert_false(heat_displaces(first_s, last_s) || heat_displaces(last_s, first_s));
}

/* In a first pass over directories 2 and 3, the estimate is the count of files under their parent. */
static void counts_follow_moves_and_removals(void **state)
{
	g_autoptr(heat_tree_t) tree = heat_tree_new();
	struct heat files[2][FILES] = {0};
	const struct heat *file = &files[1][0];
	double now_s = 1e9;
	heat_tree_set(tree, 2, 1, FILES);
	heat_tree_set(tree, 3, 1, FILES);
	heat_tree_set(tree, 5, 4, 4000);
	heat_tree_set(tree, 1, 0, 0);
	read_all(tree, 2, files[0], &now_s);
	read_all(tree, 3, files[1], &now_s);
	assert_near(heat_next_read_s(tree, 3, file), 200);
	heat_tree_set(tree, 4, 1, 800);
	assert_near(heat_next_read_s(tree, 3, file), 5000);

	/* 4 and 5 change places, and the move that closes a loop is reported first. */
	heat_tree_set(tree, 4, 5, 800);
	heat_tree_set(tree, 5, 1, 2000);
	assert_near(heat_next_read_s(tree, 3, file), 3000);
	heat_tree_remove(tree, 5);
	assert_near(heat_next_read_s(tree, 3, file), 1000);
	heat_tree_remove(tree, 4);
	heat_tree_remove(tree, 4);
	heat_tree_set(tree, 1, 1, 0);
	assert_near(heat_next_read_s(tree, 3, file), 200);
}

static void *use_deep_chain(void *ret_estimate_s)
{
	enum {
		DEPTH = 2000
	};
	g_autoptr(heat_tree_t) tree = heat_tree_new();
	struct heat files[FILES] = {0};
	double now_s = 1e9;
	for (uint64_t id = DEPTH; id >= 1; id--)
		heat_tree_set(tree, id, id - 1, id == DEPTH ? FILES : 0);
	read_all(tree, DEPTH, files, &now_s);
	read_all(tree, DEPTH, files, &now_s);
	*(double *)ret_estimate_s = heat_next_read_s(tree, DEPTH, files);
	for (uint64_t id = 1; id <= DEPTH; id++)
		heat_tree_remove(tree, id);
	return NULL;
}

static void a_deep_chain_needs_no_stack(void **state)
{
	pthread_attr_t small_stack;
	pthread_t thread;
	double estimate_s = 0;
	pthread_attr_init(&small_stack);
	assert_int_equal(pthread_attr_setstacksize(&small_stack, MAX(PTHREAD_STACK_MIN, 32768)), 0);
	assert_int_equal(pthread_create(&thread, &small_stack, use_deep_chain, &estimate_s), 0);
	pthread_join(thread, NULL);
	pthread_attr_destroy(&small_stack);
	assert_near(estimate_s, FILES);
}

static void baselines_match_a_worked_example(void **state)
{
	const struct simulated_file files[] = {{1, 10}, {1, 10}, {1, 10}, {1, 21}};
	const struct simulated_mount mount = {files, 4, {10, 10}};
	const struct simulated_access reads[] = {{0}, {1}, {2}, {0}, {1}, {3}, {1}, {2}};
	struct simulated_counts lru = baseline_replay(BASELINE_LRU, &mount, reads, 8, 0);
	assert_int_equal(lru.reads[TIER_HOT], 1);
	assert_int_equal(lru.written_bytes[TIER_HOT], 60);
	struct simulated_counts optimal = baseline_replay(BASELINE_OPTIMAL, &mount, reads, 8, 2);
	assert_int_equal(optimal.reads[TIER_HOT], 3);
	assert_int_equal(optimal.reads[TIER_COLD], 3);
	assert_int_equal(optimal.written_bytes[TIER_HOT], 0);
}

static void a_file_that_cannot_collect_its_room_evicts_nothing(void **state)
{
	const struct simulated_file files[] = {{1, 10}, {1, 10}, {1, 20}, {1, 21}};
	struct simulation *simulation = simulation_new(&(struct simulated_mount){files, 4, {20, 0}}, 1);
	assert_true(simulation_promote(simulation, 0, TIER_HOT));
	for (uint32_t read = 0; read < 60; read++)
		simulation_access(simulation,
				  &(struct simulated_access){1 + read % 3, .time_s = 10.0 * read});
	assert_int_equal(simulation_where(simulation, 0), TIER_HOT);
	assert_int_equal(simulation_where(simulation, 1), TIER_HOT);
	assert_int_equal(simulation_take_counts(simulation).written_bytes[TIER_HOT], 20);
	simulation_free(simulation);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_estimate_is_the_epoch_in_seconds),
		cmocka_unit_test(only_a_clearly_hotter_file_displaces),
		cmocka_unit_test(file_records_survive_and_damaged_ones_are_unread),
		cmocka_unit_test(a_loaded_tree_gives_the_same_estimates),
		cmocka_unit_test(file_records_may_outlive_the_tree),
		cmocka_unit_test(counts_follow_moves_and_removals),
		cmocka_unit_test(a_deep_chain_needs_no_stack),
		cmocka_unit_test(baselines_match_a_worked_example),
		cmocka_unit_test(a_file_that_cannot_collect_its_room_evicts_nothing),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
