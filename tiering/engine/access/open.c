#include "open.h"

#include "base/log.h"
#include "copy_check.h"
#include "engine/core/timer.h"
#include "engine/fetch/stream.h"
#include "engine/files/data_path.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/throttle.h"
#include "engine/files/tracer.h"
#include "engine/files/usage.h"
#include "engine/files/writing.h"
#include "engine/placement/compress.h"
#include "engine/placement/growth.h"
#include "engine/placement/place.h"
#include "engine/prefetch/plan.h"
#include "engine/prefetch/prefetch.h"
#include "engine/state/queue_status.h"
#include "writable.h"

/* A file's first handle decides who serves it, until its last is closed. */
static int file_choose_mode(struct file *file, struct opening opening, struct error *err)
{
	if (file->handles || !file->backing_id || (!opening.served && growth_is_ample(file)))
		return 0;
	file_release_copy(file);
	/* Our page cache would not see the stores to a mapping that has outlived its handle. */
	bool mapped = local_in_use(file_local(file), file_copy_name(file), true);
	return mapped ? file_prepare_copy(file, false, err) : 0;
}

static int file_open_locked(struct file *file, struct opening opening, struct waiter *waiter,
			    struct error *err)
{
	file_avoid_failing_copy(file);
	bool only_reads = !opening.write && !opening.truncate && !opening.for_version && !file->for_versions;
	if (file->plain && !file->handles && only_reads && !file->open && data_path_is_served(file))
		file_release_copy(file); /* The kernel may have every page. If not, a read checks the copy. */
	else if (file->plain && !file->handles)
		TRY(file_prepare_copy(file, opening.for_version, err));
	if (opening.truncate || (opening.write && !writable_can_wait(file))) {
		TRY(growth_await_spill(file, waiter));
		TRY(writable_open(file, opening.truncate, waiter, err));
		return file_choose_mode(file, opening, err);
	}
	if (!file->handles && !file->open && tracer_wants_reads(file->engine, file->size_bytes))
		file_release_copy(file);
	if (file->compressed && !file->handles)
		TRY(file_prepare_frames(file, err));
	if (file->plain || file->compressed || file->backing_id)
		return 0;
	struct content content;
	TRY(file_load(file, &content, err));
	return stream_open(file, &content, opening.write ? NULL : waiter, err);
}

static int file_add_opening(struct file *file, struct opening opening, struct waiter *waiter,
			    enum tier *ret_served_from, uint64_t *ret_size_bytes, struct error *err)
{
	LOCKED(&file->lock);
	TRY(file_open_locked(file, opening, waiter, err));
	file_add_handle(file, opening.write);
	bool local = (file->plain || file->compressed) && !(waiter->waited & WAIT_FETCH);
	*ret_served_from = local ? file->drive->tier : TIER_COLD;
	*ret_size_bytes = file->size_bytes;
	if (opening.counts && !(waiter->waited & WAIT_FETCH))
		usage_note_reuse(file);
	return file->backing_id;
}

int file_open(struct engine *engine, uint64_t ino, struct opening opening, struct waiter *waiter,
	      struct error *err)
{

	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, ino, &file));
	/* Before any fetch, since its admission depends on it. */
	if (opening.counts && !(waiter->waited & ~(unsigned)(WAIT_VIEW | WAIT_ATTRIBUTES | WAIT_ANSWER)))
		heat_table_read(file);
	int64_t now_ns = clock_steady_ns();
	throttle_note_open(engine, now_ns);

	enum tier tier;
	uint64_t size_bytes;
	int backing_id = file_add_opening(file, opening, waiter, &tier, &size_bytes, err);
	TRY(backing_id);
	if (opening.counts) {
		usage_note_open(file, tier, size_bytes, now_ns);
		/* A version passes a plain copy through by itself. */
		bool served = !backing_id && (!opening.for_version || tier == TIER_COLD ||
					      tracer_wants_reads(engine, size_bytes));
		tracer_note_open(engine, ino, size_bytes, tier, served);
		usage_note_size(file, tier, size_bytes);
		if (backing_id)
			usage_note_passed(file, size_bytes);
		bool planned = plans_note_open(engine->plans, ino);
		if (!planned && tier == TIER_COLD && !opening.write)
			file->missed = true;
		if (tier != TIER_COLD)
			data_path_note_open(file, backing_id, planned);
	}
	if (opening.write)
		timer_hasten(engine);
	return backing_id;
}

int file_resume(struct engine *engine, uint64_t ino, bool write, int backing_id)
{

	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, ino, &file));
	LOCKED(&file->lock);
	file->backing_id = backing_id;
	file->backing_returns = UINT_MAX;
	file_add_handle(file, write);
	return 0;
}

void file_close(struct engine *engine, uint64_t ino, bool write)
{

	AUTO_FILE struct file *file = file_find(engine, ino);
	if (!file)
		return;
	LOCKED(&file->lock);
	struct error err;
	/* Queued before the handle goes, so that write-back never finds it closed yet overdue. */
	if (write && file->writers == 1 && writing_record_stat(file, true, &err) < 0)
		log_error("%s", err.text);
	if (write && file->writers == 1 && file->open)
		tracer_note(engine, TRACE_WRITE, ino);
	file_remove_handle(file, write);
	if (write && !file->writers)
		queue_note_closed(engine);
	if (file->handles)
		return;
	prefetch_note_close(file);
	if (!file->plain) {
		file_release_copy(file);
		stream_close(file);
	}
	if ((file->plain || file->compressed) && file->drive->tier == TIER_WARM && !file->open) {
		place_consider_promotion(file);
		compress_soon(file);
	}
}
