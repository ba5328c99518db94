#include "version_packing.h"

#include "engine/state/rights.h"
#include "engine/versions/catalog.h"
#include "engine/versions/kept_sweep.h"
#include "engine/versions/pack_sweep.h"
#include "pack_gather.h"

static int packing_run(struct engine *engine, struct version *version, struct progress *progress,
		       struct error *err)
{
	AUTO_PACK_WRITER struct pack_writer *writer = NULL;
	TRY(pack_writer_begin(engine, version, version->manifest, progress, &writer, err));
	AUTO_PACK_GATHER struct pack_gather *gather = pack_gather_new(engine, version, writer, progress);
	for (uint64_t number = 0; number < version->manifest->entries; number++) {
		struct manifest_entry entry;
		uint64_t offset_bytes;
		if (manifest_get(version->manifest, number, &entry) < 0)
			return catalog_manifest_error(engine, err);
		if (!S_ISREG(entry.attributes.mode))
			continue;
		TRY(pack_writer_find_file(writer, number, &offset_bytes, err));
		TRY(pack_gather_add(gather, number, &entry, offset_bytes, err));
	}
	TRY(pack_gather_flush(gather, err));
	return pack_writer_finish(writer, err);
}

int dataset_pack(struct engine *engine, struct version *version, struct progress *progress, struct error *err)
{
	const struct version_header *header = &version->header;
	if (progress->user && !(header->by_user && rights_owns(progress->user, header->creator)))
		return progress_refuse(progress, err, -EPERM,
				       "%s@%s was made by someone else; only they or root may pack it",
				       header->dataset, header->name);
	progress->files = progress->bytes = 0;
	progress->total_files = header->files;
	progress->total_bytes = header->bytes;
	int r = packing_run(engine, version, progress, err);
	progress->refused |= r == -ENOENT; /* It names a file of their own version. */

	/* What is not freed now is left for the next delete. */
	struct progress_part sweeping = progress_part_of(progress, NULL);
	AUTO_VERSION struct version *still = catalog_find_slot(engine, version->slot);
	if (!still) {
		pack_sweep(engine, &sweeping.progress, &(struct error){""});
		return progress_refuse(progress, err, -ENOENT, "%s@%s has just been deleted", header->dataset,
				       header->name);
	}
	TRY(r == -EALREADY ? 0 : r);
	kept_sweep(engine, &sweeping.progress, &(struct error){""});
	return 0;
}
