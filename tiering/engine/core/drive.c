#include "drive.h"

struct drive *drive_from(struct engine *engine, unsigned number, unsigned step)
{
	for (; number < DRIVES_MAX; number += step)
		if (engine->drives[number].local)
			return &engine->drives[number];
	return NULL;
}

struct drive_title drive_title(const struct drive *drive)
{
	struct drive_title title;
	if (drive->engine->tier[drive->tier].drives <= 1)
		g_snprintf(title.text, sizeof(title.text), "the %s tier", tier_name(drive->tier));
	else
		g_snprintf(title.text, sizeof(title.text), "the %s drive %s", tier_name(drive->tier),
			   drive->path ? drive->path : "that was left out");
	return title;
}

static uint64_t drive_capacity_bytes(const struct drive *drive, const struct config *config)
{
	return units_amount_bytes(config->local[drive->tier].capacity, drive->disk_bytes);
}

uint64_t drives_capacity_bytes(struct engine *engine, const struct config *config, enum tier tier)
{
	uint64_t bytes = 0;
	FOR_EACH_DRIVE_OF (drive, engine, tier)
		bytes += drive->drained ? 0 : drive_capacity_bytes(drive, config);
	return bytes;
}

void drives_set_capacities(struct engine *engine, const struct config *config)
{
	FOR_EACH_DRIVE (drive, engine)
		drive->capacity_bytes = drive_capacity_bytes(drive, config);
	for (int tier = 0; tier < LOCAL_TIERS; tier++)
		engine->tier[tier].capacity_bytes = drives_capacity_bytes(engine, config, tier);
}

bool drive_is_first_on_disk(const struct drive *drive)
{
	FOR_EACH_DRIVE_OF (other, drive->engine, drive->tier)
		if (other->disk == drive->disk)
			return other == drive;
	return true;
}

uint64_t drives_disk_bytes(struct engine *engine, enum tier tier)
{
	uint64_t bytes = 0;
	FOR_EACH_DRIVE_OF (drive, engine, tier)
		bytes += drive_is_first_on_disk(drive) ? drive->disk_bytes : 0;
	return bytes;
}
