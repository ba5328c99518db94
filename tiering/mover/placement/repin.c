/* Bringing pinned files to their tier, when no order is doing so: a rule's, new ones, and lost copies. */
#include "mover/placement/convoy.h"
#include "mover/placement/pins.h"
#include "mover/placement/place.h"

/* So many failures have one cause, which the rest would meet too. */
#define FAILURES_MAX 32

struct repin {
	struct tiers *tiers;
	struct convoy *convoy;
	int64_t room_bytes[LOCAL_TIERS]; /* What the pinned files that are in place leave. */
	uint64_t astray_files, unfit_bytes[LOCAL_TIERS];
};

static int repin_count(void *arg, const struct inode *inode, const struct content *content, enum tier pin)
{
	struct repin *repin = arg;
	if (convoy_needs_move(ORDER_PIN, pin, content))
		repin->astray_files += content_flushed(content);
	else
		repin->room_bytes[pin] -= (int64_t)content->copy.disk_bytes;
	return 0;
}

static int repin_start(void *arg, const struct inode *inode, const struct content *content, enum tier pin)
{
	struct repin *repin = arg;
	uint64_t bytes = order_disk_bytes(content, pin);
	if (repin->tiers->pins->orders)
		return -ECANCELED;
	if (!convoy_needs_move(ORDER_PIN, pin, content) || !content_flushed(content) ||
	    convoy_failures(repin->convoy) >= FAILURES_MAX)
		return 0;
	if ((int64_t)bytes > repin->room_bytes[pin]) {
		repin->unfit_bytes[pin] += bytes;
		return 0;
	}
	repin->room_bytes[pin] -= (int64_t)bytes;
	return convoy_add(repin->convoy, ORDER_PIN, pin, content);
}

int order_restore_pins(struct tiers *tiers, struct error *err)
{
	struct progress progress = {.report = progress_unwatched};
	AUTO_CONVOY struct convoy *convoy = convoy_new(tiers, 0, &progress);
	struct repin repin = {tiers, convoy};
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		repin.room_bytes[tier] = (int64_t)place_high_bytes(tiers, tier);
	TRY(pins_walk(tiers, true, repin_count, &repin, &progress, err));
	if (repin.astray_files)
		TRY(pins_walk(tiers, true, repin_start, &repin, &progress, err));
	TRY(convoy_finish(convoy, 0, err));
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (repin.unfit_bytes[tier])
			return error_set(err, -ENOSPC,
					 "%s of what is pinned to %s does not fit its %s; pin less",
					 units_size(repin.unfit_bytes[tier]).text, tier_name(tier),
					 units_size(place_high_bytes(tiers, tier)).text);
	return 0;
}
