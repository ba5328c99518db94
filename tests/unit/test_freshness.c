/* The bounds of engine/state/freshness.h and the credit of check_budget.h, over hours of simulated jobs. */
#include "../../tiering/engine/state/freshness.h"

#include "../../tiering/engine/state/check_budget.h"
#include "aborts.h"

#define MINUTE_NS (60 * NS_PER_S)
#define START_NS (1000 * NS_PER_S)

enum {
	ROOT = 1,
	SET,
	RUN,
	FIRST_CLASS
};

struct node {
	struct freshness *table;
	int64_t now_ns;
	unsigned classes, entries, requests, waits;
	int64_t run_age_ns; /* The most that RUN's listing has had. */
};

static void node_list(struct node *node, uint64_t ino)
{
	node->requests++;
	freshness_note_listed(node->table, ino, ino >= FIRST_CLASS ? node->entries : 1, node->now_ns);
}

static struct node node_new(unsigned classes)
{
	struct node node = {freshness_new(), START_NS, classes, 999};
	for (uint64_t ino = ROOT; ino < FIRST_CLASS + classes; ino++) {
		uint64_t parent = ino == ROOT ? 0 : ino < FIRST_CLASS ? ROOT : SET;
		freshness_put_facts(node.table,
				    &(struct directory_facts){ino, parent, 1, FRESHNESS_INTERVAL_NS});
		node_list(&node, ino);
	}
	node.requests = 0;
	return node;
}

static struct standing node_use(struct node *node, uint64_t ino)
{
	struct standing standing = freshness_use(node->table, ino, USE_NAMES, node->now_ns);
	assert_int_equal(standing.unknown, 0);
	if (!standing.current) {
		node->waits++;
		node_list(node, ino);
	}
	return standing;
}

/* Fifty samples a second, and a look at RUN; and the background's one request. */
static void node_train(struct node *node, unsigned seconds)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	for (; seconds; seconds--, node->now_ns += NS_PER_S) {
		for (int n = 0; n < 50; n++)
			node_use(node, FIRST_CLASS + g_rand_int_range(random, 0, (int)node->classes));
		struct standing run = node_use(node, RUN);
		node->run_age_ns = MAX(node->run_age_ns, run.age_ns);
		g_autoptr(GArray) due = freshness_plan(node->table, NS_PER_S, node->now_ns);
		if (due->len)
			node_list(node, g_array_index(due, uint64_t, due->len - 1));
	}
}

static void a_steady_job_never_waits_and_a_small_tree_beside_it_keeps_the_minute(void **state)
{
	const unsigned sizes[] = {1, 10, 40, 100, 1000};
	for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
		struct node node = node_new(sizes[i]);
		node_train(&node, 3000);
		assert_int_equal(node.waits, 0);
		assert_in_range(node.requests, 50, sizes[i] == 1 ? 150 : 3000);
		assert_true(node.run_age_ns < MINUTE_NS);
		struct freshness_summary summary = freshness_summarise(node.table, node.now_ns);
		assert_true(summary.age_ns < summary.bound_ns);
		assert_true(summary.bound_ns <= MAX(MINUTE_NS, (sizes[i] + 5) * NS_PER_S * 4 / 3));
		freshness_free(node.table);
	}
}

static void a_large_tree_that_was_idle_for_a_minute_is_back_to_the_minute(void **state)
{
	struct node node = node_new(1000);
	node_train(&node, 300);
	node.now_ns += MINUTE_NS + NS_PER_S;
	for (unsigned n = 0; n < node.classes; n++)
		assert_false(node_use(&node, FIRST_CLASS + n).current);
	assert_false(node_use(&node, RUN).current);
	node.waits = 0;
	node_train(&node, 300);
	assert_int_equal(node.waits, 0);
	freshness_free(node.table);
}

static void no_lease_outlasts_the_bound(void **state)
{
	struct node node = node_new(1);
	node_use(&node, RUN);
	for (int64_t age_ns = 0; age_ns < 2 * MINUTE_NS; age_ns += NS_PER_S)
		assert_true(freshness_lease_ns(node.table, RUN, START_NS + age_ns) <=
			    MAX(MINUTE_NS - age_ns, 0));
	assert_false(freshness_use(node.table, RUN, USE_WALK, START_NS + MINUTE_NS).kernel_current);
	/* The kernel has no names in this one, so `ls -l` of its parent need not list it. */
	assert_true(freshness_use(node.table, SET, USE_WALK, START_NS + MINUTE_NS).kernel_current);
	freshness_free(node.table);
}

static bool ask(struct check_budget *budget, const char *name, int64_t now_ns)
{
	return check_budget_take(budget, CHECK_ABSENT, SET, (struct check_subject){SET, name}, now_ns);
}

static void a_flood_of_probes_shuts_out_only_itself(void **state)
{
	g_autofree struct check_budget *budget = check_budget_new();
	unsigned granted = 0;
	int64_t now_ns = START_NS;
	for (unsigned n = 0; n < 100000; n++, now_ns += 10 * NS_PER_MS) {
		g_autofree char *name = g_strdup_printf("%u.json", n);
		granted += ask(budget, name, now_ns);
		if (n % 100 == 0)
			assert_true(ask(budget, "done", now_ns));
	}
	assert_in_range(granted, 16, 17);
	now_ns += 2 * NS_PER_S;
	assert_false(ask(budget, "0.json", now_ns));
	assert_true(ask(budget, "config.json", now_ns));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_steady_job_never_waits_and_a_small_tree_beside_it_keeps_the_minute),
		cmocka_unit_test(a_large_tree_that_was_idle_for_a_minute_is_back_to_the_minute),
		cmocka_unit_test(no_lease_outlasts_the_bound),
		cmocka_unit_test(a_flood_of_probes_shuts_out_only_itself),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
