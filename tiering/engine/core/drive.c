#include "drive.h"

#include "base/config_drives.h"

struct drive *drive_from(struct engine *engine, unsigned number, unsigned step)
{
	for (; number < DRIVES_MAX; number += step)
		if (engine->drives[number].local)
			return &engine->drives[number];
	return NULL;
}

struct drive *drive_at(struct engine *engine, enum tier tier, unsigned position)
{
	FOR_EACH_DRIVE_OF (drive, engine, tier)
		if (drive->position == position)
			return drive;
	g_assert_not_reached();
}

struct drive_title drive_title(const struct drive *drive)
{
	struct drive_title title;
	if (!drive->path && drive->engine->tier[drive->tier].drives)
		g_snprintf(title.text, sizeof(title.text), "a %s drive that is no longer given",
			   tier_name(drive->tier));
	else if (drive->engine->tier[drive->tier].drives <= 1)
		g_snprintf(title.text, sizeof(title.text), "the %s tier", tier_name(drive->tier));
	else
		g_snprintf(title.text, sizeof(title.text), "the %s drive %s", tier_name(drive->tier),
			   drive->path);
	return title;
}

static void drives_divide(struct engine *engine, const struct config *config, enum tier tier,
			  uint64_t ret_bytes[TIER_DRIVES_MAX])
{
	struct config_disk disks[TIER_DRIVES_MAX] = {0};
	FOR_EACH_DRIVE_OF (drive, engine, tier)
		disks[drive->position] =
			(struct config_disk){drive->disk, drive->drained ? 0 : drive->disk_bytes};
	config_capacities(&config->local[tier], disks, ret_bytes);
}

uint64_t drives_capacity_bytes(struct engine *engine, const struct config *config, enum tier tier)
{
	uint64_t bytes = 0, each_bytes[TIER_DRIVES_MAX] = {0};
	drives_divide(engine, config, tier, each_bytes);
	FOR_EACH_DRIVE_OF (drive, engine, tier)
		bytes += MIN(each_bytes[drive->position], INT64_MAX - bytes);
	return bytes;
}

void drives_set_capacities(struct engine *engine, const struct config *config)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		uint64_t each_bytes[TIER_DRIVES_MAX] = {0};
		drives_divide(engine, config, tier, each_bytes);
		FOR_EACH_DRIVE_OF (drive, engine, tier)
			drive->capacity_bytes = each_bytes[drive->position];
		engine->tier[tier].capacity_bytes = drives_capacity_bytes(engine, config, tier);
	}
}

static bool drive_is_first_on_disk(const struct drive *drive)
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
