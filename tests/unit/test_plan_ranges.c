/* Readers go through a plan of ranges as the daemon sees them: some reads widened, and some not at all. */
#include "policy/plan_window.h"

#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define STEPS 30000
#define RECORD_BYTES 8192
#define AROUND_BYTES (128 << 10)
#define ROOM_BYTES (128 << 20)
#define TERABYTE_RECORDS (1 << 27)

struct trial {
	struct plan_window *plan_window;
	GRand *random;
	GQueue holds;
	uint64_t offsets[STEPS], added;
	uint64_t reads, hits, requests, fetched_bytes, held_bytes;
};

struct hold {
	struct trial *trial;
	struct file_range range;
	GList link;
};

static void release(void *arg)
{
	g_autofree struct hold *hold = arg;
	hold->trial->held_bytes -= hold->range.bytes;
	g_queue_unlink(&hold->trial->holds, &hold->link);
}

static void trial_pump(struct trial *trial)
{
	for (; trial->added < STEPS && !plan_window_is_full(trial->plan_window); trial->added++)
		plan_window_add_range(trial->plan_window,
				      &(struct file_range){1, trial->offsets[trial->added], RECORD_BYTES},
				      trial->added + 1);
	for (struct plan_window_choice choice; plan_window_choose(trial->plan_window, ROOM_BYTES, &choice);) {
		struct hold *hold = g_new(struct hold, 1);
		*hold = (struct hold){trial, {1, choice.offset_bytes, choice.bytes}, {hold}};
		g_queue_push_tail_link(&trial->holds, &hold->link);
		trial->requests++;
		trial->fetched_bytes += choice.bytes;
		assert_true((trial->held_bytes += choice.bytes) <= ROOM_BYTES);
		plan_window_staged(trial->plan_window, &choice, hold);
	}
}

/* Records at random among so many, or with 0 in order. */
static struct trial *trial_new(int records)
{
	struct trial *trial = g_new0(struct trial, 1);
	trial->plan_window = plan_window_new(release);
	trial->random = g_rand_new_with_seed(1);
	for (int n = 0; n < STEPS; n++)
		trial->offsets[n] =
			AROUND_BYTES +
			(uint64_t)(records ? g_rand_int_range(trial->random, 0, records) : n) * RECORD_BYTES;
	trial_pump(trial);
	return trial;
}

static void trial_serve(struct trial *trial, const struct file_range *read)
{
	if (plan_window_range_distance(trial->plan_window, read) != PLAN_WINDOW_ABSENT &&
	    plan_window_read_range(trial->plan_window, read))
		trial_pump(trial);
}

static void trial_read(struct trial *trial, uint64_t offset_bytes, uint64_t bytes)
{
	const struct file_range read = {1, offset_bytes, bytes};
	const GList *link = trial->holds.head;
	for (const struct hold *hold; link && (hold = link->data) &&
				      (hold->range.offset_bytes > offset_bytes ||
				       file_range_end(&hold->range) < file_range_end(&read));)
		link = link->next;
	trial->reads++;
	trial->hits += link != NULL;
	trial_serve(trial, &read);
}

static void trial_fault(struct trial *trial, uint64_t position)
{
	trial_read(trial, trial->offsets[position] - AROUND_BYTES / 2, AROUND_BYTES);
}

/* In percent: of the reads, and of the plan's steps. */
static void trial_end(struct trial *trial, unsigned hits_min, unsigned requests_max)
{
	assert_in_range(trial->hits, trial->reads * hits_min / 100, trial->reads);
	assert_in_range(trial->requests, 1, STEPS * requests_max / 100);
	assert_true(plan_window_reached_end(trial->plan_window));
	plan_window_free(trial->plan_window);
	assert_int_equal(trial->holds.length, 0);
	g_rand_free(trial->random);
	g_free(trial);
}

static void records_that_lie_apart_are_fetched_once_and_exactly(void **state)
{
	struct trial *trial = trial_new(TERABYTE_RECORDS);
	for (uint64_t position = 0; position < STEPS; position++)
		trial_read(trial, trial->offsets[position], RECORD_BYTES);
	assert_in_range(trial->fetched_bytes, 0, STEPS * RECORD_BYTES / 100 * 101);
	assert_true(plan_window_is_empty(trial->plan_window));
	trial_end(trial, 100, 100);
}

static void neighbours_share_requests_without_holding_up_the_rest(void **state)
{
	const int cases[][2] = {{0, 1}, {3000, 10}, {16000, 50}, {50000, 70}};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct trial *trial = trial_new(cases[i][0]);
		for (uint64_t position = 0; position < STEPS; position++)
			trial_read(trial, trial->offsets[position], RECORD_BYTES);
		trial_end(trial, 99, (unsigned)cases[i][1]);
	}
}

static void a_range_stays_until_its_last_page_is_read(void **state)
{
	struct trial *trial = trial_new(TERABYTE_RECORDS);
	for (uint64_t page = 0; page < 2 * STEPS; page++)
		trial_read(trial, trial->offsets[page / 2] + page % 2 * RECORD_BYTES / 2, RECORD_BYTES / 2);
	trial_end(trial, 100, 100);
}

static void page_faults_find_their_surroundings_staged_however_many_go_unseen(void **state)
{
	for (int unseen_percent = 0; unseen_percent <= 90; unseen_percent += 45)
		for (int records = TERABYTE_RECORDS; records > 10000; records /= 2500) {
			struct trial *trial = trial_new(records);
			for (uint64_t position = 0; position < STEPS; position++)
				if (g_rand_int_range(trial->random, 0, 100) >= unseen_percent)
					trial_fault(trial, position);
			/* Then the ranges that may just have been passed, and their neighbours, fill most of
			 * the room. */
			trial_end(trial, unseen_percent == 90 && records < TERABYTE_RECORDS ? 75 : 99, 115);
		}
}

static void workers_that_are_batches_apart_are_all_served(void **state)
{
	const uint64_t workers = 8, batch = 250;
	struct trial *trial = trial_new(TERABYTE_RECORDS);
	for (uint64_t round = 0; round < STEPS; round += workers * batch)
		for (uint64_t sample = 0; sample < batch; sample++)
			for (uint64_t worker = 0; worker < workers; worker++)
				if (g_rand_int_range(trial->random, 0, 4))
					trial_fault(trial, round + worker * batch + sample);
	trial_end(trial, 97, 120);
}

static void another_jobs_reads_do_not_lead_it_astray(void **state)
{
	const int records = 50000;
	struct trial *trial = trial_new(records);
	for (uint64_t position = 0; position < STEPS; position++) {
		trial_read(trial, trial->offsets[position], RECORD_BYTES);
		trial_serve(trial,
			    &(struct file_range){
				    1, (uint64_t)g_rand_int_range(trial->random, 0, records) * RECORD_BYTES,
				    RECORD_BYTES});
	}
	trial_end(trial, 97, 100);
}

static void nothing_is_staged_for_readers_who_go_on_unseen(void **state)
{
	struct trial *trial = trial_new(TERABYTE_RECORDS);
	uint64_t requests = trial->requests, position = 0;
	for (; position < STEPS / 3 * 2; position += 1000) {
		plan_window_pass(trial->plan_window, position);
		trial_pump(trial);
	}
	assert_true(trial->requests == requests && !trial->held_bytes);
	for (; position < STEPS; position++)
		trial_read(trial, trial->offsets[position], RECORD_BYTES);
	trial_end(trial, 99, 50);
}

static void an_entry_is_a_range_only_if_it_ends_in_two_numbers(void **state)
{
	struct file_range range;
	assert_int_equal(plan_entry_parse_range("a 1/b 2\t30  4096 ", &range), strlen("a 1/b 2"));
	assert_true(range.offset_bytes == 30 && range.bytes == 4096);
	const char *const paths[] = {"",     "f",      "f 1",    "f1 2",   "1 2",
				     " 1 2", "f -1 2", "f 1 2K", "f 1 2/", "f 1 99999999999999999999"};
	for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
		assert_int_equal(plan_entry_parse_range(paths[i], &range), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(records_that_lie_apart_are_fetched_once_and_exactly),
		cmocka_unit_test(neighbours_share_requests_without_holding_up_the_rest),
		cmocka_unit_test(a_range_stays_until_its_last_page_is_read),
		cmocka_unit_test(page_faults_find_their_surroundings_staged_however_many_go_unseen),
		cmocka_unit_test(workers_that_are_batches_apart_are_all_served),
		cmocka_unit_test(another_jobs_reads_do_not_lead_it_astray),
		cmocka_unit_test(nothing_is_staged_for_readers_who_go_on_unseen),
		cmocka_unit_test(an_entry_is_a_range_only_if_it_ends_in_two_numbers),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
