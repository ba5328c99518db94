#include "writable.h"

#include "base/clock.h"
#include "copy_check.h"
#include "engine/core/health.h"
#include "engine/core/timer.h"
#include "engine/core/work.h"
#include "engine/fetch/fill.h"
#include "engine/files/file_table.h"
#include "engine/files/orphans.h"
#include "engine/files/writing.h"
#include "engine/placement/headroom.h"
#include "engine/placement/move.h"
#include "engine/state/live_policy.h"
#include "engine/state/names.h"
#include "engine/state/refusals.h"
#include "index/namespace.h"

#define OUTAGE_POLL_NS (500 * NS_PER_MS)

static bool writable_has_copy(const struct file *file)
{
	return file->plain && !file->for_versions;
}

bool writable_can_wait(const struct file *file)
{
	/* The daemon would not see the first change through a backing file that has outlived its copy. */
	return !writable_has_copy(file) && file->size_bytes && !file->backing_id;
}

static int writable_fetch_work(struct engine *engine, const struct work *work, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, work->id, &file));
	TRY(move_expand(file, err));
	return stream_fill(file, &(struct fill){TIER_HOT, TIER_WARM, {.forced = true, .for_write = true}},
			   err);
}

/* munmap() cannot fail, so the next flush does (I12). */
static void writable_report_loss(struct engine *engine, uint64_t ino, int code, struct error *err)
{
	struct inode inode;
	g_autofree char *key = NULL;
	if (index_get_inode(engine->index, ino, &inode) == 0 && names_key(engine->index, &inode, &key) < 0)
		key = g_strdup(orphans_lost_key(&inode));
	if (key) {
		error_set(err, code, "changes to a mapping of %s were undone: %s", key,
			  err->text[0] ? err->text : g_strerror(-code));
		refusals_note_undone(engine, key, key, err->text);
	}
}

static int writable_fetch_mapped_work(struct engine *engine, const struct work *work, struct error *err)
{
	int r;
	do
		r = writable_fetch_work(engine, work, err);
	while (r == -EIO && health_is_failing(engine, TIER_COLD, NULL) &&
	       health_rest(engine, OUTAGE_POLL_NS));
	if (r < 0 && engine->stopping)
		return -ECANCELED;
	if (r < 0)
		writable_report_loss(engine, work->id, r, err);
	return r;
}

static int writable_await_copy(struct file *file, work_fn *fetch, struct waiter *waiter)
{
	const struct work work = {.run = fetch, .id = file->ino, .pool = file->engine->move_pool};
	return work_await(file->engine, &work, waiter, WAIT_FETCH);
}

int writable_open(struct file *file, bool truncate, struct waiter *waiter, struct error *err)
{
	struct engine *engine = file->engine;
	struct drive *drive = file->drive;
	if (!file->open)
		TRY(headroom_choose_drive(engine, waiter, &drive));
	if (writable_has_copy(file))
		return writing_begin(file, truncate, err);
	if (!truncate && file->size_bytes)
		return writable_await_copy(file, writable_fetch_work, waiter);
	struct rule_result rule_result =
		live_policy_for_inode(engine, file->ino, RULE_BIT(RULE_PIN) | RULE_BIT(RULE_NEVER));
	drive = headroom_follow_rules(drive, &rule_result);
	struct content fresh;
	int r = writing_create_for(file, drive, &fresh, err);
	if (r == 0)
		r = writing_replace(file, truncate, &fresh, err);
	if (r < 0)
		return headroom_choose_again(drive, r, waiter);
	return file->handles ? 0 : file_prepare_copy(file, false, err);
}

/* It does not wait for headroom: its copy has the room already, and its growth waits for more (growth.h). */
int writable_begin(struct file *file, bool mapped, struct waiter *waiter, struct error *err)
{
	if (!writable_has_copy(file))
		return writable_await_copy(file, mapped ? writable_fetch_mapped_work : writable_fetch_work,
					   waiter);
	timer_hasten(file->engine);
	int r = writing_begin(file, false, err);
	if (r < 0 && mapped)
		writable_report_loss(file->engine, file->ino, r, err);
	return r;
}
