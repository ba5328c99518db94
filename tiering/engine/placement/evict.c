#include "evict.h"

#include "chunk_move.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/room.h"
#include "engine/state/constraints.h"
#include "engine/versions/version_requests.h"
#include "index/contents.h"
#include "move.h"

#include <math.h>

/* How many residents to look at for one sample. A forced need goes on until it has found one. */
#define LOOKS_MAX 256
#define SKIPS_MAX 64

struct search {
	const struct eviction *eviction;
	GHashTable *chosen; /* The victims' inodes, each with its struct chosen_chunks. May be NULL. */
	GArray *victims;
	unsigned looks;
	struct victim_sample *sample;
};

static bool search_is_done(const struct search *search)
{
	return victim_sample_is_full(search->sample) || search->eviction->engine->stopping ||
	       (search->looks >= LOOKS_MAX && (search->sample->count || !search->eviction->need->forced));
}

static bool search_find_chunk(const struct search *search, const struct content *content, uint64_t held_bytes,
			      struct victim *ret)
{
	const struct eviction *eviction = search->eviction;
	const struct need *need = eviction->need;
	AUTO_FILE struct file *file = NULL;
	AUTO_CHUNK_MAP struct chunk_map *map = NULL;
	if ((need->ino == content->ino && !need->for_chunk && !need->forced) ||
	    file_get(eviction->engine, content->ino, &file) < 0 ||
	    chunk_map_of_partial(file, &map, &(struct error){""}) < 0 || !map)
		return false;
	return chunk_move_sample(
		map, eviction, content_chunks(held_bytes),
		search->chosen ? g_hash_table_lookup(search->chosen, GSIZE_TO_POINTER(content->ino)) : NULL,
		ret);
}

static bool search_may_take_whole(const struct search *search, const struct content *content)
{
	uint64_t spare_from_stamp = search->eviction->need->spare_from_stamp;
	if ((spare_from_stamp && content->copy.stamp >= spare_from_stamp) ||
	    (search->chosen && g_hash_table_contains(search->chosen, GSIZE_TO_POINTER(content->ino))))
		return false;
	AUTO_FILE struct file *file = file_find(search->eviction->engine, content->ino);
	return !file || !file->handles; /* I9 */
}

static void search_weigh(struct search *search, uint64_t id)
{
	const struct eviction *eviction = search->eviction;
	struct engine *engine = eviction->engine;
	struct content content;
	if (index_get_content(engine->index, id, &content) < 0 || !content_flushed(&content) || /* I2 */
	    !copy_is_in(&content.copy, eviction->tier) ||
	    (copy_is_whole(&content.copy) && !search_may_take_whole(search, &content)))
		return;
	struct constraints constraints = constraints_of(engine, content.ino);
	/* So much from its start has to stay. */
	uint64_t held_bytes = constraints.pin == eviction->tier ? constraints.pinned_bytes : 0;
	uint64_t requested_bytes = version_requests_held_bytes(engine, &content, eviction->tier);
	held_bytes = MAX(held_bytes, requested_bytes);
	if ((held_bytes && held_bytes >= content.size_bytes) ||
	    (requested_bytes && copy_is_whole(&content.copy)) ||
	    (eviction->quota_rule != NO_RULE &&
	     eviction->quota_rule != constraints_quota_rule(&constraints, eviction->tier)))
		return;

	struct victim victim = {content.ino, content.copy.disk_bytes, .next_read_s = NAN};
	if (content.copy.form == COPY_PARTIAL && !search_find_chunk(search, &content, held_bytes, &victim))
		return;
	victim.priority = constraints.rule_result.settings.priority;
	/* A file that has all of its chunks keeps them for as long as it would keep a whole copy. */
	if (isnan(victim.next_read_s) || content_tier(&content) != TIER_COLD)
		victim.next_read_s =
			fmin(victim.next_read_s, heat_table_content_next_read_s(engine, &content));
	victim_sample_add(search->sample, &victim);
}

static bool search_visit(void *arg, uint64_t id, uint64_t stamp)
{
	struct search *search = arg;
	search->looks++;
	search_weigh(search, id);
	return !search_is_done(search);
}

static void search_sample(void *arg, struct victim_sample *sample)
{
	struct search *search = arg;
	const struct eviction *eviction = search->eviction;
	struct engine *engine = eviction->engine;
	const struct drive *drives[TIER_DRIVES_MAX];
	unsigned count = 0;
	FOR_EACH_DRIVE_OF (drive, engine, eviction->tier)
		if (!eviction->drive || drive == eviction->drive)
			drives[count++] = drive;
	search->looks = 0;
	search->sample = sample;
	/* One such file may have half of the tier, and would seldom be drawn from among millions. */
	uint64_t sampled = chunk_map_any_sampled(engine);
	if (sampled)
		search_weigh(search, sampled);
	for (unsigned i = 0, first = g_random_int() >> 1; i < count && !search_is_done(search); i++) {
		unsigned number = drives[(first + i) % count]->number;
		index_scan_residents(engine->index, number, (uint64_t)g_random_int() << 32, search_visit,
				     search);
		if (!search_is_done(search))
			index_scan_residents(engine->index, number, 0, search_visit, search);
	}
}

bool evict_sample(const struct eviction *eviction, struct victim *ret)
{
	struct victim_sample sample = {0};
	search_sample(&(struct search){eviction}, &sample);
	*ret = sample.first;
	return sample.count;
}

bool evict_is_unlikely(const struct eviction *eviction)
{
	struct backoff *backoff = eviction->backoff;
	if (eviction->need->forced || backoff->skips <= 0 ||
	    rules_displaces(eviction->priority, eviction->need->next_read_s, backoff->priority,
			    backoff->next_read_s))
		return false;
	backoff->skips--;
	return true;
}

static void chosen_chunks_free(void *chunks)
{
	g_hash_table_unref(((struct chosen_chunks *)chunks)->numbers);
	g_free(chunks);
}

static void search_choose(struct search *search, const struct victim *victim)
{
	struct chosen_chunks *chunks = g_hash_table_lookup(search->chosen, GSIZE_TO_POINTER(victim->id));
	if (!chunks) {
		chunks = g_memdup2(&(struct chosen_chunks){g_hash_table_new(NULL, NULL)}, sizeof(*chunks));
		g_hash_table_insert(search->chosen, GSIZE_TO_POINTER(victim->id), chunks);
	}
	if (victim->is_chunk)
		g_hash_table_add(chunks->numbers, GSIZE_TO_POINTER(victim->chunk));
	g_array_append_vals(search->victims, victim, 1);
}

/* The sample is empty if all that it saw were pinned or in use. */
static void search_judged(void *arg, const struct victim_sample *sample, bool wins)
{
	struct search *search = arg;
	struct backoff *backoff = search->eviction->backoff;
	if (wins)
		search_choose(search, &sample->first);
	if (search->eviction->need->forced || (!sample->count && search->looks < LOOKS_MAX))
		return; /* Looking again costs little. */
	unsigned failures = wins ? 0 : backoff->failures + 1;
	backoff->failures = failures = MIN(failures, SKIPS_MAX * 8);
	backoff->skips = (int)failures / 8;
	backoff->priority = sample->count ? sample->first.priority : PRIORITY_PINNED;
	backoff->next_read_s = sample->first.next_read_s;
}

/* What a victim may displace on warm. False if it is not to go there. */
static bool victim_may_go_down(const struct eviction *eviction, const struct victim *victim, struct need *ret)
{
	const struct need *need = eviction->need;
	*ret = (struct need){
		.next_read_s = victim->next_read_s,
		.spare_from_stamp = need->spare_from_stamp,
		.unpaced = need->for_write && room_is_writing(eviction->engine),
	};
	return eviction->tier == TIER_HOT && !need->hurried;
}

static bool victim_move(const struct eviction *eviction, const struct victim *victim, struct file *file)
{
	struct error err;
	struct content content;
	struct need lower;
	if (index_get_content(eviction->engine->index, file->content, &content) < 0 ||
	    !copy_is_whole(&content.copy) || copy_tier(&content.copy) != eviction->tier ||
	    (eviction->drive && content.copy.drive != eviction->drive->number))
		return false;
	if (victim_may_go_down(eviction, victim, &lower)) {
		int r = move_copy(file, TIER_HOT, TIER_WARM, &lower, &err);
		if (r == 0 || r == -EBUSY)
			return r == 0;
	}
	return move_drop(file, eviction->tier, &err) == 0;
}

/* Evicts a whole file, or `count` chunks of one. Returns the bytes that have left. */
static uint64_t victims_evict(const struct eviction *eviction, const struct victim *victims, unsigned count)
{
	AUTO_FILE struct file *file = NULL;
	struct need lower;
	if (file_get(eviction->engine, victims->id, &file) < 0)
		return 0;
	if (victims->is_chunk)
		return chunk_move_evict(file, eviction, victims, count,
					victim_may_go_down(eviction, victims, &lower) ? &lower : NULL);
	/* Two newcomers may have chosen it, and only one can have its room. */
	if (atomic_exchange(&file->evicting, true))
		return 0;
	bool gone = victim_move(eviction, victims, file);
	file->evicting = false;
	return gone ? victims->bytes : 0;
}

static int victim_compare_files(const void *one, const void *other)
{
	uint64_t a = ((const struct victim *)one)->id, b = ((const struct victim *)other)->id;
	return (a > b) - (a < b);
}

bool evict_bytes(const struct eviction *eviction, uint64_t bytes)
{
	if (evict_is_unlikely(eviction))
		return false;
	g_autoptr(GHashTable) chosen = g_hash_table_new_full(NULL, NULL, NULL, chosen_chunks_free);
	g_autoptr(GArray) victims = g_array_new(FALSE, FALSE, sizeof(struct victim));
	struct search search = {eviction, chosen, victims};
	const struct newcomer newcomer = {eviction->priority, eviction->need->next_read_s,
					  eviction->need->forced};
	while (bytes) {
		g_array_set_size(victims, 0);
		struct totals totals = index_totals(eviction->engine->index);
		struct copy_totals held =
			eviction->drive ? totals.drive[eviction->drive->number] : totals.tier[eviction->tier];
		if (held.used_bytes - held.unflushed_disk_bytes < bytes ||
		    !victims_choose(&newcomer, bytes,
				    &(struct residents){search_sample, search_judged, &search}))
			return false;
		g_array_sort(victims, victim_compare_files);
		const struct victim *all = (struct victim *)victims->data;
		for (unsigned first = 0, end; first < victims->len; first = end) {
			for (end = first + 1; end < victims->len && all[end].id == all[first].id;)
				end++;
			if (eviction->engine->stopping)
				return false;
			uint64_t gone_bytes = victims_evict(eviction, &all[first], end - first);
			bytes -= MIN(bytes, gone_bytes);
			if (gone_bytes && all[first].is_chunk) /* They no longer count among the file's. */
				g_hash_table_remove(chosen, GSIZE_TO_POINTER(all[first].id));
		}
	}
	return true;
}
