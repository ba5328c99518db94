/* Builds datasets and the reads of jobs over them, and plays those through the simulator. */
#pragma once

#include "policy/simulate.h"

#include <glib.h>
#include <math.h>

#define ROOT 1
#define MEAN_FILE_BYTES 100000

/* How a dataset's files are spread over directories. */
enum shape {
	FLAT,
	UNEVEN_CLASSES,
	TINY_CLASSES
};

struct setting {
	const char *name;
	enum shape shape;
	int depth;           /* of the directory that holds the datasets */
	bool bare;           /* the first dataset has no directory of its own */
	bool unread_sibling; /* a million files beside the datasets */
	bool mixed_sizes;
	bool two_tiers;
	bool listed_late; /* the tree hears of a directory when its first file is read */
	bool remounts;    /* at every pause */
	int opens;        /* extra ones, for each read */
	double read_s;    /* the mean time between reads */
};

struct folder {
	uint64_t parent;
	uint64_t files;
	bool listed;
};

struct dataset {
	uint32_t first;
	uint32_t count;
	uint64_t bytes;
};

struct world {
	struct setting setting;
	GRand *random;
	GArray *folders; /* by directory id */
	GArray *files;
	GArray *reads; /* of struct simulated_access: all that was played */
	uint64_t home;
	struct simulated_mount mount;
	struct simulation *simulation;
	size_t uncounted;
	double now_s;
};

/* A reader of a dataset, epoch after epoch. */
enum order {
	SHUFFLED,
	SAME_SHUFFLE,
	BY_NAME
};
struct job {
	struct world *world;
	enum order order;
	uint32_t count;
	uint32_t done;
	uint32_t files[];
};

static inline struct folder *world_folder(struct world *world, uint64_t id)
{
	return &g_array_index(world->folders, struct folder, id);
}

static inline uint64_t world_mkdir(struct world *world, uint64_t parent)
{
	struct folder folder = {.parent = parent, .listed = !world->setting.listed_late};
	g_array_append_val(world->folders, folder);
	return world->folders->len - 1;
}

static inline struct world *world_new(const struct setting *setting)
{
	const char *seed = g_getenv("TIERFS_HEAT_SEED");
	struct world *world = g_new0(struct world, 1);
	world->setting = *setting;
	world->random = g_rand_new_with_seed(seed ? g_str_hash(seed) : 1);
	world->folders = g_array_new(false, true, sizeof(struct folder));
	world->files = g_array_new(false, false, sizeof(struct simulated_file));
	world->reads = g_array_new(false, false, sizeof(struct simulated_access));
	world->now_s = 1.8e9;
	g_array_set_size(world->folders, ROOT);
	world->home = world_mkdir(world, 0);
	for (int level = 0; level < setting->depth; level++)
		world->home = world_mkdir(world, world->home);
	if (setting->unread_sibling)
		*world_folder(world, world_mkdir(world, 0)) = (struct folder){world->home, 1000000, true};
	return world;
}

static inline void world_free(struct world *world)
{
	simulation_free(world->simulation);
	g_array_unref(world->reads);
	g_array_unref(world->files);
	g_array_unref(world->folders);
	g_rand_free(world->random);
	g_free(world);
}

typedef struct world world_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(world_t, world_free)

static inline struct dataset world_fill(struct world *world, uint64_t top, uint32_t count)
{
	struct dataset dataset = {.first = world->files->len, .count = count};
	uint64_t directory = top;
	for (int left = 0; count > 0; count--, left--) {
		if (left == 0 && world->setting.shape != FLAT) {
			directory = world_mkdir(world, top);
			double largest = world->setting.shape == TINY_CLASSES ? 8 : dataset.count / 8.0;
			left = (int)exp(g_rand_double_range(world->random, log(largest) / 3, log(largest)));
		}
		/* Mixed sizes span a factor of 100, and have the same mean. */
		double scale = world->setting.mixed_sizes ? pow(100, g_rand_double(world->random)) / 21.5 : 1;
		struct simulated_file file = {directory, (uint64_t)(MEAN_FILE_BYTES * scale)};
		g_array_append_val(world->files, file);
		world_folder(world, directory)->files++;
		dataset.bytes += file.size_bytes;
	}
	return dataset;
}

static inline struct dataset world_dataset(struct world *world, uint32_t count)
{
	bool bare = world->setting.bare && world->files->len == 0;
	return world_fill(world, bare ? world->home : world_mkdir(world, world->home), count);
}

static inline void world_describe(struct world *world, uint64_t id)
{
	const struct folder *folder = world_folder(world, id);
	heat_tree_set(simulation_tree(world->simulation), id, folder->parent, folder->files);
}

static inline void world_describe_listed(struct world *world)
{
	for (uint64_t id = world->folders->len - 1; id >= ROOT; id--)
		if (world_folder(world, id)->listed)
			world_describe(world, id);
}

static inline void world_mount(struct world *world, uint64_t flash_bytes)
{
	uint64_t warm_bytes = world->setting.two_tiers ? flash_bytes / 5 * 4 : 0;
	world->mount = (struct simulated_mount){
		.files = (struct simulated_file *)world->files->data,
		.file_count = world->files->len,
		.capacity_bytes = {flash_bytes - warm_bytes, warm_bytes},
	};
	world->simulation = simulation_new(&world->mount, g_rand_int(world->random));
	world_describe_listed(world);
}

static inline void world_look_up(struct world *world, uint32_t file)
{
	uint64_t id = world->mount.files[file].directory;
	for (; id != 0 && !world_folder(world, id)->listed; id = world_folder(world, id)->parent) {
		world_folder(world, id)->listed = true;
		world_describe(world, id);
	}
}

/* Promotes as much of the dataset as there is room for. */
static inline void world_promote(struct world *world, struct dataset dataset)
{
	for (uint32_t file = dataset.first; file < dataset.first + dataset.count; file++) {
		world_look_up(world, file);
		if (!simulation_promote(world->simulation, file, TIER_HOT))
			simulation_promote(world->simulation, file, TIER_WARM);
	}
}

static inline void world_read(struct world *world, uint32_t file)
{
	/* Reads come in batches: most follow at once, and one in 32 after a long wait. */
	bool waits = g_rand_int_range(world->random, 0, 32) == 0;
	world->now_s += world->setting.read_s * g_rand_double(world->random) * (waits ? 60 : 0.1);

	world_look_up(world, file);
	for (int open = 0; open <= world->setting.opens; open++) {
		struct simulated_access read = {file, SIMULATED_READ, world->now_s};
		simulation_access(world->simulation, &read);
		g_array_append_val(world->reads, read);
	}
}

/* Nothing is read for far longer than an epoch takes. */
static inline void world_pause(struct world *world)
{
	world->now_s += world->setting.read_s * 1e6;
	if (world->setting.remounts) {
		simulation_remount(world->simulation);
		world_describe_listed(world);
	}
}

static inline struct simulated_counts world_take_counts(struct world *world)
{
	return simulation_take_counts(world->simulation);
}

/* What was read so far only warms the cache up. */
static inline void world_start_counting(struct world *world)
{
	world_take_counts(world);
	world->uncounted = world->reads->len;
}

static inline double world_written_share(const struct simulated_counts *counts, struct dataset dataset)
{
	uint64_t bytes = counts->written_bytes[TIER_HOT] + counts->written_bytes[TIER_WARM];
	return (double)bytes / (double)dataset.bytes;
}

static inline void job_shuffle(struct job *job)
{
	for (uint32_t i = job->count - 1; i > 0; i--) {
		int other = g_rand_int_range(job->world->random, 0, (int)i + 1);
		uint32_t file = job->files[other];
		job->files[other] = job->files[i];
		job->files[i] = file;
	}
}

/* Release it with g_free(). */
static inline struct job *job_new(struct world *world, struct dataset dataset, enum order order)
{
	struct job *job = g_malloc(sizeof(*job) + dataset.count * sizeof(uint32_t));
	*job = (struct job){.world = world, .order = order, .count = dataset.count};
	for (uint32_t i = 0; i < dataset.count; i++)
		job->files[i] = dataset.first + i;
	if (order != BY_NAME)
		job_shuffle(job);
	return job;
}

static inline void job_read(struct job *job, uint32_t reads)
{
	while (reads-- > 0) {
		world_read(job->world, job->files[job->done++]);
		job->done %= job->count;
		if (job->done == 0 && job->order == SHUFFLED)
			job_shuffle(job);
	}
}

static inline void job_epochs(struct job *job, int epochs)
{
	while (epochs-- > 0) {
		job_read(job, job->count);
		world_pause(job->world);
	}
}

/* The two take turns, `reads` each. */
static inline void jobs_read(struct job *one, struct job *other, uint32_t reads)
{
	while (reads-- > 0) {
		job_read(one, 1);
		job_read(other, 1);
	}
}

static const struct setting SETTINGS[] = {
	{"flat", FLAT, .read_s = 1e-3},
	{"at the root", FLAT, .bare = true, .remounts = true, .read_s = 5e-5},
	{"classes at the root", UNEVEN_CLASSES, .bare = true, .two_tiers = true, .read_s = 5e-5},
	{"deep, unread sibling", FLAT, .depth = 4, .unread_sibling = true, .two_tiers = true, .read_s = 10},
	{"uneven classes", UNEVEN_CLASSES, .depth = 1, .unread_sibling = true, .remounts = true,
	 .read_s = 5e-5},
	{"tiny classes", TINY_CLASSES, .depth = 1, .listed_late = true, .remounts = true, .read_s = 1},
	{"mixed sizes", UNEVEN_CLASSES, .mixed_sizes = true, .two_tiers = true, .listed_late = true,
	 .read_s = 1e-3},
};
