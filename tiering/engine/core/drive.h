/* drive: the directories that make up the hot and warm tiers. Policy speaks of tiers; copies, room and health
 * belong to drives. Which drives there are does not change while the engine is open.
 */
#pragma once

#include "engine.h"

/* The first attached drive among the numbers from `number` on, in steps of `step`; or NULL. */
struct drive *drive_from(struct engine *engine, unsigned number, unsigned step);

#define FOR_EACH_DRIVE(name, engine) \
	for (struct drive * (name) = drive_from(engine, 0, 1); (name); \
	     (name) = drive_from(engine, (name)->number + 1, 1))
#define FOR_EACH_DRIVE_OF(name, engine, tier) \
	for (struct drive * (name) = drive_from(engine, tier, LOCAL_TIERS); (name); \
	     (name) = drive_from(engine, (name)->number + LOCAL_TIERS, LOCAL_TIERS))

/* The one that has this place among its tier's paths. */
struct drive *drive_at(struct engine *engine, enum tier tier, unsigned position);

/* For messages: "the hot tier" if it is the only one there, and otherwise "the hot drive PATH". */
struct drive_title {
	char text[256];
};
struct drive_title drive_title(const struct drive *drive);

/* Gives each drive its capacity under these settings, and each tier the sum. */
void drives_set_capacities(struct engine *engine, const struct config *config);
/* What that would give the tier. */
uint64_t drives_capacity_bytes(struct engine *engine, const struct config *config, enum tier tier);
/* The size of the tier's filesystems, each counted once. */
uint64_t drives_disk_bytes(struct engine *engine, enum tier tier);

static inline struct copy_totals drive_totals(const struct drive *drive)
{
	return index_totals(drive->engine->index).drive[drive->number];
}

static inline void drive_note_read(struct drive *drive, uint64_t bytes)
{
	drive->read_bytes += bytes;
	drive->engine->tier[drive->tier].read_bytes += bytes;
}

static inline void drive_note_written(struct drive *drive, uint64_t bytes)
{
	drive->written_bytes += bytes;
	drive->engine->tier[drive->tier].written_bytes += bytes;
}
