#include "repin.h"

#include "bulk_move.h"
#include "engine/files/room.h"
#include "pins.h"

/* So many failures have one cause, which the rest would meet too. */
#define FAILURES_MAX 32

struct repin {
	struct engine *engine;
	struct bulk_move *bulk_move;
	int64_t room_bytes[LOCAL_TIERS]; /* What the pinned files that are in place leave. */
	uint64_t astray_files, unfit_bytes[LOCAL_TIERS];
};

static int repin_count(void *arg, const struct inode *inode, const struct content *content,
		       const struct constraints *constraints)
{
	struct repin *repin = arg;
	enum tier pin = constraints->pin;
	if (bulk_move_needs_move(MOVE_PIN, pin, content))
		repin->astray_files += content_flushed(content);
	else
		repin->room_bytes[pin] -= (int64_t)MIN(content->copy.disk_bytes, constraints->pinned_bytes);
	return 0;
}

static int repin_start(void *arg, const struct inode *inode, const struct content *content,
		       const struct constraints *constraints)
{
	struct repin *repin = arg;
	enum tier pin = constraints->pin;
	uint64_t bytes = bulk_move_disk_bytes(content, pin),
		 held_bytes = MIN(bytes, constraints->pinned_bytes);
	if (pins_are_being_moved(repin->engine))
		return -ECANCELED;
	if (!bulk_move_needs_move(MOVE_PIN, pin, content) || !content_flushed(content) ||
	    bulk_move_failures(repin->bulk_move) >= FAILURES_MAX)
		return 0;
	if ((int64_t)held_bytes > repin->room_bytes[pin]) { /* Its start gets what writers do not need. */
		int64_t left_bytes =
			repin->room_bytes[pin] - (int64_t)room_tier_headroom_bytes(repin->engine, pin);
		uint64_t start_bytes = (uint64_t)MAX(left_bytes, 0) / CHUNK_BYTES * CHUNK_BYTES;
		repin->unfit_bytes[pin] += held_bytes - start_bytes;
		held_bytes = start_bytes;
	}
	repin->room_bytes[pin] -= (int64_t)held_bytes;
	if (held_bytes == bytes)
		return bulk_move_add(repin->bulk_move, MOVE_PIN, pin, content);
	return copy_tier_bytes(&content->copy, pin) < held_bytes
		       ? bulk_move_add_start(repin->bulk_move, MOVE_PIN, pin, content, held_bytes)
		       : 0;
}

int repin_run(struct engine *engine, struct error *err)
{
	struct progress progress = {.report = progress_unwatched};
	AUTO_BULK_MOVE struct bulk_move *bulk_move = bulk_move_new(engine, 0, &progress);
	struct repin repin = {engine, bulk_move};
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		repin.room_bytes[tier] = (int64_t)room_tier_high_bytes(engine, tier);
	TRY(pins_walk(engine, true, repin_count, &repin, &progress, err));
	if (repin.astray_files)
		TRY(pins_walk(engine, true, repin_start, &repin, &progress, err));
	TRY(bulk_move_finish(bulk_move, 0, err));
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		if (repin.unfit_bytes[tier])
			return error_set(err, -ENOSPC,
					 "%s of what is pinned to %s does not fit its %s; pin less",
					 units_size(repin.unfit_bytes[tier]).text, tier_name(tier),
					 units_size(room_tier_high_bytes(engine, tier)).text);
	return 0;
}
