#include "policy/replay.h"

#include "policy/baselines.h"
#include "replay_chunks.h"

/* Flash is taken in blocks of this size. */
#define BLOCK_BYTES 4096
#define AGE_S_MAX 9e9
#define SEED 1

/* The heat tree keeps 0 for the root's parent. */
static uint64_t directory_id(uint32_t place)
{
	return (uint64_t)place + 1;
}

/* Files that the same rules decide for share a rule result. Returns its place. */
static uint32_t replay_intern(struct replay *replay, GHashTable *places,
			      const struct rule_result *rule_result)
{
	g_autoptr(GBytes) from = g_bytes_new(rule_result->from, sizeof(rule_result->from));
	void *place;
	if (g_hash_table_lookup_extended(places, from, NULL, &place))
		return GPOINTER_TO_UINT(place);
	g_hash_table_insert(places, g_steal_pointer(&from), GUINT_TO_POINTER(replay->rule_results->len));
	g_array_append_vals(replay->rule_results, rule_result, 1);
	return replay->rule_results->len - 1;
}

static void replay_describe_file(struct replay *replay, const struct trace_access *first,
				 const struct rules *rules, GHashTable *places)
{
	const struct trace_file *traced =
		&g_array_index(replay->trace->files, struct trace_file, first->file);
	g_autofree char *key = traced->name[0] && rules_give(rules, UINT32_MAX)
				       ? trace_key(replay->trace, first->file)
				       : NULL;
	double age_s = CLAMP(first->time_s - (double)traced->mtime_s, 0, AGE_S_MAX);
	struct rule_subject subject = {key, traced->size_bytes, (int64_t)(age_s * 1e9)};
	struct rule_result rule_result = rules_apply(rules, key ? &subject : NULL);

	struct simulated_file *file = &g_array_index(replay->files, struct simulated_file, first->file);
	*file = (struct simulated_file){
		.directory = directory_id(traced->directory),
		.size_bytes = traced->size_bytes,
		.slack_bytes = (uint32_t)(-traced->size_bytes % BLOCK_BYTES),
		.rule_result = replay_intern(replay, places, &rule_result),
		.form = traced->ranged ? SIMULATED_CHUNKED : SIMULATED_WHOLE,
	};
}

static void replay_add_access(struct replay *replay, struct replay_chunks *chunks,
			      const struct trace_access *access)
{
	const struct trace_file *file = &g_array_index(replay->trace->files, struct trace_file, access->file);
	bool whole = access->kind <= TRACE_READ_COLD, opens = whole || access->kind == TRACE_OPEN;
	uint64_t bytes = whole ? file->size_bytes : access->bytes;
	replay->reads += opens;
	replay->writes += access->kind == TRACE_WRITE;
	replay->ranges += access->kind == TRACE_RANGE;
	replay->read_bytes += bytes;
	replay->recorded_hits += opens && access->tier != TIER_COLD;
	replay->recorded_hit_bytes += access->tier != TIER_COLD ? bytes : 0;
	if (access->kind == TRACE_RANGE) {
		replay_chunks_add_range(chunks, access);
		return;
	}
	struct simulated_access added = {access->file,
					 opens                         ? SIMULATED_READ
					 : access->kind == TRACE_WRITE ? SIMULATED_WRITE
								       : SIMULATED_HOLD,
					 access->time_s};
	g_array_append_val(replay->accesses, added);
	if (file->ranged && (whole || access->kind == TRACE_WRITE))
		replay_chunks_add_whole(chunks, access);
}

static void replay_measure(struct replay *replay)
{
	g_autofree bool *seen = g_new0(bool, replay->files->len);
	for (unsigned i = 0; i < replay->accesses->len; i++) {
		const struct simulated_access *access =
			&g_array_index(replay->accesses, struct simulated_access, i);
		const struct simulated_file *file =
			&g_array_index(replay->files, struct simulated_file, access->file);
		if (seen[access->file])
			continue;
		seen[access->file] = true;
		replay->disk_bytes += simulated_disk_bytes(file);
		enum tier pin = rule_result_pin(
			&g_array_index(replay->rule_results, struct rule_result, file->rule_result));
		if (pin == TIER_COLD)
			continue;
		replay->pinned_bytes[pin] += simulated_disk_bytes(file);
		if (access->kind != SIMULATED_WRITE)
			g_array_append_val(replay->pinned, access->file);
	}
}

struct replay *replay_new(const struct trace *trace, const struct config *config)
{
	struct replay *replay = g_new(struct replay, 1);
	*replay = (struct replay){
		.trace = trace,
		.filled_share = (config->low_watermark_percent > 0 ? config->low_watermark_percent
								   : config->high_watermark_percent) /
				100,
		.files = g_array_new(false, true, sizeof(struct simulated_file)),
		.rule_results = g_array_new(false, false, sizeof(struct rule_result)),
		.accesses = g_array_new(false, false, sizeof(struct simulated_access)),
		.pinned = g_array_new(false, false, sizeof(uint32_t)),
	};
	g_array_set_size(replay->files, trace->files->len);
	g_autoptr(GHashTable) places =
		g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
	struct rules *rules = rules_new(config);
	struct replay_chunks *chunks = replay_chunks_new(replay);
	for (unsigned i = 0; i < trace->accesses->len; i++) {
		const struct trace_access *access = &g_array_index(trace->accesses, struct trace_access, i);
		if (!g_array_index(replay->files, struct simulated_file, access->file).directory)
			replay_describe_file(replay, access, rules, places);
		replay_add_access(replay, chunks, access);
	}
	replay_chunks_free(chunks);
	rules_free(rules);
	replay_measure(replay);
	return replay;
}

void replay_free(struct replay *replay)
{
	g_array_unref(replay->files);
	g_array_unref(replay->rule_results);
	g_array_unref(replay->accesses);
	g_array_unref(replay->pinned);
	g_free(replay);
}

uint64_t replay_reads_in_opens(const struct replay *replay, uint64_t opens)
{
	uint64_t reads = 0;
	for (unsigned i = 0; i < replay->accesses->len; i++) {
		const struct simulated_access *access =
			&g_array_index(replay->accesses, struct simulated_access, i);
		if (access->kind != SIMULATED_READ)
			continue;
		if (access->file < replay->trace->files->len && !opens--)
			break;
		reads++;
	}
	return reads;
}

uint64_t replay_count_reads(const struct replay *replay)
{
	return replay_reads_in_opens(replay, UINT64_MAX);
}

/* A trace names only the directories that were used. Under each, one more stands for all the others. */
static void replay_plant(const struct trace *trace, struct heat_tree *tree)
{
	uint32_t count = trace->directories->len;
	g_autofree uint64_t *traced_files = g_new0(uint64_t, count), *below_files = g_new0(uint64_t, count);
	for (unsigned i = 0; i < trace->files->len; i++)
		traced_files[g_array_index(trace->files, struct trace_file, i).directory]++;
	for (uint32_t i = count; i-- > 0;) {
		const struct trace_directory *directory =
			&g_array_index(trace->directories, struct trace_directory, i);
		uint64_t files = MAX(directory->files, traced_files[i]), known = files + below_files[i];
		heat_tree_set(tree, directory_id(i), i ? directory_id(directory->parent) : 0, files);
		if (directory->tree_files > known)
			heat_tree_set(tree, directory_id(i) + count, directory_id(i),
				      directory->tree_files - known);
		below_files[directory->parent] += MAX(directory->tree_files, known);
	}
}

static struct simulated_counts replay_simulate(const struct replay *replay,
					       const struct simulated_mount *mount, size_t skipped)
{
	struct simulation *simulation = simulation_new(mount, SEED);
	replay_plant(replay->trace, simulation_tree(simulation));
	for (unsigned i = 0; i < replay->pinned->len; i++) {
		uint32_t file = g_array_index(replay->pinned, uint32_t, i);
		simulation_promote(simulation, file,
				   rule_result_pin(&mount->rule_results[mount->files[file].rule_result]));
	}
	for (size_t i = 0; i < replay->accesses->len; i++) {
		simulation_access(simulation, &g_array_index(replay->accesses, struct simulated_access, i));
		if (i + 1 == skipped)
			simulation_take_counts(simulation);
	}
	struct simulated_counts counts = simulation_take_counts(simulation);
	simulation_free(simulation);
	return counts;
}

struct simulated_counts replay_run(const struct replay *replay, enum replay_method method,
				   const uint64_t capacity_bytes[LOCAL_TIERS], uint64_t skip)
{
	struct simulated_mount mount = {
		.files = (const void *)replay->files->data,
		.file_count = replay->files->len,
		.rule_results = (const void *)replay->rule_results->data,
		.rule_result_count = replay->rule_results->len,
	};
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		mount.capacity_bytes[tier] = (uint64_t)((double)capacity_bytes[tier] * replay->filled_share);

	const struct simulated_access *accesses = (const void *)replay->accesses->data;
	size_t skipped = 0;
	for (uint64_t reads = 0; reads < skip && skipped < replay->accesses->len; skipped++)
		reads += accesses[skipped].kind == SIMULATED_READ;
	if (method == REPLAY_TIERFS)
		return replay_simulate(replay, &mount, skipped);
	return baseline_replay(method == REPLAY_LRU ? BASELINE_LRU : BASELINE_OPTIMAL, &mount, accesses,
			       replay->accesses->len, skipped);
}
