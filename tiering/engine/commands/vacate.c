#include "vacate.h"

#include "base/clock.h"
#include "base/pool.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/core/task_group.h"
#include "engine/files/copy.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/partial.h"
#include "engine/files/room.h"
#include "engine/files/sync.h"
#include "engine/files/trash.h"
#include "engine/placement/chunk_move.h"
#include "engine/placement/growth.h"
#include "engine/placement/move.h"

#include "engine/state/constraints.h"
#include "engine/state/names.h"
#include "engine/versions/version_requests.h"
#include "index/contents.h"
#include "tuning.h"

#define PAGE_CONTENTS 256
/* How long files that are in use are tried again, since the last one left. */
#define PATIENCE_NS (2 * NS_PER_S)
#define RETRY_US 100000

struct vacating {
	struct drive *drive;
	struct task_group task_group;
	struct lock lock;
	/* Moves that are under way count twice for a moment. So until a pass has moved nothing, none drops a
	 * copy or displaces one of its own. */
	bool may_drop;
	uint64_t began_stamp;
	struct error cause; /* Why one file of this pass is left. */
	bool busy;          /* Whether any may yet go. */
};

struct vacate_step {
	struct vacating *vacating;
	uint64_t id;
};

static int vacate_mark(struct drive *drive, bool drained, struct error *err)
{
	struct engine *engine = drive->engine;
	{
		TRANSACTION(engine->index);
		bool others = false;
		FOR_EACH_DRIVE_OF (other, engine, TIER_HOT)
			others |= other != drive && !other->drained;
		if (drained && !others)
			return error_set(err, -EINVAL,
					 "%s is the hot tier's last drive; mount again with another --hot "
					 "beside it first",
					 drive->path);
		struct meta meta;
		TRY(index_get_meta(engine->index, &meta));
		meta.drives[drive->number].drained = drained;
		index_put_meta(engine->index, &meta);
		TRY(index_commit(engine->index, err));
		drive->drained = drained;
	}
	tuning_reapply(engine);
	return index_sync_all(engine->index, err);
}

int vacate_undo(struct drive *drive, struct error *err)
{
	return vacate_mark(drive, false, err);
}

static int vacate_drop(struct file *file, const struct content *content, struct drive *drive,
		       struct error *err)
{
	if (content->copy.form == COPY_PARTIAL)
		return partial_drop(file, drive, 0, err);
	if (!health_drive_is_failing(drive, NULL))
		return move_drop(file, drive->tier, err);
	LOCKED(&file->lock); /* It cannot be asked whether the copy is mapped. */
	return file->handles ? error_set(err, -EBUSY, "it is open")
			     : copy_forget(file, content->copy.serial, err);
}

static int vacate_move(struct file *file, const struct content *content, struct drive *drive, enum tier to,
		       const struct need *need, struct error *err)
{
	return content->copy.form == COPY_PARTIAL ? chunk_move_part(file, drive, to, to, need, err)
						  : move_copy(file, drive->tier, to, need, err);
}

static int vacate_flushed(struct file *file, const struct content *content, const struct vacating *vacating,
			  struct error *err)
{
	struct engine *engine = file->engine;
	enum tier tier = vacating->drive->tier;
	bool held = constraints_of(engine, file->ino).pin == tier || version_requests_hold(engine, content);
	struct need need = {.next_read_s = heat_table_next_read_s(file),
			    .forced = held,
			    .uses_headroom = true,
			    .spare_from_stamp = vacating->may_drop ? 0 : vacating->began_stamp};
	int r = vacate_move(file, content, vacating->drive, tier, &need, err);
	if (r != -ENOSPC || !vacating->may_drop)
		return r == -ENOSPC ? -EBUSY : r;
	if (held)
		return error_set(err, r, "it is pinned or requested, and no other %s drive has room for it",
				 tier_name(tier));
	r = vacate_move(file, content, vacating->drive, room_other_tier(tier), &need, err);
	return r == -ENOSPC ? vacate_drop(file, content, vacating->drive, err) : r;
}

static int vacate_file(const struct vacating *vacating, struct file *file, const struct content *content,
		       struct error *err)
{
	struct drive *drive = vacating->drive;
	bool failing = health_drive_is_failing(drive, NULL);
	if (content_flushed(content))
		return failing ? vacate_drop(file, content, drive, err)
			       : vacate_flushed(file, content, vacating, err);
	if (failing)
		return error_set(
			err, -EIO,
			"it is unflushed, and the drive is failing; bring that back, or remove the file");
	return content->copy.form == COPY_PLAIN ? growth_carry_off(file, drive, err) : move_expand(file, err);
}

static int vacate_step_run(struct engine *engine, void *arg, struct error *unused)
{
	const struct vacate_step *step = arg;
	struct vacating *vacating = step->vacating;
	struct content content;
	struct error err = {""};
	AUTO_FILE struct file *file = NULL;
	if (!task_group_count(&vacating->task_group, 0, 0) ||
	    index_get_content(engine->index, step->id, &content) < 0 ||
	    !copy_is_on(&content.copy, vacating->drive->number) || file_get(engine, content.ino, &file) < 0)
		return 0;
	int r = vacate_file(vacating, file, &content, &err);
	if (r == 0) {
		task_group_count(&vacating->task_group, 1,
				 copy_drive_bytes(&content.copy, vacating->drive->number));
		return 0;
	}
	g_autofree char *key = NULL;
	names_key_of(engine->index, content.ino, &key);
	LOCKED(&vacating->lock);
	r = r == OUTDATED ? error_set(&err, -EBUSY, "it was changed meanwhile") : r;
	vacating->busy |= r == -EBUSY;
	if (!vacating->cause.text[0] || r != -EBUSY)
		error_set(&vacating->cause, r, "%s: %s", key ? key : "a removed file",
			  err.text[0] ? err.text : g_strerror(-r));
	return 0;
}

static bool vacate_collect(void *page, uint64_t id, uint64_t stamp)
{
	return g_array_append_val(page, id)->len < PAGE_CONTENTS;
}

static int vacate_pass(struct vacating *vacating, struct error *err)
{
	const struct drive *drive = vacating->drive;
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	uint64_t place = 0;
	do {
		g_array_set_size(page, 0);
		if (index_scan_residents(drive->engine->index, drive->number, place, vacate_collect, page) <
		    0)
			return error_sys(err, -EIO, "cannot read the index");
		for (unsigned i = 0; i < page->len; i++) {
			struct vacate_step step = {vacating, g_array_index(page, uint64_t, i)};
			TRY(task_group_add_part(&vacating->task_group, vacate_step_run,
						g_memdup2(&step, sizeof(step)), 0));
			place = index_resident_place(step.id);
		}
	} while (page->len == PAGE_CONTENTS);
	return 0;
}

static int vacate_copies(struct drive *drive, struct progress *progress, struct error *err)
{
	struct vacating vacating = {drive, task_group_begin(drive->engine, progress),
				    LOCK_OF_RANK(RANK_MODULE), .began_stamp = engine_new_id(drive->engine)};
	struct copy_totals left = drive_totals(drive);
	progress->total_files += left.files;
	progress->total_bytes += left.used_bytes;
	for (int64_t moved_ns = clock_steady_ns(); left.files; g_usleep(left.files ? RETRY_US : 0)) {
		uint64_t had_files = left.files;
		vacating.cause.text[0] = '\0';
		vacating.busy = false;
		TRY(task_group_end(&vacating.task_group, vacate_pass(&vacating, err), err));
		left = drive_totals(drive);
		bool was_sparing = !vacating.may_drop;
		vacating.may_drop |= left.files >= had_files;
		if (was_sparing || left.files < had_files)
			moved_ns = clock_steady_ns();
		else if ((vacating.cause.text[0] && !vacating.busy) ||
			 clock_steady_ns() - moved_ns > PATIENCE_NS)
			return error_set(err, -EBUSY,
					 "%" PRIu64 " %s still on %s, which takes no new ones; %s. Run this "
					 "again when that has changed",
					 left.files, left.files == 1 ? "file is" : "files are", drive->path,
					 vacating.cause.text[0] ? vacating.cause.text : "they are in use");
	}
	return 0;
}

/* The index is a directory that RocksDB has open, so it can move only between mounts. */
static void vacate_note_index(const struct drive *drive, struct progress *progress)
{
	const char *index = drive->engine->config->index_path;
	g_autofree char *inside = g_strconcat(drive->path, "/", NULL);
	FOR_EACH_DRIVE_OF (other, drive->engine, TIER_HOT) {
		if (!g_str_has_prefix(index, inside) || !room_takes_copies(other))
			continue;
		g_autofree char *path = g_build_filename(other->path, "index", NULL);
		g_autofree char *from = g_shell_quote(index), *to = g_shell_quote(path);
		error_set(&progress->note, 0, "the index is still there; after unmounting, run: mv %s %s",
			  from, to);
		return;
	}
}

int vacate_drive(struct drive *drive, struct progress *progress, struct error *err)
{
	struct engine *engine = drive->engine;
	pool_check_wait(engine->move_pool);
	TRY(vacate_mark(drive, true, err));
	TRY(vacate_copies(drive, progress, err));
	/* The disk may be pulled as soon as this returns. Another that is failing has said so. */
	sync_tiers(engine, &(struct error){""});
	TRY(index_sync_all(engine->index, err));
	TRY(trash_empty(engine, err));
	vacate_note_index(drive, progress);
	return 0;
}
