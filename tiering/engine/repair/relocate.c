#include "relocate.h"

#include "base/crash.h"
#include "engine/core/health.h"
#include "engine/core/marker.h"
#include "engine/tier_lock.h"
#include "engine/versions/version_move.h"
#include "findings.h"
#include "relocate_keys.h"

#include <fcntl.h>

struct relocating {
	const struct relocation *relocation;
	struct progress *progress;
	uint64_t faults;
};

static void relocate_note_fault(void *arg, const char *key, const char *fault)
{
	struct relocating *relocating = arg;
	bool force = relocating->relocation->force;
	relocating->faults++;
	finding_report(relocating->progress, key, force,
		       force ? "counts as changed outside" : "copy it again", "%s", fault);
}

static int relocate_finish(struct engine *engine, const char *cold, struct error *err)
{
	FOR_EACH_DRIVE (drive, engine) {
		struct marker marker;
		TRY(marker_read(drive->path, &marker, err));
		g_strlcpy(marker.cold, cold, sizeof(marker.cold));
		TRY(marker_write(drive->path, &marker, err));
		CRASH_POINT("relocate.tier");
	}
	{
		TRANSACTION(engine->index);
		struct meta meta;
		TRY(index_get_meta(engine->index, &meta));
		g_strlcpy(meta.cold, cold, sizeof(meta.cold));
		meta.cold_root = engine->store->origin.root;
		meta.cold_since_ns = engine->store->origin.since_ns;
		index_put_meta(engine->index, &meta);
		TRY(index_commit(engine->index, err));
	}
	return index_sync_all(engine->index, err);
}

int relocate_run(struct engine *engine, const struct relocation *relocation, struct progress *progress,
		 struct error *err)
{
	struct relocating relocating = {relocation, progress};
	struct relocation_check check = {relocation->quick, relocate_note_fault, &relocating, progress};
	g_autofree char *cold = marker_cold_name(engine->config);
	AUTO_CLOSE int spool_fd = open(engine->config->index_path, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (spool_fd < 0)
		return error_sys(err, -errno, "cannot make a temporary file in %s",
				 engine->config->index_path);
	TRY(health_check_cold(engine, err));
	TRY(relocate_keys_check(engine, &check, spool_fd, err));
	TRY(version_move_check(engine, &check, err));
	if (relocating.faults && !relocation->force)
		return error_set(
			err, -EBADMSG,
			"%s is not a whole copy: %" PRIu64
			" files are missing or differ, so nothing was changed. Copy again, with .tierfs; or "
			"give --force to take them as changes made there",
			cold, relocating.faults);

	g_autofree char *unfinished = g_build_filename(engine->config->index_path, RELOCATE_UNFINISHED, NULL);
	g_autoptr(GKeyFile) file = g_key_file_new();
	marker_set_text(file, "relocation", "cold", cold);
	TRY(marker_save(file, unfinished, err));
	CRASH_POINT("relocate.marked");
	TRY(relocate_keys_apply(engine, spool_fd, err));
	TRY(index_sync_all(engine->index, err)); /* I8 */
	TRY(version_move_apply(engine, err));
	TRY(relocate_keys_restore_attributes(engine, spool_fd, err));
	TRY(relocate_finish(engine, cold, err));
	CRASH_POINT("relocate.synced");
	if (unlink(unfinished) < 0)
		return error_sys(err, -errno, "cannot remove %s", unfinished);
	struct totals totals = index_totals(engine->index);
	if (totals.unlisted)
		error_set(&progress->note, 0,
			  "%" PRIu64 " directories had never been listed, so were not checked",
			  totals.unlisted);
	progress->report(progress);
	return 0;
}
