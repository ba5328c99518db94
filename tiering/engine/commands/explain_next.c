#include "explain_next.h"

#include "enforce.h"
#include "engine/files/chunk_map.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/room.h"
#include "engine/placement/evict.h"
#include "engine/placement/need.h"
#include "engine/state/constraints.h"
#include "engine/state/delay.h"
#include "engine/state/names.h"
#include "engine/state/quota.h"
#include "engine/state/rights.h"
#include "engine/versions/version_requests.h"

struct explain_next {
	struct engine *engine;
	const struct rivals *rivals;
	const struct content *content;
	struct constraints constraints;
	double next_read_s;
	bool alone;
	GString *text;
	const struct caller *user;
};

#define SAY(explain_next, ...) g_string_append_printf((explain_next)->text, __VA_ARGS__)

struct rivals rivals_take(struct engine *engine)
{
	struct rivals rivals = {0};
	for (int tier = 0; tier < LOCAL_TIERS && engine_has_tier(engine, tier); tier++) {
		struct eviction eviction = {engine, tier, &(struct need){0}, .quota_rule = NO_RULE};
		rivals.room_bytes[tier] = room_tier_free_bytes(engine, tier);
		rivals.has_rival[tier] = evict_sample(&eviction, &rivals.rival[tier]);
	}
	return rivals;
}

static bool explain_next_may_enter(const struct explain_next *explain_next, enum tier tier)
{
	return engine_has_tier(explain_next->engine, tier) &&
	       constraints_allows(&explain_next->constraints, tier);
}

static bool explain_next_quota_is_full(const struct explain_next *explain_next, enum tier tier,
				       uint64_t bytes)
{
	int rule = constraints_quota_rule(&explain_next->constraints, tier);
	return rule != NO_RULE && quota_used_bytes(explain_next->engine, rule, tier) + bytes >
					  quota_bytes(explain_next->engine,
						      &explain_next->constraints.rule_result.settings, tier);
}

/* Says what a read would do about the tiers above `below`. */
static void explain_next_entry(struct explain_next *explain_next, enum tier below)
{
	const struct rivals *rivals = explain_next->rivals;
	const char *obstacle = "a rule keeps it from rising";
	for (enum tier tier = TIER_HOT; tier < below; tier++) {
		const struct victim *rival = &rivals->rival[tier];
		int priority = constraints_priority(&explain_next->constraints, tier);
		uint64_t bytes = local_disk_bytes(explain_next->content->size_bytes);
		if (!explain_next_may_enter(explain_next, tier))
			continue;
		if (bytes > room_tier_largest_bytes(explain_next->engine, tier)) {
			obstacle = "it is larger than any drive above it";
		} else if (explain_next_quota_is_full(explain_next, tier, bytes)) {
			obstacle = "its quota is full, so it rises only in place of a colder file under the "
				   "same quota";
		} else if (rivals->room_bytes[tier] >= (int64_t)bytes) {
			SAY(explain_next, "a read brings it to %s, which has room", tier_name(tier));
			return;
		} else if (!rivals->has_rival[tier]) {
			obstacle = "there is no room above it, where the files are pinned, open or unflushed";
		} else if (rules_displaces(priority, explain_next->next_read_s, rival->priority,
					   rival->next_read_s)) {
			SAY(explain_next, "a read brings it to %s, in place of a file %s", tier_name(tier),
			    priority > rival->priority ? "of lower priority" : "that is colder");
			return;
		} else {
			obstacle =
				priority < rival->priority
					? "there is no room above it, where the files have a higher priority"
					: "there is no room above it; it rises once it is read over twice as "
					  "often as a file there, or with 'tierfs promote'";
		}
	}
	SAY(explain_next, "%s", obstacle);
}

static void explain_next_pinned(struct explain_next *explain_next)
{
	const struct constraints *constraints = &explain_next->constraints;
	struct error trouble;
	g_autofree char *key = NULL;
	SAY(explain_next, "pinned to %s ", tier_name(constraints->pin));
	if (constraints->pinned_by != CALLER_OPERATOR)
		SAY(explain_next, "by uid %" PRIu32 " ", constraints->pinned_by);
	if (!constraints->pinned_ino)
		SAY(explain_next, "by a rule");
	else if (explain_next->alone && constraints->pinned_ino != explain_next->content->ino &&
		 names_key_of(explain_next->engine->index, constraints->pinned_ino, &key) == 0 &&
		 rights_may_see(explain_next->engine->index, explain_next->user, key))
		SAY(explain_next, "as part of %s, until 'tierfs unpin'", *key ? key : "the whole mount");
	else
		SAY(explain_next, "until 'tierfs unpin'");
	if (constraints->pinned_until_ns && explain_next->alone)
		SAY(explain_next, " or for %s more",
		    units_duration(constraints->pinned_until_ns - clock_wall_ns()).text);
	else if (constraints->pinned_until_ns)
		SAY(explain_next, " or the pin expires");
	if (constraints->pinned_bytes < explain_next->content->size_bytes)
		SAY(explain_next, "; the pin holds only its start, as no more fits or may be held");
	else if (content_tier(explain_next->content) != constraints->pin)
		SAY(explain_next, "; %s",
		    !explain_next->user && enforce_pin_trouble(explain_next->engine, &trouble)
			    ? trouble.text
			    : "it is on its way there");
}

/* Says what the rules do to a copy on this tier. False if it cannot stay at all. */
static bool explain_next_rules(struct explain_next *explain_next, enum tier tier)
{
	int64_t after_ns = explain_next->constraints.rule_result.settings.demote_after_ns;
	if (!constraints_allows(&explain_next->constraints, tier)) {
		SAY(explain_next, "a rule keeps it off %s, so it is about to leave", tier_name(tier));
		return false;
	}
	if (after_ns != CONFIG_NEVER_NS && explain_next->alone)
		SAY(explain_next, "goes to cold in %s unless it is used; ",
		    units_duration(
			    MAX(after_ns - enforce_idle_ns(explain_next->engine, explain_next->content), 0))
			    .text);
	else if (after_ns != CONFIG_NEVER_NS)
		SAY(explain_next, "goes to cold once unused for %s; ", units_duration(after_ns).text);
	return true;
}

static void explain_next_resident(struct explain_next *explain_next)
{
	enum tier tier = copy_tier(&explain_next->content->copy);
	if (!explain_next_rules(explain_next, tier))
		return;
	SAY(explain_next, "leaves %s when a hotter file, one of higher priority or a writer needs the room",
	    tier_name(tier));
	if (tier == TIER_WARM) {
		SAY(explain_next, "; ");
		explain_next_entry(explain_next, TIER_WARM);
	}
}

/* Says so if a chunk that is read would get free room. */
static bool explain_next_chunk_room(struct explain_next *explain_next)
{
	const struct content *content = explain_next->content;
	enum tier first = TIER_COLD;
	int64_t room_bytes = 0;
	for (enum tier tier = TIER_HOT; tier < LOCAL_TIERS; tier++) {
		if (!explain_next_may_enter(explain_next, tier) ||
		    explain_next->rivals->room_bytes[tier] < (int64_t)CHUNK_BYTES ||
		    explain_next_quota_is_full(explain_next, tier, CHUNK_BYTES))
			continue;
		first = MIN(first, tier);
		if (!explain_next_quota_is_full(explain_next, tier,
						content->size_bytes - content->copy.disk_bytes))
			room_bytes += explain_next->rivals->room_bytes[tier];
	}
	if (first == TIER_COLD)
		return false;
	SAY(explain_next, "a read brings its chunk to %s, which has room", tier_name(first));
	if (room_bytes + content->copy.disk_bytes >= content->size_bytes &&
	    explain_next->constraints.rule_result.settings.prefetch)
		SAY(explain_next, "; the rest fits, so random reads also fetch it in the background");
	return true;
}

/* Says what becomes of a chunk that is not on flash, if it is as hot as this. */
static void explain_next_chunk_entry(struct explain_next *explain_next, double next_read_s)
{
	const char *obstacle = "a rule keeps it from rising";
	if (explain_next_chunk_room(explain_next))
		return;
	for (enum tier tier = TIER_HOT; tier < LOCAL_TIERS; tier++) {
		const struct victim *rival = &explain_next->rivals->rival[tier];
		int priority = constraints_priority(&explain_next->constraints, tier);
		if (!explain_next_may_enter(explain_next, tier))
			continue;
		if (explain_next_quota_is_full(explain_next, tier, CHUNK_BYTES)) {
			obstacle = "its quota is full, so a chunk rises only in place of something colder "
				   "under it";
		} else if (!explain_next->rivals->has_rival[tier] || priority < rival->priority) {
			obstacle = "no more of it gets onto flash, where the files are pinned, open, "
				   "unflushed or of higher priority";
		} else if (rules_displaces(priority, next_read_s, rival->priority, rival->next_read_s)) {
			SAY(explain_next, "a chunk that is read again goes to %s, in place of something %s",
			    tier_name(tier), priority > rival->priority ? "of lower priority" : "colder");
			return;
		} else {
			obstacle = "flash is full, so a chunk gets in only once it is read over twice as "
				   "often as something there";
		}
	}
	SAY(explain_next, "%s", obstacle);
}

/* For a file that is kept in chunks, or could only be. `file` may be NULL. */
static void explain_next_chunks(struct explain_next *explain_next, struct file *file)
{
	const struct content *content = explain_next->content;
	double next_read_s = explain_next->next_read_s;
	bool silent = false;
	AUTO_CHUNK_MAP struct chunk_map *map = NULL;
	if (file && chunk_map_of_partial(file, &map, &(struct error){""}) == 0 && map) {
		LOCKED(chunk_map_lock(map));
		silent = map->sampled && chunk_map_is_silent(map);
		next_read_s = map->sampled ? chunk_map_mean_next_read_s(map) : next_read_s;
	}
	if (content->copy.form == COPY_NONE) {
		SAY(explain_next, "it is larger than any drive, so it is kept in chunks: ");
		explain_next_chunk_entry(explain_next, next_read_s);
		return;
	}
	enum tier tier = copy_is_in(&content->copy, TIER_HOT) ? TIER_HOT : TIER_WARM;
	if (copy_is_in(&content->copy, TIER_WARM) &&
	    !constraints_allows(&explain_next->constraints, TIER_WARM))
		tier = TIER_WARM;
	if (!explain_next_rules(explain_next, tier))
		return;
	if (version_requests_held_bytes(explain_next->engine, content, tier))
		SAY(explain_next,
		    "a request for a version holds chunks of it, until that is released or expires");
	else if (silent && content_tier(content) == TIER_COLD)
		SAY(explain_next, "it has fallen silent, so its chunks give way to whatever is being read");
	else
		SAY(explain_next, "its coldest chunks leave when something hotter or a writer needs the "
				  "room, even while it is open");
	if (content_tier(content) == TIER_COLD) {
		SAY(explain_next, "; ");
		explain_next_chunk_entry(explain_next, next_read_s);
	}
}

static bool explain_next_fits_a_drive(const struct explain_next *explain_next)
{
	return local_disk_bytes(explain_next->content->size_bytes) <=
	       MAX(room_tier_largest_bytes(explain_next->engine, TIER_HOT),
		   room_tier_largest_bytes(explain_next->engine, TIER_WARM));
}

char *explain_next_describe(struct engine *engine, const struct caller *user, const struct rivals *rivals,
			    const struct inode *inode, const struct content *content, double next_read_s,
			    bool alone)
{
	struct explain_next explain_next = {engine,
					    rivals,
					    content,
					    constraints_of(engine, inode->ino),
					    next_read_s,
					    alone,
					    g_string_new(NULL),
					    user};
	AUTO_FILE struct file *file = file_find(engine, inode->ino);
	if (!content_flushed(content))
		SAY(&explain_next, "%s",
		    delay_inode_is_scratch(engine, inode)
			    ? "scratch: never written back, so it stays on flash until it is removed"
			    : "not yet in the cold tier, so it stays until write-back or 'tierfs flush'");
	else if (explain_next.constraints.pin != TIER_COLD)
		explain_next_pinned(&explain_next);
	else if (content->copy.form == COPY_PARTIAL ||
		 (content->copy.form == COPY_NONE && !explain_next_fits_a_drive(&explain_next)))
		explain_next_chunks(&explain_next, file);
	else if (!copy_is_whole(&content->copy))
		explain_next_entry(&explain_next, TIER_COLD);
	else if (version_requests_hold(engine, content))
		SAY(&explain_next, "held by a request for a version, until that is released or expires");
	else if (file && file->handles)
		SAY(&explain_next, "open, so it stays until it is closed");
	else
		explain_next_resident(&explain_next);
	return g_string_free(explain_next.text, FALSE);
}
