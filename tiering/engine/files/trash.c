#include "trash.h"

#include "base/crash.h"
#include "engine/core/health.h"
#include "engine/core/timer.h"
#include "engine/core/work.h"
#include "engine/state/content.h"
#include "room.h"

struct discarded {
	struct drive *drive;
	struct local_name name;
	uint64_t disk_bytes;
};

struct trash {
	struct lock lock;
	GArray *ready;
	GArray *waiting[DRIVES_MAX]; /* For a failing drive to be restored. */
};

static GArray *trash_new_list(void)
{
	return g_array_new(FALSE, FALSE, sizeof(struct discarded));
}

struct trash *trash_new(void)
{
	struct trash *trash = g_new0(struct trash, 1);
	trash->lock = LOCK_OF_RANK(RANK_MODULE);
	trash->ready = trash_new_list();
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		trash->waiting[number] = trash_new_list();
	return trash;
}

void trash_free(struct trash *trash)
{
	g_array_unref(trash->ready);
	for (unsigned number = 0; number < DRIVES_MAX; number++)
		g_array_unref(trash->waiting[number]);
	g_free(trash);
}

/* False if the drive is well. */
static bool trash_postpone(struct engine *engine, const struct discarded *copy)
{
	LOCKED(&engine->trash->lock);
	if (!health_drive_is_failing(copy->drive, NULL))
		return false;
	g_array_append_vals(engine->trash->waiting[copy->drive->number], copy, 1);
	return true;
}

void trash_note_restored(struct drive *drive)
{
	struct engine *engine = drive->engine;
	LOCKED(&engine->trash->lock);
	GArray *waiting = engine->trash->waiting[drive->number];
	if (!waiting->len)
		return;
	g_array_append_vals(engine->trash->ready, waiting->data, waiting->len);
	g_array_set_size(waiting, 0);
	timer_hasten(engine);
}

static void trash_add(struct discarded copy, bool needs_sync)
{
	struct engine *engine = copy.drive->engine;
	if (!needs_sync && !health_drive_is_failing(copy.drive, NULL)) {
		local_remove(copy.drive->local, copy.name);
		return;
	}
	room_overdraw(copy.drive, copy.disk_bytes);
	LOCKED(&engine->trash->lock);
	g_array_append_val(engine->trash->ready, copy);
	timer_hasten(engine);
}

void trash_discard(struct engine *engine, const struct content *content)
{
	/* No partial copy was ever the only one. */
	bool needs_sync = copy_is_whole(&content->copy) &&
			  (!content_flushed(content) || content_was_written_here(content));
	FOR_EACH_DRIVE (drive, engine)
		if (copy_is_on(&content->copy, drive->number))
			trash_add((struct discarded){drive, content_copy_name(content),
						     copy_drive_bytes(&content->copy, drive->number)},
				  needs_sync);
}

void trash_discard_part(struct drive *drive, struct local_name name)
{
	trash_add((struct discarded){drive, name}, false);
}

int trash_empty(struct engine *engine, struct error *err)
{
	struct trash *trash = engine->trash;
	lock_take(&trash->lock);
	g_autoptr(GArray) all = trash->ready;
	trash->ready = trash_new_list();
	lock_release(&trash->lock);
	if (!all->len)
		return 0;

	int r = index_sync_all(engine->index, err);
	CRASH_POINT("trash.synced");
	for (unsigned i = 0; i < all->len; i++) {
		const struct discarded *copy = &g_array_index(all, struct discarded, i);
		if (trash_postpone(engine, copy))
			continue;
		if (r == 0) /* Otherwise the next mount's sweep takes it. */
			local_remove(copy->drive->local, copy->name);
		room_release(copy->drive, copy->disk_bytes);
	}
	return r;
}

static int trash_work(struct engine *engine, const struct work *work, struct error *err)
{
	return trash_empty(engine, err);
}

bool trash_empty_soon(struct engine *engine)
{
	LOCKED(&engine->trash->lock);
	if (engine->trash->ready->len)
		work_start(engine, &(struct work){.run = trash_work, .pool = engine->move_pool});
	return engine->trash->ready->len;
}
