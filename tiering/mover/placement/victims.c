#include "mover/placement/victims.h"

#include "mover/placement/move.h"
#include "mover/placement/warmth.h"
#include "mover/versions/datasets.h"

/* How many residents to look at for one sample. A forced need goes on until it has found one. */
#define LOOKS_MAX 256
#define SKIPS_MAX 64

struct search {
	const struct contest *contest;
	GHashTable *chosen; /* May be NULL. */
	unsigned looks, candidates;
	struct victim coldest;
};

static bool search_is_done(const struct search *search)
{
	return search->candidates >= HEAT_SAMPLE || search->contest->tiers->stopping ||
	       (search->looks >= LOOKS_MAX && (search->candidates || !search->contest->need->forced));
}

static void search_weigh(struct search *search, uint64_t id, uint64_t stamp)
{
	const struct contest *contest = search->contest;
	struct tiers *tiers = contest->tiers;
	struct content content;
	if ((contest->need->spare_from_stamp && stamp >= contest->need->spare_from_stamp) ||
	    (search->chosen && g_hash_table_contains(search->chosen, GSIZE_TO_POINTER(id))) ||
	    index_get_content(tiers->index, id, &content) < 0 || !content_flushed(&content)) /* I2 */
		return;
	AUTO_FILE struct file *file = files_find(tiers, content.ino);
	if (file && file->handles) /* I9 */
		return;
	struct standing standing = standing_of(tiers, content.ino);
	if (standing.pin == contest->tier || requests_hold(tiers, &content) ||
	    (contest->quota_rule != NO_RULE &&
	     contest->quota_rule != standing_quota_rule(&standing, contest->tier)))
		return;

	struct victim it = {content.ino, id, content.copy.disk_bytes, standing.ruling.settings.priority,
			    warmth_content_next_read_s(tiers, &content)};
	if (!search->candidates++ || rules_leaves_first(it.priority, it.next_read_s, search->coldest.priority,
							search->coldest.next_read_s))
		search->coldest = it;
}

static bool search_visit(void *arg, uint64_t id, uint64_t stamp)
{
	struct search *search = arg;
	search->looks++;
	search_weigh(search, id, stamp);
	return !search_is_done(search);
}

static bool search_sample(struct search *search)
{
	struct index *index = search->contest->tiers->index;
	search->looks = search->candidates = 0;
	index_scan_residents(index, search->contest->tier, (uint64_t)g_random_int() << 32, search_visit,
			     search);
	if (!search_is_done(search))
		index_scan_residents(index, search->contest->tier, 0, search_visit, search);
	return search->candidates;
}

bool victims_sample(const struct contest *contest, struct victim *ret)
{
	struct search search = {.contest = contest};
	bool found = search_sample(&search);
	*ret = search.coldest;
	return found;
}

bool victims_unlikely(const struct contest *contest)
{
	struct patience *patience = contest->patience;
	if (contest->need->forced || patience->skips <= 0 ||
	    rules_displaces(contest->priority, contest->need->next_read_s, patience->priority,
			    patience->next_read_s))
		return false;
	patience->skips--;
	return true;
}

/* Whether the newcomer beats the sample, which is empty if all that it saw were pinned or in use. */
static bool search_wins(const struct search *search)
{
	const struct contest *contest = search->contest;
	struct patience *patience = contest->patience;
	if (contest->need->forced)
		return search->candidates;
	if (!search->candidates && search->looks < LOOKS_MAX)
		return false; /* Looking again costs little. */
	struct victim rival =
		search->candidates ? search->coldest : (struct victim){.priority = PRIORITY_PINNED};
	bool wins = rules_displaces(contest->priority, contest->need->next_read_s, rival.priority,
				    rival.next_read_s) &&
		    search->candidates;
	unsigned failures = wins ? 0 : patience->failures + 1;
	patience->failures = failures = MIN(failures, SKIPS_MAX * 8);
	patience->skips = (int)failures / 8;
	patience->priority = rival.priority;
	patience->next_read_s = rival.next_read_s;
	return wins;
}

/* Adds victims until they hold `bytes`. False if there are not enough. */
static bool search_choose(struct search *search, uint64_t bytes, GArray *victims)
{
	g_array_set_size(victims, 0);
	for (uint64_t found_bytes = 0, misses = 0; found_bytes < bytes;) {
		bool found = search_sample(search);
		if (!search_wins(search)) {
			if (!found || ++misses > victims->len)
				return false;
			continue;
		}
		g_hash_table_add(search->chosen, GSIZE_TO_POINTER(search->coldest.content));
		g_array_append_val(victims, search->coldest);
		found_bytes += search->coldest.disk_bytes;
	}
	return true;
}

static bool victim_move(const struct contest *contest, const struct victim *victim, struct file *file)
{
	const struct need *need = contest->need;
	struct error err;
	struct content content;
	if (index_get_content(contest->tiers->index, victim->content, &content) < 0 ||
	    content.copy.form == COPY_NONE || content.copy.tier != contest->tier)
		return false;
	if (contest->tier == TIER_HOT && !need->hurried) {
		struct need lower = {
			.next_read_s = victim->next_read_s,
			.spare_from_stamp = need->spare_from_stamp,
			.unpaced = need->for_write && place_is_writing(contest->tiers),
		};
		int r = move_copy(file, TIER_HOT, TIER_WARM, &lower, &err);
		if (r == 0 || r == -EBUSY)
			return r == 0;
	}
	return move_drop(file, contest->tier, &err) == 0;
}

/* Two newcomers may have chosen it, and only one can have its room. */
static bool victim_evict(const struct contest *contest, const struct victim *victim)
{
	AUTO_FILE struct file *file = NULL;
	if (files_get(contest->tiers, victim->ino, &file) < 0 || atomic_exchange(&file->evicting, true))
		return false;
	bool gone = victim_move(contest, victim, file);
	file->evicting = false;
	return gone;
}

bool victims_evict(const struct contest *contest, uint64_t bytes)
{
	if (victims_unlikely(contest))
		return false;
	g_autoptr(GHashTable) chosen = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) victims = g_array_new(FALSE, FALSE, sizeof(struct victim));
	struct search search = {.contest = contest, .chosen = chosen};
	while (bytes) {
		struct totals totals = index_totals(contest->tiers->index);
		if (totals.tier[contest->tier].used_bytes - totals.tier[contest->tier].unflushed_disk_bytes <
			    bytes ||
		    !search_choose(&search, bytes, victims))
			return false;
		for (unsigned i = 0; i < victims->len; i++) {
			struct victim *victim = &g_array_index(victims, struct victim, i);
			if (contest->tiers->stopping)
				return false;
			if (victim_evict(contest, victim))
				bytes -= MIN(bytes, victim->disk_bytes);
		}
	}
	return true;
}
