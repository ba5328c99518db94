/* The life of a queued key, as engine/state/queued.h tabulates it, and the order of removals. */
#include "../../tiering/engine/state/queued.h"

#include "../../tiering/engine/state/related.h"
#include "aborts.h"

#include <errno.h>

#define DELAY_NS 100

static struct queued changed(uint64_t seq)
{
	struct queued queued = {0};
	queued_touch(&queued, seq, 1000, DELAY_NS);
	return queued;
}

static void each_change_restarts_the_delay_up_to_a_limit(void **state)
{
	struct queued queued = changed(5);
	queued_touch(&queued, 6, 1050, DELAY_NS);
	assert_int_equal(queued.due_ns, 1050 + DELAY_NS);
	assert_int_equal(queued.first_seq, 5);
	queued_touch(&queued, 7, 1001 + DELAYS_MAX * DELAY_NS, DELAY_NS);
	assert_int_equal(queued.due_ns - queued.changed_ns, DELAY_NS / DELAYS_MAX);
}

static void a_key_leaves_only_if_nothing_happened_meanwhile(void **state)
{
	for (int touched = 0; touched < 2; touched++) {
		for (int unfinished = 0; unfinished < 2; unfinished++) {
			struct queued queued = changed(5);
			queued_note_tried(&queued, 0);
			if (touched)
				queued_touch(&queued, 7, 1000, DELAY_NS);
			bool leaves = queued_finish(&queued, 5, 6, unfinished, 2000);
			assert_int_equal(leaves, !touched && !unfinished);
			assert_true(leaves || (queued.first_seq == 6 && !queued.tried));
		}
	}
}

static void an_older_change_that_a_rename_brings_outlasts_the_task(void **state)
{
	struct queued queued = changed(5);
	queued_touch(&queued, 7, 1000, DELAY_NS);
	queued_carry(&queued, 2, 900);
	assert_false(queued_finish(&queued, 5, 6, false, 2000));
	assert_int_equal(queued.first_seq, 2);
	assert_int_equal(queued.since_ns, 900);
}

static void a_tree_hands_on_its_age_and_stays_one_if_it_moves_again(void **state)
{
	struct queued tree = changed(5), below = changed(8);
	queued_mark_tree(&tree);
	queued_force(&tree);
	queued_inherit(&below, &tree, true);
	assert_true(below.first_seq == 5 && below.tree && below.forced);

	queued_touch(&tree, 9, 1000, DELAY_NS);
	queued_note_expanded(&tree, 5);
	assert_true(tree.tree);
	queued_note_expanded(&tree, 9);
	assert_false(tree.tree);
}

static void a_try_is_remembered_through_failures_and_changes(void **state)
{
	struct queued queued = changed(5);
	assert_true(queued_note_tried(&queued, 0));
	assert_false(queued_note_tried(&queued, 0));
	queued_note_failed(&queued, 5, -EHOSTUNREACH, "down", 1100);
	queued_note_failed(&queued, 5, -EHOSTUNREACH, "down", 1200);
	assert_int_equal(queued.attempts, 1);
	queued_note_failed(&queued, 5, -EACCES, "refused", 1300);
	assert_int_equal(queued.attempts, 2);
	queued_touch(&queued, 6, 1400, DELAY_NS);
	queued_note_mapped(&queued, 5, 1500);
	assert_true(queued.tried && !queued.mapped);
}

static void a_removal_waits_for_exactly_the_saves_before_it(void **state)
{
	struct queued removal = changed(5);
	for (uint64_t save_seq = 0; save_seq < 10; save_seq++) {
		struct barrier closed = BARRIER_OPEN, still_open = BARRIER_OPEN;
		barrier_note_upload(&closed, save_seq);
		barrier_note_upload(&closed, 9);
		barrier_note_saved(&still_open, save_seq);
		assert_int_equal(barrier_holds(&closed, &removal), save_seq < 5);
		assert_int_equal(barrier_holds(&still_open, &removal), save_seq < 5);
		assert_false(barrier_needs_snapshot(&closed, &removal));
		assert_int_equal(barrier_needs_snapshot(&still_open, &removal), save_seq < 5);
	}
}

static void a_removal_that_an_upload_waits_for_waits_for_nothing(void **state)
{
	struct queued removal = changed(5);
	queued_force(&removal);
	assert_false(barrier_holds(&(struct barrier){0, 0}, &removal));
}

static void only_a_definite_or_repeated_failure_is_stuck(void **state)
{
	const struct {
		int code, attempts;
		enum failure failure;
	} cases[] = {{-EACCES, 1, FAILURE_REFUSED},      {-EROFS, 1, FAILURE_REFUSED},
		     {-EFBIG, 1, FAILURE_TOO_LARGE},     {-ENOSPC, 1, FAILURE_NO_ROOM},
		     {-EDQUOT, 1, FAILURE_NO_ROOM},      {-EIO, ATTEMPTS_STUCK, FAILURE_OTHER},
		     {-EHOSTUNREACH, 99, FAILURE_OUTAGE}};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct queued queued = changed(5);
		for (int attempt = 1; attempt <= 5; attempt++) {
			queued_note_failed(&queued, 5, cases[i].code, "failed", 1100);
			assert_int_equal(queued_failure(&queued), cases[i].failure);
			assert_int_equal(queued_is_stuck(&queued), attempt >= cases[i].attempts);
			assert_false(queued_fails_flush(&queued, 1101));
		}
	}
}

static void a_refusal_says_nothing_of_a_later_change(void **state)
{
	struct queued queued = changed(5);
	queued_note_failed(&queued, 5, -EACCES, "refused", 1100);
	assert_true(queued_fails_flush(&queued, 1100));
	queued_touch(&queued, 6, 1200, DELAY_NS);
	assert_int_equal(queued_failure(&queued), FAILURE_OTHER);
	queued_note_failed(&queued, 5, -EACCES, "refused", 1300);
	assert_int_equal(queued_failure(&queued), FAILURE_OTHER);
}

static void another_cause_starts_the_count_again(void **state)
{
	struct queued queued = changed(5);
	for (int attempt = 0; attempt < ATTEMPTS_STUCK; attempt++)
		queued_note_failed(&queued, 5, -EACCES, "refused", 1100);
	queued_note_failed(&queued, 5, -ESTALE, "changed", 1200);
	assert_false(queued_is_stuck(&queued));
}

static void a_removal_is_related_to_what_may_replace_it(void **state)
{
	const struct {
		const char *kept, *removed, *upload;
		bool related;
	} cases[] = {
		{"run/", "last.ckpt", "run/best.ckpt", true},
		{"run/step900/", "model", "run/step1000/model", true},
		{"run/", "step100/a", "run/step200/b/c", true},
		{"run/", "step100/a", "run/step200/", true},
		{"old/", "ckpt1", "new/ckpt2", true},
		{"runs/", "ckpt1", "ds/labels.cache", false},
		{"", "ckpt1", "ds/labels.cache", false},
		{"", "old-data/1.jpg", "runs/ckpt2", false},
		{"2024/runs/", "ckpt1", "2024/ds/labels.cache", false},
		{"run/job1/", "a", "run/job2/b", false},
		{"a/", "f", "b/f", false},
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *key = g_strconcat(cases[i].kept, cases[i].removed, NULL);
		g_autoptr(GPtrArray) removal = related_groups(key, strlen(cases[i].kept));
		g_autoptr(GPtrArray) upload = related_groups(cases[i].upload, 0);
		bool related = false;
		for (unsigned k = 0; k < removal->len; k++)
			related |= g_ptr_array_find_with_equal_func(upload, removal->pdata[k], g_str_equal,
								    NULL);
		if (related != cases[i].related)
			fail_msg("%s and %s", key, cases[i].upload);
	}
}

static void transitions_that_the_table_lacks_abort(void **state)
{
	struct queued absent = {0}, queued = changed(5);
	assert_aborts(queued_touch(&queued, 5, 1000, DELAY_NS));
	assert_aborts(queued_finish(&queued, 6, 7, false, 1000));
	assert_aborts(queued_force(&absent));
	assert_aborts(queued_note_tried(&absent, 0));
	assert_aborts(queued_note_failed(&queued, 5, -EIO, "", 1000));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_change_restarts_the_delay_up_to_a_limit),
		cmocka_unit_test(a_key_leaves_only_if_nothing_happened_meanwhile),
		cmocka_unit_test(an_older_change_that_a_rename_brings_outlasts_the_task),
		cmocka_unit_test(a_tree_hands_on_its_age_and_stays_one_if_it_moves_again),
		cmocka_unit_test(a_try_is_remembered_through_failures_and_changes),
		cmocka_unit_test(a_removal_waits_for_exactly_the_saves_before_it),
		cmocka_unit_test(a_removal_that_an_upload_waits_for_waits_for_nothing),
		cmocka_unit_test(only_a_definite_or_repeated_failure_is_stuck),
		cmocka_unit_test(a_refusal_says_nothing_of_a_later_change),
		cmocka_unit_test(another_cause_starts_the_count_again),
		cmocka_unit_test(a_removal_is_related_to_what_may_replace_it),
		cmocka_unit_test(transitions_that_the_table_lacks_abort),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
