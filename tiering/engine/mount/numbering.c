#include "numbering.h"

#include <xxhash.h>

/* The ways to claim a number, the surest first. */
enum claim {
	CLAIM_BY_MARKER,
	CLAIM_BY_PATH,
	CLAIM_ANY,
	CLAIMS,
};

uint64_t numbering_path_hash(const char *path)
{
	return XXH3_64bits(path, strlen(path));
}

static bool numbering_fits(const struct candidate *candidate, const struct drive_record *record,
			   enum claim claim)
{
	if (claim == CLAIM_BY_MARKER)
		return candidate->marked && g_str_equal(candidate->marker.instance, record->instance);
	return claim == CLAIM_ANY || record->path_hash == numbering_path_hash(candidate->path);
}

static void numbering_claim(struct engine *engine, const struct meta *meta, struct candidate *candidate,
			    enum claim claim)
{
	for (unsigned number = candidate->tier; !candidate->drive && number < DRIVES_MAX;
	     number += LOCAL_TIERS) {
		struct drive *drive = &engine->drives[number];
		if (drive->path || !numbering_fits(candidate, &meta->drives[number], claim))
			continue;
		drive->path = candidate->path;
		drive->position = candidate->position;
		drive->handover = number < LOCAL_TIERS
					  ? &engine->handover->drives[number]
					  : &engine->further_handover->drives[number - LOCAL_TIERS];
		engine->tier[drive->tier].drives++;
		candidate->drive = drive;
	}
}

int numbering_assign(struct engine *engine, const struct meta *meta, struct candidate *candidates,
		     unsigned count, struct error *err)
{
	for (const struct candidate *one = candidates; one < candidates + count; one++)
		for (const struct candidate *other = candidates; one->marked && other < one; other++)
			if (other->marked && g_str_equal(one->marker.instance, other->marker.instance))
				return error_set(
					err, -EEXIST,
					"%s and %s are copies of one drive; leave one out, or empty it",
					other->path, one->path);
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		engine->drives[number] = (struct drive){engine, number, drive_number_tier(number)};
	for (enum claim claim = 0; claim < CLAIMS; claim++)
		for (unsigned i = 0; i < count; i++)
			numbering_claim(engine, meta, &candidates[i], claim);
	return 0;
}
