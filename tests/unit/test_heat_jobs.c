/* What training jobs do to the cache, epoch by epoch, in every setting. */
#include "heat_workload.h"
#include "policy/counts.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define FILES 1500
#define MAX_WRITTEN_SHARE 0.02

#define FOR_EACH_SETTING(setting) \
	for (const struct setting *(setting) = SETTINGS; (setting) < SETTINGS + G_N_ELEMENTS(SETTINGS); \
	     (setting)++)

static int shortfalls;

static int reset_shortfalls(void **state)
{
	shortfalls = 0;
	return 0;
}

/* Judges the reads since the counts were last taken. Goes on after a shortfall, to show them all. */
static void expect(struct world *world, struct dataset dataset, double least_hits, double most_written)
{
	struct simulated_counts counts = world_take_counts(world);
	double hits = simulated_hit_ratio(&counts);
	double written = world_written_share(&counts, dataset);
	if (hits >= least_hits && written < most_written)
		return;
	print_error("%s, %u files, by read %u: hit %.3f (least %.3f), wrote %.3f (most %.3f)\n",
		    world->setting.name, dataset.count, world->reads->len, hits, least_hits, written,
		    most_written);
	shortfalls++;
}

/* With mixed sizes, half of the bytes is half of the files only on average. */
static double half(const struct world *world, struct dataset dataset)
{
	return world->setting.mixed_sizes ? 0.5 - fmax(0.03, 2 / sqrt(dataset.count)) : 0.47;
}

static void run_steady(const struct setting *setting, uint32_t files, enum order order, int epochs)
{
	g_autoptr(world_t) world = world_new(setting);
	struct dataset dataset = world_dataset(world, files);
	world_mount(world, dataset.bytes / 2);
	g_autofree struct job *job = job_new(world, dataset, order);
	job_epochs(job, 1);
	expect(world, dataset, 0, 0.52);
	while (--epochs > 0) {
		job_epochs(job, 1);
		expect(world, dataset, half(world, dataset), MAX_WRITTEN_SHARE);
	}
}

static void epochs_keep_a_fixed_subset(void **state)
{
	FOR_EACH_SETTING(setting)
	{
		for (enum order order = SHUFFLED; order <= BY_NAME; order++) {
			run_steady(setting, 40, order, 24);
			run_steady(setting, 200, order, 24);
			run_steady(setting, FILES, order, 5);
		}
	}
	assert_int_equal(shortfalls, 0);
}

/* A pass in name order to compute statistics, say, or one that visits the classes in reverse. */
static void a_change_of_order_changes_nothing(void **state)
{
	FOR_EACH_SETTING(setting)
	{
		g_autoptr(world_t) world = world_new(setting);
		struct dataset dataset = world_dataset(world, FILES);
		world_mount(world, dataset.bytes / 2);
		g_autofree struct job *shuffled = job_new(world, dataset, SHUFFLED);
		g_autofree struct job *by_name = job_new(world, dataset, BY_NAME);
		g_autofree struct job *reversed = job_new(world, dataset, BY_NAME);
		for (uint32_t i = 0; i < dataset.count; i++)
			reversed->files[i] = by_name->files[dataset.count - 1 - i];
		job_epochs(by_name, 1);
		world_take_counts(world);
		struct job *epochs[] = {shuffled, shuffled, by_name, reversed, by_name, shuffled};
		for (size_t epoch = 0; epoch < G_N_ELEMENTS(epochs); epoch++) {
			job_epochs(epochs[epoch], 1);
			expect(world, dataset, half(world, dataset), MAX_WRITTEN_SHARE);
		}
	}
	assert_int_equal(shortfalls, 0);
}

static void opening_each_sample_thrice_changes_nothing(void **state)
{
	FOR_EACH_SETTING(setting)
	{
		struct setting repeating = *setting;
		repeating.opens = 2;
		run_steady(&repeating, 600, SHUFFLED, 5);
	}
	assert_int_equal(shortfalls, 0);
}

static void run_validation(const struct setting *setting, uint32_t val_files, int every)
{
	g_autoptr(world_t) world = world_new(setting);
	uint64_t top = setting->bare ? world->home : world_mkdir(world, world->home);
	struct dataset train = world_fill(world, world_mkdir(world, top), FILES);
	struct dataset val = world_fill(world, world_mkdir(world, top), val_files);
	world_mount(world, train.bytes / 2);
	g_autofree struct job *training = job_new(world, train, SHUFFLED);
	g_autofree struct job *validation = job_new(world, val, BY_NAME);
	for (int epoch = 1; epoch <= 7; epoch++) {
		job_epochs(training, 1);
		if (epoch == 1)
			world_take_counts(world);
		else
			expect(world, train, half(world, train), MAX_WRITTEN_SHARE);
		job_epochs(validation, epoch % every == 0);
		expect(world, train, 0, MAX_WRITTEN_SHARE);
	}
}

static void validation_leaves_the_cache_alone(void **state)
{
	FOR_EACH_SETTING(setting)
	{
		run_validation(setting, FILES / 10, 1);
		run_validation(setting, FILES / 2, 1);
		run_validation(setting, FILES / 6, 3);
	}
	assert_int_equal(shortfalls, 0);
}

static void run_takeover(const struct setting *setting, uint32_t files, int old_epochs, int allowed_epochs)
{
	g_autoptr(world_t) world = world_new(setting);
	g_autofree struct job *old = job_new(world, world_dataset(world, files), SHUFFLED);
	struct dataset dataset = world_dataset(world, files);
	g_autofree struct job *new = job_new(world, dataset, SHUFFLED);
	world_mount(world, dataset.bytes / 2);
	job_epochs(old, old_epochs);
	job_epochs(new, allowed_epochs);
	world_take_counts(world);
	job_epochs(new, 1);
	expect(world, dataset, half(world, dataset) - 0.02, 0.1);
	job_epochs(new, 1);
	expect(world, dataset, half(world, dataset), MAX_WRITTEN_SHARE);
}

static void a_new_dataset_takes_over(void **state)
{
	FOR_EACH_SETTING(setting)
	{
		/* Small classes with no directory of their own to share can only go quiet one by one. */
		int allowed_epochs = setting->bare && setting->shape != FLAT ? 5 : 1;
		run_takeover(setting, 300, 2, allowed_epochs);
		run_takeover(setting, 300, 30, allowed_epochs);
		run_takeover(setting, FILES, 2, 1);
		/* One that was read once could be the first half of an epoch, until the new one wraps around.
		 */
		run_takeover(setting, FILES, 1, MAX(allowed_epochs, 2));
	}
	assert_int_equal(shortfalls, 0);
}

/* The other job stretches the time between this one's reads, and then lets it shrink again. */
static void a_busy_neighbour_comes_and_goes(void **state)
{
	FOR_EACH_SETTING(setting)
	{
		g_autoptr(world_t) world = world_new(setting);
		struct dataset dataset = world_dataset(world, 600);
		struct dataset small = world_dataset(world, 60);
		g_autofree struct job *job = job_new(world, dataset, SHUFFLED);
		g_autofree struct job *busy = job_new(world, small, SHUFFLED);
		world_mount(world, dataset.bytes / 2);
		job_epochs(job, 3);
		world_take_counts(world);
		for (uint32_t read = 0; read < 3 * job->count; read++) {
			job_read(job, 1);
			job_read(busy, 5);
		}
		job_epochs(job, 5);
		/* The small dataset moves in, and then gives its room back. */
		expect(world, dataset, 0.7, 0.4);
	}
	assert_int_equal(shortfalls, 0);
}

static void files_promoted_and_never_read_give_way(void **state)
{
	FOR_EACH_SETTING(setting)
	{
		g_autoptr(world_t) world = world_new(setting);
		struct dataset dataset = world_dataset(world, FILES);
		struct dataset unread = world_dataset(world, FILES);
		world_mount(world, dataset.bytes / 2);
		world_promote(world, unread);
		g_autofree struct job *job = job_new(world, dataset, SHUFFLED);
		job_epochs(job, 2);
		world_take_counts(world);
		job_epochs(job, 1);
		expect(world, dataset, half(world, dataset), MAX_WRITTEN_SHARE);
	}
	assert_int_equal(shortfalls, 0);
}

static void files_promoted_ahead_of_their_job_stay(void **state)
{
	FOR_EACH_SETTING(setting)
	{
		g_autoptr(world_t) world = world_new(setting);
		struct dataset dataset = world_dataset(world, FILES);
		world_mount(world, dataset.bytes / 2);
		world_promote(world, dataset);
		world_take_counts(world);
		g_autofree struct job *job = job_new(world, dataset, SHUFFLED);
		job_epochs(job, 2);
		expect(world, dataset, half(world, dataset), MAX_WRITTEN_SHARE);
	}
	assert_int_equal(shortfalls, 0);
}

static uint32_t count_on(const struct world *world, struct dataset dataset, enum tier tier)
{
	uint32_t count = 0;
	for (uint32_t file = dataset.first; file < dataset.first + dataset.count; file++)
		count += simulation_where(world->simulation, file) == tier;
	return count;
}

static void hot_holds_the_hottest_and_warm_the_next(void **state)
{
	g_autoptr(world_t) world =
		world_new(&(struct setting){"", UNEVEN_CLASSES, .two_tiers = true, .read_s = 1});
	struct dataset sets[] = {world_dataset(world, 200), world_dataset(world, 800),
				 world_dataset(world, 4000)};
	world_mount(world, sets[0].bytes + sets[1].bytes);
	g_autofree struct job *fast = job_new(world, sets[0], SHUFFLED);
	g_autofree struct job *middling = job_new(world, sets[1], SHUFFLED);
	g_autofree struct job *slow = job_new(world, sets[2], SHUFFLED);
	job_epochs(slow, 1);
	for (int read = 0; read < 8000; read++) {
		jobs_read(fast, middling, 1);
		job_read(slow, 1);
	}
	assert_in_range(count_on(world, sets[0], TIER_HOT), 196, 200);
	assert_in_range(count_on(world, sets[1], TIER_WARM), 784, 800);
}

/* An LMDB file, say, which the mount notes once a minute for as long as it is open. */
static void a_file_held_open_stays_hot(void **state)
{
	g_autoptr(world_t) world = world_new(&(struct setting){"", FLAT, .two_tiers = true, .read_s = 1});
	struct dataset dataset = world_dataset(world, FILES + 1);
	struct dataset held = {.first = --dataset.count, .count = 1};
	g_autofree struct job *job = job_new(world, dataset, SHUFFLED);
	g_autofree struct job *next = job_new(world, world_dataset(world, FILES), SHUFFLED);
	world_mount(world, dataset.bytes / 2);
	job_epochs(job, 2);
	for (int minute = 0; minute < 200; minute++) {
		world_read(world, held.first);
		job_read(minute < 100 ? job : next, 60);
		if (minute >= 3)
			assert_int_equal(count_on(world, held, TIER_HOT), 1);
	}
}

static void a_file_that_turns_popular_is_promoted(void **state)
{
	FOR_EACH_SETTING(setting)
	{
		g_autoptr(world_t) world = world_new(setting);
		struct dataset dataset = world_dataset(world, 300);
		g_autofree struct job *job = job_new(world, dataset, BY_NAME);
		world_mount(world, dataset.bytes / 2);
		job_epochs(job, 20);
		uint32_t file = dataset.count - 1;
		assert_int_not_equal(simulation_where(world->simulation, file), TIER_HOT);
		for (int read = 0; read < 16; read++)
			world_read(world, file);
		assert_int_equal(simulation_where(world->simulation, file), TIER_HOT);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(epochs_keep_a_fixed_subset, reset_shortfalls),
		cmocka_unit_test_setup(a_change_of_order_changes_nothing, reset_shortfalls),
		cmocka_unit_test_setup(opening_each_sample_thrice_changes_nothing, reset_shortfalls),
		cmocka_unit_test_setup(validation_leaves_the_cache_alone, reset_shortfalls),
		cmocka_unit_test_setup(a_new_dataset_takes_over, reset_shortfalls),
		cmocka_unit_test_setup(a_busy_neighbour_comes_and_goes, reset_shortfalls),
		cmocka_unit_test_setup(files_promoted_and_never_read_give_way, reset_shortfalls),
		cmocka_unit_test_setup(files_promoted_ahead_of_their_job_stay, reset_shortfalls),
		cmocka_unit_test(hot_holds_the_hottest_and_warm_the_next),
		cmocka_unit_test(a_file_held_open_stays_hot),
		cmocka_unit_test(a_file_that_turns_popular_is_promoted),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
