#include "mover/placement/outlook.h"

#include "mover/namespace/names.h"
#include "mover/placement/patrol.h"
#include "mover/writeback/delay.h"

struct outlook {
	struct tiers *tiers;
	const struct prospect *prospect;
	const struct content *content;
	struct standing standing;
	double next_read_s;
	bool alone;
	GString *text;
};

#define SAY(outlook, ...) g_string_append_printf((outlook)->text, __VA_ARGS__)

struct prospect prospect_take(struct tiers *tiers)
{
	struct prospect prospect = {0};
	for (int tier = 0; tier < LOCAL_TIERS && tiers->tier[tier].local; tier++) {
		struct contest contest = {tiers, tier, &(struct need){0}, .quota_rule = NO_RULE};
		prospect.room_bytes[tier] = place_room_bytes(tiers, tier);
		prospect.has_rival[tier] = victims_sample(&contest, &prospect.rival[tier]);
	}
	return prospect;
}

static bool outlook_may_enter(const struct outlook *outlook, enum tier tier)
{
	return outlook->tiers->tier[tier].local && standing_allows(&outlook->standing, tier);
}

static bool outlook_quota_is_full(const struct outlook *outlook, enum tier tier)
{
	int rule = standing_quota_rule(&outlook->standing, tier);
	return rule != NO_RULE &&
	       quota_used_bytes(outlook->tiers, rule, tier) + local_disk_bytes(outlook->content->size_bytes) >
		       quota_bytes(outlook->tiers, &outlook->standing.ruling.settings, tier);
}

/* Says what a read would do about the tiers above `below`. */
static void outlook_entry(struct outlook *outlook, enum tier below)
{
	const struct prospect *prospect = outlook->prospect;
	const char *obstacle = "a rule keeps it from rising";
	for (enum tier tier = TIER_HOT; tier < below; tier++) {
		const struct victim *rival = &prospect->rival[tier];
		int priority = standing_priority(&outlook->standing, tier);
		uint64_t bytes = local_disk_bytes(outlook->content->size_bytes);
		if (!outlook_may_enter(outlook, tier))
			continue;
		if (bytes > outlook->tiers->tier[tier].capacity_bytes) {
			obstacle = "it is larger than the tier, so a read can keep only a part of it";
		} else if (outlook_quota_is_full(outlook, tier)) {
			obstacle = "its quota is full, so it rises only in place of a colder file under the "
				   "same quota";
		} else if (prospect->room_bytes[tier] >= (int64_t)bytes) {
			SAY(outlook, "a read brings it to %s, which has room", tier_name(tier));
			return;
		} else if (!prospect->has_rival[tier]) {
			obstacle = "there is no room above it, where the files are pinned, open or unflushed";
		} else if (rules_displaces(priority, outlook->next_read_s, rival->priority,
					   rival->next_read_s)) {
			SAY(outlook, "a read brings it to %s, in place of a file %s", tier_name(tier),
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
	SAY(outlook, "%s", obstacle);
}

static void outlook_pinned(struct outlook *outlook)
{
	const struct standing *standing = &outlook->standing;
	const struct copy *copy = &outlook->content->copy;
	struct error trouble;
	g_autofree char *key = NULL;
	SAY(outlook, "pinned to %s ", tier_name(standing->pin));
	if (!standing->pinned_ino)
		SAY(outlook, "by a rule");
	else if (outlook->alone && standing->pinned_ino != outlook->content->ino &&
		 names_key_of(outlook->tiers->index, standing->pinned_ino, &key) == 0)
		SAY(outlook, "as part of %s, until 'tierfs unpin'", *key ? key : "the whole mount");
	else
		SAY(outlook, "until 'tierfs unpin'");
	if (standing->pinned_until_ns && outlook->alone)
		SAY(outlook, " or for %s more",
		    units_duration(standing->pinned_until_ns - clock_wall_ns()).text);
	else if (standing->pinned_until_ns)
		SAY(outlook, " or the pin expires");
	if (!copy_is_whole(copy) || copy->tier != standing->pin)
		SAY(outlook, "; %s",
		    patrol_pin_trouble(outlook->tiers, &trouble) ? trouble.text : "it is on its way there");
}

static void outlook_resident(struct outlook *outlook)
{
	enum tier tier = outlook->content->copy.tier;
	int64_t after_ns = outlook->standing.ruling.settings.demote_after_ns;
	if (!standing_allows(&outlook->standing, tier)) {
		SAY(outlook, "a rule keeps it off %s, so it is about to leave", tier_name(tier));
		return;
	}
	if (after_ns != CONFIG_NEVER_NS && outlook->alone)
		SAY(outlook, "goes to cold in %s unless it is used; ",
		    units_duration(MAX(after_ns - patrol_idle_ns(outlook->tiers, outlook->content), 0)).text);
	else if (after_ns != CONFIG_NEVER_NS)
		SAY(outlook, "goes to cold once unused for %s; ", units_duration(after_ns).text);
	SAY(outlook, "leaves %s when a hotter file, one of higher priority or a writer needs the room",
	    tier_name(tier));
	if (tier == TIER_WARM) {
		SAY(outlook, "; ");
		outlook_entry(outlook, TIER_WARM);
	}
}

char *outlook_describe(struct tiers *tiers, const struct prospect *prospect, const struct inode *inode,
		       const struct content *content, double next_read_s, bool alone)
{
	struct outlook outlook = {tiers,       prospect, content,           standing_of(tiers, inode->ino),
				  next_read_s, alone,    g_string_new(NULL)};
	AUTO_FILE struct file *file = files_find(tiers, inode->ino);
	if (!content_flushed(content))
		SAY(&outlook, "%s",
		    delay_inode_is_scratch(tiers, inode)
			    ? "scratch: never written back, so it stays on flash until it is removed"
			    : "not yet in the cold tier, so it stays until write-back or 'tierfs flush'");
	else if (outlook.standing.pin != TIER_COLD)
		outlook_pinned(&outlook);
	else if (!copy_is_whole(&content->copy))
		outlook_entry(&outlook, TIER_COLD);
	else if (file && file->handles)
		SAY(&outlook, "open, so it stays until it is closed");
	else
		outlook_resident(&outlook);
	return g_string_free(outlook.text, FALSE);
}
