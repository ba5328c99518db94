#include "evict.h"

#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/room.h"
#include "engine/state/constraints.h"
#include "engine/versions/version_requests.h"
#include "index/contents.h"
#include "move.h"

/* How many residents to look at for one sample. A forced need goes on until it has found one. */
#define LOOKS_MAX 256
#define SKIPS_MAX 64

struct search {
	const struct eviction *eviction;
	GHashTable *chosen; /* The victims' inodes. May be NULL. */
	GArray *victims;
	unsigned looks;
	struct victim_sample *sample;
};

static bool search_is_done(const struct search *search)
{
	return victim_sample_is_full(search->sample) || search->eviction->engine->stopping ||
	       (search->looks >= LOOKS_MAX && (search->sample->count || !search->eviction->need->forced));
}

static void search_weigh(struct search *search, uint64_t id, uint64_t stamp)
{
	const struct eviction *eviction = search->eviction;
	struct engine *engine = eviction->engine;
	struct content content;
	if ((eviction->need->spare_from_stamp && stamp >= eviction->need->spare_from_stamp) ||

	    index_get_content(engine->index, id, &content) < 0 || !content_flushed(&content) || /* I2 */
	    (search->chosen && g_hash_table_contains(search->chosen, GSIZE_TO_POINTER(content.ino))))
		return;
	AUTO_FILE struct file *file = file_find(engine, content.ino);
	if (file && file->handles) /* I9 */
		return;
	struct constraints constraints = constraints_of(engine, content.ino);
	if (constraints.pin == eviction->tier || version_requests_hold(engine, &content) ||
	    (eviction->quota_rule != NO_RULE &&
	     eviction->quota_rule != constraints_quota_rule(&constraints, eviction->tier)))
		return;

	victim_sample_add(search->sample, &(struct victim){content.ino, content.copy.disk_bytes,
							   constraints.rule_result.settings.priority,
							   heat_table_content_next_read_s(engine, &content)});
}

static bool search_visit(void *arg, uint64_t id, uint64_t stamp)
{
	struct search *search = arg;
	search->looks++;
	search_weigh(search, id, stamp);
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

/* The sample is empty if all that it saw were pinned or in use. */
static void search_judged(void *arg, const struct victim_sample *sample, bool wins)
{
	struct search *search = arg;
	struct backoff *backoff = search->eviction->backoff;
	if (wins) {
		g_hash_table_add(search->chosen, GSIZE_TO_POINTER(sample->first.id));
		g_array_append_val(search->victims, sample->first);
	}
	if (search->eviction->need->forced || (!sample->count && search->looks < LOOKS_MAX))
		return; /* Looking again costs little. */
	unsigned failures = wins ? 0 : backoff->failures + 1;
	backoff->failures = failures = MIN(failures, SKIPS_MAX * 8);
	backoff->skips = (int)failures / 8;
	backoff->priority = sample->count ? sample->first.priority : PRIORITY_PINNED;
	backoff->next_read_s = sample->first.next_read_s;
}

static bool victim_move(const struct eviction *eviction, const struct victim *victim, struct file *file)
{
	const struct need *need = eviction->need;
	struct error err;
	struct content content;
	if (index_get_content(eviction->engine->index, file->content, &content) < 0 ||
	    content.copy.form == COPY_NONE || copy_tier(&content.copy) != eviction->tier ||
	    (eviction->drive && content.copy.drive != eviction->drive->number))
		return false;
	if (eviction->tier == TIER_HOT && !need->hurried) {
		struct need lower = {
			.next_read_s = victim->next_read_s,
			.spare_from_stamp = need->spare_from_stamp,
			.unpaced = need->for_write && room_is_writing(eviction->engine),
		};
		int r = move_copy(file, TIER_HOT, TIER_WARM, &lower, &err);
		if (r == 0 || r == -EBUSY)
			return r == 0;
	}
	return move_drop(file, eviction->tier, &err) == 0;
}

/* Two newcomers may have chosen it, and only one can have its room. */
static bool victim_evict(const struct eviction *eviction, const struct victim *victim)
{
	AUTO_FILE struct file *file = NULL;
	if (file_get(eviction->engine, victim->id, &file) < 0 || atomic_exchange(&file->evicting, true))
		return false;
	bool gone = victim_move(eviction, victim, file);
	file->evicting = false;
	return gone;
}

bool evict_bytes(const struct eviction *eviction, uint64_t bytes)
{
	if (evict_is_unlikely(eviction))
		return false;
	g_autoptr(GHashTable) chosen = g_hash_table_new(NULL, NULL);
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
		for (unsigned i = 0; i < victims->len; i++) {
			struct victim *victim = &g_array_index(victims, struct victim, i);
			if (eviction->engine->stopping)
				return false;
			if (victim_evict(eviction, victim))
				bytes -= MIN(bytes, victim->bytes);
		}
	}
	return true;
}
