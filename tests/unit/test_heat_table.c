/* The table of hit ratios. Each row runs at full size in the first setting, beside the yardsticks, and
 * smaller in most others. */
#include "heat_workload.h"
#include "policy/baselines.h"
#include "policy/counts.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TOLERANCE 0.02
#define FULL_FILES 10000
#define SMALL_FILES 2000

struct row {
	const char *name;
	/* `files` is the size of a standard dataset, which the row's other sizes follow. */
	void (*play)(struct world *world, const struct row *row, uint32_t files);
	double target;
	enum order order;
};

static void one_dataset(struct world *world, const struct row *row, uint32_t files)
{
	struct dataset dataset = world_dataset(world, files);
	world_mount(world, (uint64_t)((double)dataset.bytes * row->target));
	g_autofree struct job *job = job_new(world, dataset, row->order);
	job_epochs(job, 1);
	world_start_counting(world);
	job_epochs(job, 4);
}

static void new_replaces_old(struct world *world, const struct row *row, uint32_t files)
{
	g_autofree struct job *old = job_new(world, world_dataset(world, files), SHUFFLED);
	struct dataset dataset = world_dataset(world, files);
	g_autofree struct job *new = job_new(world, dataset, SHUFFLED);
	world_mount(world, dataset.bytes / 2);
	job_epochs(old, 3);
	job_epochs(new, 1);
	world_start_counting(world);
	job_epochs(new, 4);
}

static void fits_beside_scan(struct world *world, const struct row *row, uint32_t files)
{
	struct dataset dataset = world_dataset(world, files / 10 * 4);
	g_autofree struct job *job = job_new(world, dataset, SHUFFLED);
	g_autofree struct job *scan = job_new(world, world_dataset(world, files * 10), BY_NAME);
	world_mount(world, dataset.bytes / 4 * 5);
	jobs_read(job, scan, job->count);
	world_start_counting(world);
	jobs_read(job, scan, scan->count - job->count);
}

static void fast_beside_slow(struct world *world, const struct row *row, uint32_t files)
{
	struct dataset dataset = world_dataset(world, files / 10 * 3);
	g_autofree struct job *fast = job_new(world, dataset, SHUFFLED);
	g_autofree struct job *slow = job_new(world, world_dataset(world, files * 2), SHUFFLED);
	world_mount(world, dataset.bytes / 3 * 5);
	jobs_read(fast, slow, slow->count);
	world_pause(world);
	world_start_counting(world);
	jobs_read(fast, slow, slow->count * 2);
}

/* Always at full size, since the hit ratio depends on it. Popularity is unrelated to place in the tree. */
static void zipf(struct world *world, const struct row *row, uint32_t files)
{
	struct dataset dataset = world_dataset(world, 5 * FULL_FILES);
	g_autofree struct job *ranking = job_new(world, dataset, SAME_SHUFFLE);
	g_autofree double *cumulative = g_new0(double, dataset.count);
	double total = 0;
	for (uint32_t rank = 0; rank < dataset.count; rank++)
		cumulative[rank] = total += pow(rank + 1, -0.9);

	world_mount(world, dataset.bytes / 20);
	for (int read = 0; read < 10 * FULL_FILES; read++) {
		if (read == 2 * FULL_FILES)
			world_start_counting(world);
		double drawn = g_rand_double(world->random) * total;
		uint32_t low = 0;
		for (uint32_t high = dataset.count - 1; low < high;) {
			uint32_t middle = (low + high) / 2;
			if (cumulative[middle] < drawn)
				low = middle + 1;
			else
				high = middle;
		}
		world_read(world, ranking->files[low]);
	}
}

static struct row ROWS[] = {
	{"shuffled, room for 25%", one_dataset, 0.25, SHUFFLED},
	{"shuffled, room for 50%", one_dataset, 0.50, SHUFFLED},
	{"shuffled, room for 75%", one_dataset, 0.75, SHUFFLED},
	{"same order", one_dataset, 0.50, SAME_SHUFFLE},
	{"class by class", one_dataset, 0.50, BY_NAME},
	{"new replaces old", new_replaces_old, 0.50, SHUFFLED},
	{"fits beside a scan", fits_beside_scan, 0.50, SHUFFLED},
	{"fast beside slow", fast_beside_slow, 0.54, SHUFFLED},
	{"Zipf", zipf, 0.54, SHUFFLED},
};

static double measure(const struct world *world, enum baseline baseline)
{
	struct simulated_counts counts =
		baseline_replay(baseline, &world->mount, (const void *)world->reads->data, world->reads->len,
				world->uncounted);
	return simulated_hit_ratio(&counts);
}

static void row_meets_its_target(void **state)
{
	const struct row *row = *state;
	double worst = 1;
	for (size_t i = 0; i < G_N_ELEMENTS(SETTINGS); i++) {
		g_autoptr(world_t) world = world_new(&SETTINGS[i]);
		/* The share of files in a given share of the bytes is too noisy in a small dataset. */
		row->play(world, row, i == 0 || SETTINGS[i].mixed_sizes ? FULL_FILES : SMALL_FILES);
		struct simulated_counts counts = world_take_counts(world);
		double hits = simulated_hit_ratio(&counts);
		worst = fmin(worst, hits);
		print_message("%-24s %-22s heat %.3f", row->name, SETTINGS[i].name, hits);
		if (i == 0) {
			double optimal = measure(world, BASELINE_OPTIMAL);
			print_message("  LRU %.3f  optimal %.3f", measure(world, BASELINE_LRU), optimal);
			assert_true(hits <= optimal + 0.001);
		}
		print_message("\n");
	}
	assert_true(worst >= row->target - TOLERANCE);
}

int main(void)
{
	struct CMUnitTest tests[G_N_ELEMENTS(ROWS)];
	for (size_t i = 0; i < G_N_ELEMENTS(ROWS); i++)
		tests[i] = (struct CMUnitTest){ROWS[i].name, row_meets_its_target, .initial_state = &ROWS[i]};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
