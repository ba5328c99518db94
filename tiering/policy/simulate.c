#include "policy/simulate.h"

#include "policy/chunk_heat.h"
#include "policy/counts.h"
#include "policy/record.h"
#include "policy/victims.h"

#include <glib.h>
#include <math.h>

/* A resident takes room in its tier, and in its rule's quota there if it has one. */
enum limit {
	LIMIT_QUOTA,
	LIMIT_TIER,
	LIMITS
};

struct room {
	GArray *residents; /* of uint32_t, in no order. Pinned files are left out. */
	uint64_t capacity_bytes, used_bytes;
};

/* What a file that is kept in chunks has. */
struct chunks {
	struct chunk_heat *heat; /* NULL until it is first sampled. */
	bool sampled;            /* Otherwise its chunks are as hot as the file. */
	uint64_t held[LOCAL_TIERS];
};

struct file_state {
	struct chunks *chunks; /* NULL unless it is SIMULATED_CHUNKED. */
	struct heat heat;
	enum tier tier;
	uint32_t slot[LIMITS]; /* among the residents of each */
	bool used;
	double used_s;
	GList idle_link;
};

struct simulation {
	struct simulated_mount mount;
	struct file_state *files;
	struct room tiers[LOCAL_TIERS], quotas[LOCAL_TIERS][CONFIG_RULES_MAX];
	GQueue *idle; /* for each rule result, its residents from the least recently used */
	struct heat_tree *tree;
	GHashTable *records; /* directory id -> GBytes, as the index would hold them */
	GRand *random;
	double now_s, expired_s;
	struct simulated_counts counts;
};

static void rooms_size(struct simulation *simulation, enum tier tier)
{
	const struct simulated_mount *mount = &simulation->mount;
	simulation->tiers[tier].capacity_bytes = mount->capacity_bytes[tier];
	for (const struct rule_result *each = mount->rule_results;
	     each < mount->rule_results + mount->rule_result_count; each++) {
		int rule = each->from[RULE_HOT_QUOTA + tier];
		if (rule != NO_RULE)
			simulation->quotas[tier][rule].capacity_bytes =
				units_amount_bytes(each->settings.quota[tier], mount->capacity_bytes[tier]);
	}
}

struct simulation *simulation_new(const struct simulated_mount *mount, uint32_t seed)
{
	static const struct rule_result no_rule = {
		.settings.demote_after_ns = CONFIG_NEVER_NS,
		.from = {[RULE_HOT_QUOTA] = NO_RULE, [RULE_WARM_QUOTA] = NO_RULE},
	};
	struct simulation *simulation = g_new0(struct simulation, 1);
	simulation->mount = *mount;
	if (!mount->rule_results) {
		simulation->mount.rule_results = &no_rule;
		simulation->mount.rule_result_count = 1;
	}
	simulation->files = g_new0(struct file_state, mount->file_count);
	for (uint32_t file = 0; file < mount->file_count; file++)
		simulation->files[file] = (struct file_state){
			mount->files[file].form == SIMULATED_CHUNKED ? g_new0(struct chunks, 1) : NULL,
			.tier = TIER_COLD, .idle_link.data = GUINT_TO_POINTER(file)};
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		simulation->tiers[tier].residents = g_array_new(false, false, sizeof(uint32_t));
		for (int rule = 0; rule < CONFIG_RULES_MAX; rule++)
			simulation->quotas[tier][rule].residents =
				g_array_new(false, false, sizeof(uint32_t));
		rooms_size(simulation, tier);
	}
	simulation->idle = g_new0(GQueue, simulation->mount.rule_result_count);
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
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		g_array_unref(simulation->tiers[tier].residents);
		for (int rule = 0; rule < CONFIG_RULES_MAX; rule++)
			g_array_unref(simulation->quotas[tier][rule].residents);
	}
	for (uint32_t file = 0; file < simulation->mount.file_count; file++) {
		g_autofree struct chunks *chunks = simulation->files[file].chunks;
		if (chunks)
			chunk_heat_free(chunks->heat);
	}
	g_free(simulation->idle);
	g_free(simulation->files);
	g_free(simulation);
}

struct heat_tree *simulation_tree(struct simulation *simulation)
{
	return simulation->tree;
}

enum tier simulation_where(const struct simulation *simulation, uint32_t file)
{
	const struct chunks *chunks = simulation->files[file].chunks;
	if (!chunks)
		return simulation->files[file].tier;
	if (chunks->held[TIER_HOT] + chunks->held[TIER_WARM] <
	    simulated_chunks(&simulation->mount.files[file]))
		return TIER_COLD;
	return chunks->held[TIER_WARM] ? TIER_WARM : TIER_HOT;
}

struct simulated_counts simulation_take_counts(struct simulation *simulation)
{
	struct simulated_counts counts = simulation->counts;
	simulation->counts = (struct simulated_counts){0};
	return counts;
}

static uint64_t disk_bytes(const struct simulation *simulation, uint32_t file)
{
	return simulated_disk_bytes(&simulation->mount.files[file]);
}

static const struct rule_result *rule_result_of(const struct simulation *simulation, uint32_t file)
{
	return &simulation->mount.rule_results[simulation->mount.files[file].rule_result];
}

/* Those of a chunk's file; NULL for anything but a chunk. */
static struct chunks *chunks_around(const struct simulation *simulation, uint32_t file)
{
	const struct simulated_file *chunk = &simulation->mount.files[file];
	return chunk->form == SIMULATED_CHUNK ? simulation->files[chunk->whole].chunks : NULL;
}

static double next_read_s(const struct simulation *simulation, uint32_t file)
{
	const struct simulated_file *known = &simulation->mount.files[file];
	const struct chunks *chunks = chunks_around(simulation, file);
	if (chunks && chunks->sampled)
		return chunk_heat_next_read_ticks(chunks->heat, known->chunk,
						  heat_last_tick(simulation->tree)) *
		       heat_tick_s(simulation->tree);
	return heat_next_read_s(simulation->tree, known->directory,
				&simulation->files[chunks ? known->whole : file].heat);
}

static struct newcomer newcomer_of(const struct simulation *simulation, uint32_t file)
{
	return (struct newcomer){.next_read_s = next_read_s(simulation, file)};
}

/* NULL if that limit does not apply to the file. */
static struct room *room_of(struct simulation *simulation, uint32_t file, enum tier tier, enum limit limit)
{
	if (limit == LIMIT_TIER)
		return &simulation->tiers[tier];
	const struct rule_result *rule_result = rule_result_of(simulation, file);
	int rule = rule_result->from[RULE_HOT_QUOTA + tier];
	return rule == NO_RULE || rule_result_pin(rule_result) == tier ? NULL
								       : &simulation->quotas[tier][rule];
}

/* NULL unless demote_after applies to the file. */
static GQueue *idle_queue(struct simulation *simulation, uint32_t file)
{
	const struct rule_result *rule_result = rule_result_of(simulation, file);
	bool expires = rule_result->settings.demote_after_ns != CONFIG_NEVER_NS &&
		       rule_result_pin(rule_result) == TIER_COLD;
	return expires ? &simulation->idle[rule_result - simulation->mount.rule_results] : NULL;
}

/* Takes or gives back the file's room on its tier. */
static void occupy(struct simulation *simulation, uint32_t file, bool take)
{
	struct file_state *state = &simulation->files[file];
	struct chunks *chunks = chunks_around(simulation, file);
	if (chunks)
		chunks->held[state->tier] += take ? 1 : UINT64_MAX;
	for (int limit = 0; limit < LIMITS; limit++) {
		struct room *room = room_of(simulation, file, state->tier, limit);
		if (room)
			room->used_bytes +=
				take ? disk_bytes(simulation, file) : -disk_bytes(simulation, file);
		if (!room || rule_result_pin(rule_result_of(simulation, file)) == state->tier)
			continue;
		if (take) {
			state->slot[limit] = room->residents->len;
			g_array_append_val(room->residents, file);
			continue;
		}
		uint32_t last = g_array_index(room->residents, uint32_t, room->residents->len - 1);
		simulation->files[last].slot[limit] = state->slot[limit];
		g_array_remove_index_fast(room->residents, state->slot[limit]);
	}
}

static void drop(struct simulation *simulation, uint32_t file)
{
	struct file_state *state = &simulation->files[file];
	if (state->tier != TIER_COLD)
		occupy(simulation, file, false);
	state->tier = TIER_COLD;
}

/* Restarts the file's demote_after. It stays in its queue until then, wherever it is. */
static void touch(struct simulation *simulation, uint32_t file)
{
	struct file_state *state = &simulation->files[file];
	GQueue *queue = idle_queue(simulation, file);
	state->used_s = simulation->now_s;
	if (!queue)
		return;
	if (state->idle_link.prev || queue->head == &state->idle_link)
		g_queue_unlink(queue, &state->idle_link);
	g_queue_push_tail_link(queue, &state->idle_link);
}

static void store(struct simulation *simulation, uint32_t file, enum tier tier)
{
	drop(simulation, file);
	simulation->files[file].tier = tier;
	occupy(simulation, file, true);
	touch(simulation, file);
	simulation->counts.written_bytes[tier] += simulation->mount.files[file].size_bytes;
}

/* Like the mount, it looks for idle files once a second. */
static void advance(struct simulation *simulation, double now_s)
{
	simulation->now_s = now_s;
	if (now_s - simulation->expired_s < 1)
		return;
	simulation->expired_s = now_s;
	for (uint32_t rule_result = 0; rule_result < simulation->mount.rule_result_count; rule_result++) {
		double after_s =
			(double)simulation->mount.rule_results[rule_result].settings.demote_after_ns / 1e9;
		GQueue *queue = &simulation->idle[rule_result];
		while (queue->head &&
		       now_s - simulation->files[GPOINTER_TO_UINT(queue->head->data)].used_s >= after_s)
			drop(simulation, GPOINTER_TO_UINT(g_queue_pop_head_link(queue)->data));
	}
}

struct search {
	struct simulation *simulation;
	const GArray *residents;
	GArray *victims;
};

static void search_sample(void *arg, struct victim_sample *sample)
{
	struct search *search = arg;
	struct simulation *simulation = search->simulation;
	while (search->residents->len && !victim_sample_is_full(sample)) {
		int slot = g_rand_int_range(simulation->random, 0, (int)search->residents->len);
		uint32_t file = g_array_index(search->residents, uint32_t, slot);
		victim_sample_add(sample,
				  &(struct victim){file, disk_bytes(simulation, file),
						   rule_result_of(simulation, file)->settings.priority,
						   next_read_s(simulation, file)});
	}
}

static void search_judged(void *arg, const struct victim_sample *sample, bool wins)
{
	struct search *search = arg;
	uint32_t file = (uint32_t)sample->first.id;
	if (!wins)
		return;
	occupy(search->simulation, file, false);
	g_array_append_val(search->victims, file);
}

/* Takes victims out of `room`, though they keep their tier, until the newcomer fits. */
static bool make_room(struct simulation *simulation, struct room *room, uint32_t file,
		      const struct newcomer *newcomer, GArray *victims)
{
	uint64_t needed_bytes = disk_bytes(simulation, file), wanted_bytes = room->used_bytes + needed_bytes;
	struct search search = {simulation, room->residents, victims};
	return room->capacity_bytes >= MAX(needed_bytes, 1) &&
	       victims_choose(newcomer, wanted_bytes - MIN(wanted_bytes, room->capacity_bytes),
			      &(struct residents){search_sample, search_judged, &search});
}

/* Moves `file` to `tier` and adds those it displaced to `victims`, which starts empty; or changes nothing. */
static bool admit(struct simulation *simulation, uint32_t file, enum tier tier, struct newcomer newcomer,
		  GArray *victims)
{
	const struct rule_result *rule_result = rule_result_of(simulation, file);
	if (!simulation->mount.capacity_bytes[tier] || !rule_result_allows(rule_result, tier) ||
	    (tier == TIER_HOT && rule_result_pin(rule_result) == TIER_WARM))
		return false;
	newcomer.priority = rule_result->settings.priority;
	newcomer.forced |= rule_result_pin(rule_result) == tier;

	bool fits = true;
	for (int limit = 0; limit < LIMITS && fits; limit++) {
		struct room *room = room_of(simulation, file, tier, limit);
		fits = !room || make_room(simulation, room, file, &newcomer, victims);
	}
	for (unsigned i = 0; i < victims->len; i++) {
		uint32_t victim = g_array_index(victims, uint32_t, i);
		if (fits)
			simulation->files[victim].tier = TIER_COLD;
		else
			occupy(simulation, victim, true);
	}
	if (fits)
		store(simulation, file, tier);
	else
		g_array_set_size(victims, 0);
	return fits;
}

static bool try_warm(struct simulation *simulation, uint32_t file, struct newcomer newcomer)
{
	g_autoptr(GArray) victims = g_array_new(false, false, sizeof(uint32_t));
	return admit(simulation, file, TIER_WARM, newcomer, victims);
}

/* Gives the file the best tier that it can get. */
static void place(struct simulation *simulation, uint32_t file, struct newcomer newcomer)
{
	enum tier was = simulation->files[file].tier;
	if (was == TIER_HOT)
		return;
	g_autoptr(GArray) victims = g_array_new(false, false, sizeof(uint32_t));
	bool on_hot = admit(simulation, file, TIER_HOT, newcomer, victims);
	if (on_hot && was == TIER_WARM)
		simulation->counts.moved_bytes += simulation->mount.files[file].size_bytes;
	if (!on_hot && was == TIER_COLD)
		try_warm(simulation, file, newcomer);
	for (unsigned i = 0; i < victims->len; i++) {
		uint32_t victim = g_array_index(victims, uint32_t, i);
		if (try_warm(simulation, victim, newcomer_of(simulation, victim)))
			simulation->counts.moved_bytes += simulation->mount.files[victim].size_bytes;
	}
}

static void hold(struct simulation *simulation, uint32_t file)
{
	heat_read(simulation->tree, simulation->mount.files[file].directory, &simulation->files[file].heat,
		  simulation->now_s);
	touch(simulation, file);
}

static void read_file(struct simulation *simulation, uint32_t file)
{
	const struct file_state *state = &simulation->files[file];
	simulated_count_read(&simulation->counts, &simulation->mount.files[file],
			     simulation_where(simulation, file), state->used);
	hold(simulation, file);
	if (!state->chunks)
		place(simulation, file, newcomer_of(simulation, file));
}

/* Notes a read of the chunk in its heat, unless it is part of a load of a file that can be whole. */
static struct newcomer weigh_chunk(struct simulation *simulation, const struct simulated_access *read)
{
	const struct simulated_file *chunk = &simulation->mount.files[read->file],
				    *whole = &simulation->mount.files[chunk->whole];
	const uint64_t *capacity_bytes = simulation->mount.capacity_bytes;
	struct chunks *chunks = chunks_around(simulation, read->file);
	if (read->way == SIMULATED_LOAD &&
	    whole->size_bytes <= MAX(capacity_bytes[TIER_HOT], capacity_bytes[TIER_WARM])) {
		chunks->sampled &= chunk->chunk < simulated_chunks(whole) / 2;
		return newcomer_of(simulation, chunk->whole);
	}
	if (!chunks->heat)
		chunks->heat =
			chunk_heat_new(simulated_chunks(whole),
				       (capacity_bytes[TIER_HOT] + capacity_bytes[TIER_WARM]) / CHUNK_BYTES);
	chunks->sampled = true;
	struct chunk_read noted = {chunk->chunk, heat_tick(simulation->tree, simulation->now_s),
				   simulation->files[read->file].tier != TIER_COLD,
				   chunks->held[TIER_HOT] + chunks->held[TIER_WARM]};
	return (struct newcomer){.next_read_s = chunk_heat_read(chunks->heat, &noted) *
						heat_tick_s(simulation->tree)};
}

static void read_chunk(struct simulation *simulation, const struct simulated_access *read)
{
	const struct simulated_file *chunk = &simulation->mount.files[read->file];
	const struct file_state *state = &simulation->files[read->file];
	const struct chunks *chunks = chunks_around(simulation, read->file);
	enum tier was = state->tier;
	struct newcomer newcomer = weigh_chunk(simulation, read);
	touch(simulation, read->file);
	/* Free room comes first, even on warm. */
	if (was == TIER_COLD)
		place(simulation, read->file, (struct newcomer){.next_read_s = INFINITY});
	if (state->tier == was && isfinite(newcomer.next_read_s))
		place(simulation, read->file, newcomer);
	bool kept = was == TIER_COLD && state->tier != TIER_COLD;
	if (kept && chunks->heat)
		chunk_heat_keep(chunks->heat, chunk->chunk);
	simulated_count_chunk_read(&simulation->counts, chunk, read, was, state->used, kept);
}

static void write_file(struct simulation *simulation, uint32_t file)
{
	simulated_count_upload(&simulation->counts, &simulation->mount, &simulation->mount.files[file]);
	drop(simulation, file);
	if (!simulation->files[file].chunks)
		place(simulation, file, (struct newcomer){.forced = true});
}

void simulation_access(struct simulation *simulation, const struct simulated_access *access)
{
	advance(simulation, access->time_s);
	if (access->kind == SIMULATED_HOLD)
		hold(simulation, access->file);
	else if (access->kind == SIMULATED_WRITE)
		write_file(simulation, access->file);
	else if (chunks_around(simulation, access->file))
		read_chunk(simulation, access);
	else
		read_file(simulation, access->file);
	simulation->files[access->file].used = true;
}

bool simulation_promote(struct simulation *simulation, uint32_t file, enum tier tier)
{
	if (tier == TIER_COLD || simulation->files[file].tier != TIER_COLD ||
	    simulation->files[file].chunks ||
	    simulation->tiers[tier].used_bytes + disk_bytes(simulation, file) >
		    simulation->tiers[tier].capacity_bytes)
		return false;
	simulated_count_fetch(&simulation->counts, &simulation->mount.files[file]);
	store(simulation, file, tier);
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
