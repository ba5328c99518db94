#include "policy/simulate.h"

#include <glib.h>

struct file_state {
	struct heat heat;
	enum simulated_tier tier;
	uint32_t slot; /* among its tier's residents */
};

struct flash {
	GArray *residents; /* of uint32_t, in no order */
	uint64_t free_bytes;
};

struct simulation {
	struct simulated_mount mount;
	struct file_state *files;
	struct flash flash[SIMULATED_COLD];
	struct heat_tree *tree;
	GHashTable *records; /* directory id -> GBytes, as the index would hold them */
	GRand *random;
	double now_s;
	struct simulated_counts counts;
};

double simulated_hit_ratio(const struct simulated_counts *counts)
{
	uint64_t hits = counts->reads[SIMULATED_HOT] + counts->reads[SIMULATED_WARM];
	return hits == 0 ? 0 : (double)hits / (double)(hits + counts->reads[SIMULATED_COLD]);
}

struct simulation *simulation_new(const struct simulated_mount *mount, uint32_t seed)
{
	struct simulation *simulation = g_new0(struct simulation, 1);
	simulation->mount = *mount;
	simulation->files = g_new0(struct file_state, mount->file_count);
	for (uint32_t file = 0; file < mount->file_count; file++)
		simulation->files[file].tier = SIMULATED_COLD;
	for (int tier = 0; tier < SIMULATED_COLD; tier++) {
		simulation->flash[tier].residents = g_array_new(false, false, sizeof(uint32_t));
		simulation->flash[tier].free_bytes = mount->capacity_bytes[tier];
	}
	simulation->tree = heat_tree_new();
	simulation->records =
		g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, (GDestroyNotify)g_bytes_unref);
	simulation->random = g_rand_new_with_seed(seed);
	return simulation;
}

void simulation_free(struct simulation *simulation)
{
	if (!simulation)
		return;
	g_rand_free(simulation->random);
	g_hash_table_unref(simulation->records);
	heat_tree_free(simulation->tree);
	for (int tier = 0; tier < SIMULATED_COLD; tier++)
		g_array_unref(simulation->flash[tier].residents);
	g_free(simulation->files);
	g_free(simulation);
}

struct heat_tree *simulation_tree(struct simulation *simulation)
{
	return simulation->tree;
}

enum simulated_tier simulation_where(const struct simulation *simulation, uint32_t file)
{
	return simulation->files[file].tier;
}

struct simulated_counts simulation_take_counts(struct simulation *simulation)
{
	struct simulated_counts counts = simulation->counts;
	simulation->counts = (struct simulated_counts){0};
	return counts;
}

static uint64_t size_bytes(const struct simulation *simulation, uint32_t file)
{
	return simulation->mount.files[file].size_bytes;
}

static double next_read_s(const struct simulation *simulation, uint32_t file)
{
	return heat_next_read_s(simulation->tree, simulation->mount.files[file].directory,
				&simulation->files[file].heat, simulation->now_s);
}

static void store(struct simulation *simulation, uint32_t file, enum simulated_tier tier)
{
	struct flash *flash = &simulation->flash[tier];
	simulation->files[file].tier = tier;
	simulation->files[file].slot = flash->residents->len;
	g_array_append_val(flash->residents, file);
	flash->free_bytes -= size_bytes(simulation, file);
}

static void drop(struct simulation *simulation, uint32_t file)
{
	struct file_state *state = &simulation->files[file];
	struct flash *flash = &simulation->flash[state->tier];
	uint32_t last = g_array_index(flash->residents, uint32_t, flash->residents->len - 1);
	simulation->files[last].slot = state->slot;
	g_array_remove_index_fast(flash->residents, state->slot);
	flash->free_bytes += size_bytes(simulation, file);
	state->tier = SIMULATED_COLD;
}

/* Returns the estimate of the coldest of a few random residents, of which there must be some. */
static double sample(struct simulation *simulation, const GArray *residents, uint32_t *ret_file)
{
	double coldest_s = -1;
	for (int i = 0; i < HEAT_SAMPLE; i++) {
		int slot = g_rand_int_range(simulation->random, 0, (int)residents->len);
		uint32_t file = g_array_index(residents, uint32_t, slot);
		double estimate_s = next_read_s(simulation, file);
		if (estimate_s > coldest_s) {
			coldest_s = estimate_s;
			*ret_file = file;
		}
	}
	return coldest_s;
}

/* Moves `file` to `tier` and adds those it displaced to `victims`, which starts empty; or changes nothing. */
static bool admit(struct simulation *simulation, uint32_t file, enum simulated_tier tier, GArray *victims)
{
	struct flash *flash = &simulation->flash[tier];
	uint64_t needed_bytes = size_bytes(simulation, file);
	if (simulation->mount.capacity_bytes[tier] < MAX(needed_bytes, 1))
		return false;

	double newcomer_s = next_read_s(simulation, file);
	while (flash->free_bytes < needed_bytes) {
		uint32_t victim = 0;
		if (!heat_displaces(newcomer_s, sample(simulation, flash->residents, &victim))) {
			for (unsigned i = 0; i < victims->len; i++)
				store(simulation, g_array_index(victims, uint32_t, i), tier);
			g_array_set_size(victims, 0);
			return false;
		}
		drop(simulation, victim);
		g_array_append_val(victims, victim);
	}
	if (simulation->files[file].tier != SIMULATED_COLD)
		drop(simulation, file);
	store(simulation, file, tier);
	simulation->counts.written_bytes[tier] += needed_bytes;
	return true;
}

static void try_warm(struct simulation *simulation, uint32_t file)
{
	g_autoptr(GArray) victims = g_array_new(false, false, sizeof(uint32_t));
	admit(simulation, file, SIMULATED_WARM, victims);
}

void simulation_read(struct simulation *simulation, uint32_t file, double now_s)
{
	struct file_state *state = &simulation->files[file];
	simulation->now_s = now_s;
	simulation->counts.reads[state->tier]++;
	heat_read(simulation->tree, simulation->mount.files[file].directory, &state->heat, now_s);
	if (state->tier == SIMULATED_HOT)
		return;

	g_autoptr(GArray) victims = g_array_new(false, false, sizeof(uint32_t));
	if (!admit(simulation, file, SIMULATED_HOT, victims) && state->tier == SIMULATED_COLD)
		try_warm(simulation, file);
	for (unsigned i = 0; i < victims->len; i++)
		try_warm(simulation, g_array_index(victims, uint32_t, i));
}

bool simulation_promote(struct simulation *simulation, uint32_t file, enum simulated_tier tier)
{
	if (tier == SIMULATED_COLD || simulation->files[file].tier != SIMULATED_COLD ||
	    simulation->flash[tier].free_bytes < size_bytes(simulation, file))
		return false;
	store(simulation, file, tier);
	simulation->counts.written_bytes[tier] += size_bytes(simulation, file);
	return true;
}

static void keep_record(void *records, uint64_t directory, const uint8_t *record, size_t bytes)
{
	g_hash_table_insert(records, g_memdup2(&directory, sizeof(directory)), g_bytes_new(record, bytes));
}

static void load_record(void *directory, void *record, void *tree)
{
	heat_tree_load(tree, *(uint64_t *)directory, g_bytes_get_data(record, NULL),
		       g_bytes_get_size(record));
}

void simulation_remount(struct simulation *simulation)
{
	heat_tree_save(simulation->tree, keep_record, simulation->records);
	heat_tree_free(simulation->tree);
	simulation->tree = heat_tree_new();
	g_hash_table_foreach(simulation->records, load_record, simulation->tree);
	for (uint32_t file = 0; file < simulation->mount.file_count; file++) {
		uint8_t record[HEAT_RECORD_BYTES];
		struct heat *heat = &simulation->files[file].heat;
		*heat = heat_decode(record, heat_encode(heat, record));
	}
}
