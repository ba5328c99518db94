#include "tick.h"

#include "engine/access/version_open.h"
#include "engine/commands/enforce.h"
#include "engine/commands/version_staging.h"
#include "engine/core/health.h"
#include "engine/core/timer.h"
#include "engine/core/work.h"
#include "engine/fetch/admit.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/page_cache.h"
#include "engine/files/room.h"
#include "engine/files/sync.h"
#include "engine/files/tracer.h"
#include "engine/files/trash.h"
#include "engine/files/usage.h"
#include "engine/files/writing.h"
#include "engine/placement/headroom.h"
#include "engine/repair/schedule.h"
#include "engine/state/bandwidth.h"
#include "engine/versions/imports.h"
#include "store/shared.h"

#define WATCH_NS (50 * NS_PER_MS)
#define IDLE_NS NS_PER_S
#define SYNC_NS (5 * NS_PER_S)
#define FOLLOW_NS (5 * NS_PER_S)
#define HEAT_NS (30 * NS_PER_S)
/* Less growth than this is not worth a write to the index. */
#define GROWTH_BYTES_MIN (256 << 10)

struct tick {
	GThread *thread;
};

struct tick *tick_new(void)
{
	return g_new0(struct tick, 1);
}

/* Counts what open files have grown by, and keeps room ahead of them. Returns whether there are any. */
static bool tick_watch_writers(struct engine *engine)
{
	g_autoptr(GPtrArray) files = file_table_in_use(engine, true);
	uint64_t grown_bytes[DRIVES_MAX] = {0};
	bool any = false;
	for (unsigned i = 0; i < files->len; i++) {
		struct file *file = files->pdata[i];
		struct stat copy;
		any |= file->open;
		if (!lock_try(&file->lock))
			continue;
		if (file->open && !health_is_stalled(file->drive) &&
		    local_stat(file_local(file), file_copy_name(file), &copy) == 0) {
			int64_t growth_bytes = copy.st_blocks * 512 - (int64_t)file->disk_bytes;
			grown_bytes[file->drive->number] += (uint64_t)MAX(growth_bytes, 0);
			if (llabs(growth_bytes) >= GROWTH_BYTES_MIN)
				writing_record_stat(file, false, &(struct error){""});
		}
		lock_release(&file->lock);
	}
	FOR_EACH_DRIVE (drive, engine) {
		if (grown_bytes[drive->number] < GROWTH_BYTES_MIN)
			continue;
		room_note_writing(engine);
		headroom_keep(drive, MIN(room_headroom_bytes(drive) + 4 * grown_bytes[drive->number],
					 MAX(drive->capacity_bytes / 8, 1)));
	}
	return any;
}

/* Files that have been open for held_after count as read now, unless we would have seen that and have not. */
static void tick_read_open_files(struct engine *engine)
{
	g_autoptr(GPtrArray) files = file_table_in_use(engine, false);
	for (unsigned i = 0; i < files->len; i++) {
		struct file *file = files->pdata[i];
		/* A shard that takes a minute to stream is still read only once an epoch. */
		if (clock_steady_ns() - file->opened_ns < engine->config->held_after_ns)
			continue;
		if (!admit_is_idle(file)) {
			heat_table_read(file);
			tracer_note(engine, TRACE_HELD, file->ino);
		}
		admit_reconsider(file);
	}
}

static void tick_follow_open_files(struct engine *engine)
{
	g_autoptr(GPtrArray) files = file_table_in_use(engine, false);
	for (unsigned i = 0; i < files->len; i++)
		usage_note_held(files->pdata[i]);
}

static int tick_check_cold_work(struct engine *engine, const struct work *work, struct error *err)
{
	health_check_cold(engine, &(struct error){""});
	return 0;
}

static bool tick_is_due(int64_t *last_ns, int64_t period_ns)
{
	bool due = clock_steady_ns() - *last_ns >= period_ns;
	if (due)
		*last_ns = clock_steady_ns();
	return due;
}

static void *tick_thread(void *arg)
{
	struct engine *engine = arg;
	int64_t checked_ns = 0, held_ns = 0, followed_ns = 0, dropped_ns = 0;
	int64_t synced_ns = clock_steady_ns(), heated_ns = synced_ns;

	while (!engine->stopping) {
		bool hastened = timer_take_hastened(engine);
		bool watching = tick_watch_writers(engine) || hastened;
		bool check = tick_is_due(&checked_ns, IDLE_NS);
		if (check && health_is_failing(engine, TIER_COLD, NULL))
			work_start(engine,
				   &(struct work){.run = tick_check_cold_work, .pool = engine->move_pool});
		FOR_EACH_DRIVE (drive, engine) {
			struct error cause;
			if (!check && !hastened)
				break;
			if (!health_drive_is_failing(drive, &cause))
				headroom_keep(drive, 0);
			else if (health_is_stalled(drive)) /* Its probe cannot say so. */
				health_fail(drive, cause.text);
		}
		if (check) {
			schedule_tick(engine);
			open_versions_tick(engine);
			version_staging_tick(engine);
			enforce_tick(engine);
			imports_tick(engine);
		}
		if (check && engine->shared)
			shared_tick(engine->shared);
		if (sync_is_needed(engine) && tick_is_due(&synced_ns, SYNC_NS))
			sync_soon(engine);
		if (tick_is_due(&dropped_ns, SYNC_NS))
			page_cache_drop_soon(engine);
		if (check && tick_is_due(&held_ns, MIN(engine->config->held_after_ns / 2, HEAT_NS)))
			tick_read_open_files(engine);
		if (check && tick_is_due(&followed_ns, FOLLOW_NS))
			tick_follow_open_files(engine);
		if (tick_is_due(&heated_ns, HEAT_NS)) {
			heat_table_save_soon(engine);
			bandwidth_save_egress(engine, NULL);
		}

		timer_sleep(engine, trash_empty_soon(engine) || watching, WATCH_NS, IDLE_NS);
	}
	return NULL;
}

void tick_start(struct engine *engine)
{
	engine->tick->thread = g_thread_new("tick", tick_thread, engine);
}

void tick_stop(struct engine *engine)
{
	timer_wake(engine);
	g_clear_pointer(&engine->tick->thread, g_thread_join);
}
