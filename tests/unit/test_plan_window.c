/* Readers of several kinds go through a plan, and what was staged for them is counted. */
#include "policy/plan_window.h"

#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define FILES 60000
#define FILE_BYTES 110000
#define ROOM_BYTES (128 << 20)

struct trial {
	struct plan_window *plan_window;
	uint64_t added, period; /* The plan repeats itself after `period` files. */
	uint64_t reads, hits, stagings, holds;
	struct hold {
		struct trial *trial;
		unsigned count;
	} files[FILES + 1];
};

static void release(void *arg)
{
	struct hold *hold = arg;
	assert_true(hold->count-- > 0);
	hold->trial->holds--;
}

static void trial_pump(struct trial *trial)
{
	for (; trial->added < FILES && !plan_window_is_full(trial->plan_window); trial->added++)
		plan_window_add(trial->plan_window, trial->added % trial->period + 1, FILE_BYTES,
				trial->added + 1);
	for (struct plan_window_choice choice; plan_window_choose(trial->plan_window, ROOM_BYTES, &choice);) {
		struct hold *hold = &trial->files[choice.ino];
		*hold = (struct hold){trial, hold->count + 1};
		trial->stagings++;
		assert_true(++trial->holds <= ROOM_BYTES / FILE_BYTES);
		plan_window_staged(trial->plan_window, &choice, hold);
	}
}

static struct trial *trial_new(uint64_t period)
{
	struct trial *trial = g_new0(struct trial, 1);
	trial->plan_window = plan_window_new(release);
	trial->period = period;
	trial_pump(trial);
	return trial;
}

static void trial_read(struct trial *trial, uint64_t position)
{
	uint64_t ino = position % trial->period + 1;
	assert_int_not_equal(plan_window_distance(trial->plan_window, ino), PLAN_WINDOW_ABSENT);
	trial->reads++;
	trial->hits += trial->files[ino].count > 0;
	if (plan_window_read(trial->plan_window, ino))
		trial_pump(trial);
}

/* Both in percent of the reads. */
static void trial_end(struct trial *trial, unsigned hits_min, unsigned stagings_max)
{
	assert_in_range(trial->hits, trial->reads * hits_min / 100, trial->reads);
	assert_in_range(trial->stagings, 0, trial->reads * stagings_max / 100);
	plan_window_free(trial->plan_window);
	assert_int_equal(trial->holds, 0);
	g_free(trial);
}

static void a_reader_in_order_finds_everything_staged_once(void **state)
{
	for (uint64_t period = FILES; period; period /= 30) {
		struct trial *trial = trial_new(period);
		for (uint64_t position = 0; position < FILES; position++) {
			assert_int_equal(plan_window_distance(trial->plan_window, position % period + 1), 0);
			trial_read(trial, position);
			assert_int_equal(plan_window_mark(trial->plan_window), position + 1);
		}
		assert_true(plan_window_is_empty(trial->plan_window) &&
			    plan_window_reached_end(trial->plan_window));
		trial_end(trial, 100, 100);
	}
}

static void workers_whose_batches_span_more_than_the_room_are_all_served(void **state)
{
	const uint64_t workers = 8, batch = 250;
	struct trial *trial = trial_new(FILES);
	for (uint64_t round = 0; round < FILES; round += workers * batch)
		for (uint64_t sample = 0; sample < batch; sample++)
			for (uint64_t worker = 0; worker < workers; worker++)
				trial_read(trial, round + worker * batch + sample);
	trial_end(trial, 99, 100);
}

static void files_left_out_do_not_clog_it(void **state)
{
	struct trial *trial = trial_new(FILES);
	for (uint64_t position = 0; position < FILES; position++)
		if (position % 10 != 3)
			trial_read(trial, position);
	trial_end(trial, 99, 112);
}

static void a_reader_may_begin_part_of_the_way_in(void **state)
{
	struct trial *trial = trial_new(FILES);
	assert_int_equal(plan_window_distance(trial->plan_window, 10001), PLAN_WINDOW_FAR);
	assert_int_equal(plan_window_distance(trial->plan_window, PLAN_WINDOW_STEPS + 1), PLAN_WINDOW_ABSENT);
	for (uint64_t position = 10000; position < FILES; position++)
		trial_read(trial, position);
	trial_end(trial, 99, 102);
}

static void what_was_given_back_is_staged_again(void **state)
{
	struct trial *trial = trial_new(FILES);
	uint64_t holds = trial->holds;
	plan_window_unstage(trial->plan_window);
	assert_int_equal(trial->holds, 0);
	trial_pump(trial);
	assert_int_equal(trial->holds, holds);
	for (uint64_t position = 0; position < FILES; position++)
		trial_read(trial, position);
	trial_end(trial, 100, 102);
}

static void less_room_gives_back_what_is_needed_last(void **state)
{
	struct trial *trial = trial_new(FILES);
	struct plan_window_choice choice;
	assert_false(plan_window_choose(trial->plan_window, ROOM_BYTES / 8, &choice));
	assert_int_equal(trial->holds, ROOM_BYTES / 8 / 4 * 3 / FILE_BYTES);
	assert_int_equal(trial->files[trial->holds].count, 1);
	for (uint64_t position = 0; position < FILES; position++)
		trial_read(trial, position);
	trial_end(trial, 100, 102);
}

static void a_huge_file_gets_only_its_start_staged(void **state)
{
	struct plan_window *plan_window = plan_window_new(release);
	for (uint64_t ino = 1; ino <= 10; ino++)
		plan_window_add(plan_window, ino, UINT64_C(1) << 40, ino);
	unsigned staged = 0;
	for (struct plan_window_choice choice; plan_window_choose(plan_window, ROOM_BYTES, &choice);
	     staged++) {
		assert_int_equal(choice.bytes, ROOM_BYTES / 4);
		plan_window_staged(plan_window, &choice, NULL);
	}
	assert_int_equal(staged, 3);
	plan_window_free(plan_window);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_reader_in_order_finds_everything_staged_once),
		cmocka_unit_test(workers_whose_batches_span_more_than_the_room_are_all_served),
		cmocka_unit_test(files_left_out_do_not_clog_it),
		cmocka_unit_test(a_reader_may_begin_part_of_the_way_in),
		cmocka_unit_test(what_was_given_back_is_staged_again),
		cmocka_unit_test(less_room_gives_back_what_is_needed_last),
		cmocka_unit_test(a_huge_file_gets_only_its_start_staged),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
