#include "verify_pack.h"

#include "engine/core/task_group.h"
#include "engine/versions/catalog.h"
#include "engine/versions/version_view.h"

#define RANGE_BYTES (8 * CHUNK_BYTES)

struct pack_survey {
	const struct pack *pack;
	struct task_group task_group;
	uint8_t *damaged; /* A bit for each block. No two ranges share a byte of it. */
};

struct survey_range {
	struct pack_survey *survey;
	uint64_t offset_bytes;
	size_t bytes;
};

static int survey_range(struct engine *engine, void *arg, struct error *err)
{
	const struct survey_range *range = arg;
	const struct pack *pack = range->survey->pack;
	AUTO_BUFFER struct buffer *buffer = budget_take(engine->budget, range->bytes, BUDGET_WAIT);
	int read = pack_read_stored(engine, pack, range->offset_bytes, buffer->data, range->bytes,
				    clock_steady_ns(), err);
	TRY(read == -ENOENT ? 0 : read);
	for (size_t at = 0; at < range->bytes; at += pack->block_bytes) {
		uint64_t block = (range->offset_bytes + at) / pack->block_bytes;
		int r = read < 0 ? -EBADMSG
				 : pack_check(pack, range->offset_bytes + at, buffer->data + at,
					      MIN(pack->block_bytes, range->bytes - at), err);
		TRY(r == -EBADMSG ? 0 : r);
		range->survey->damaged[block / 8] |= (r < 0) << (block % 8);
	}
	return 0;
}

static int survey_start(struct pack_survey *survey)
{
	uint64_t image_bytes = survey->pack->layout.image_bytes;
	for (uint64_t at = 0; at < image_bytes; at += RANGE_BYTES) {
		struct survey_range range = {survey, at, MIN(RANGE_BYTES, image_bytes - at)};
		TRY(task_group_add_part(&survey->task_group, survey_range, g_memdup2(&range, sizeof(range)),
					range.bytes));
	}
	return 0;
}

static bool survey_found_damage(const struct pack_survey *survey, uint64_t offset_bytes, uint64_t bytes)
{
	uint64_t block_bytes = survey->pack->block_bytes;
	for (uint64_t block = offset_bytes / block_bytes; bytes && block * block_bytes < offset_bytes + bytes;
	     block++)
		if (survey->damaged[block / 8] >> (block % 8) & 1)
			return true;
	return false;
}

int verify_pack(struct engine *engine, struct version *version, verdict_fn *report, struct progress *progress,
		struct error *err)
{
	const struct pack *pack = version->pack;
	g_autofree uint8_t *damaged = g_malloc0(pack->layout.image_bytes / pack->block_bytes / 8 + 1);
	struct pack_survey survey = {pack, task_group_begin(engine, progress), damaged};
	progress->total_bytes = pack->layout.image_bytes;
	TRY(task_group_end(&survey.task_group, survey_start(&survey), err));
	if (survey_found_damage(&survey, 0, pack->layout.metadata_bytes))
		report(progress, "", VERIFIED_NOT, "the metadata in its pack is damaged or missing");

	AUTO(version_view_clear) struct version_view view = {progress->user};
	for (uint64_t number = 0; number < version->manifest->entries; number++) {
		struct manifest_entry entry;
		uint64_t offset_bytes = 0;
		if (engine->stopping || !progress->report(progress))
			return -ECANCELED;
		if (manifest_get(version->manifest, number, &entry) < 0 ||
		    (S_ISREG(entry.attributes.mode) &&
		     erofs_find_file(pack->metadata_fd, number, &offset_bytes) < 0))
			return catalog_manifest_error(engine, err);
		if (!version_view_admits(&view, &entry) || !S_ISREG(entry.attributes.mode))
			continue;
		bool bad = survey_found_damage(&survey, offset_bytes, entry.size_bytes);
		progress->files++;
		report(progress, entry.path, bad ? VERIFIED_NOT : VERIFIED_BY_CHECKSUM,
		       bad ? "its part of the pack is damaged or missing" : NULL);
	}
	return 0;
}
