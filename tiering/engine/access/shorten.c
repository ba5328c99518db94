#include "shorten.h"

#include "copy_check.h"
#include "engine/core/health.h"
#include "engine/core/result.h"
#include "engine/core/work.h"
#include "engine/fetch/source.h"
#include "engine/files/file_table.h"
#include "engine/files/room.h"
#include "engine/files/writing.h"
#include "engine/placement/place.h"
#include "store/transfer.h"

#include <fcntl.h>

#define REQUEST_BYTES (8 * CHUNK_BYTES)
/* Its requests go one at a time, and those for a whole file many at once. */
#define QUICK_BYTES (8 * REQUEST_BYTES)
#define KEPT_SHARE 8

static int shorten_fill(struct drive *drive, const struct content *old, const struct content *fresh,
			uint64_t size_bytes, int64_t since_ns, struct error *err)
{
	AUTO_CLOSE int fd = local_open_copy(drive->local, content_copy_name(fresh), O_WRONLY);
	AUTO_BUFFER struct buffer *buffer = budget_take(drive->engine->budget, REQUEST_BYTES, BUDGET_DEMAND);
	for (uint64_t at = 0; at < size_bytes; at += REQUEST_BYTES) {
		size_t bytes = MIN(size_bytes - at, REQUEST_BYTES);
		struct source_range range = {
			old->id,
			old->generation,
			at,
			buffer->data,
			content_chunk_bytes(old->size_bytes, at / CHUNK_BYTES, content_chunks(bytes)),
			since_ns};
		TRY(source_read(drive->engine, &range, err));
		int r = fd < 0 ? fd : transfer_write(fd, buffer->data, bytes, at);
		if (r < 0)
			return health_local_error(drive, r, "write a copy", err);
		drive_note_written(drive, bytes);
	}
	return 0;
}

/* OUTDATED if another change has come first. */
static int shorten_on(struct drive *drive, struct file *file, uint64_t size_bytes, int64_t since_ns,
		      struct error *err)
{
	unsigned write_opens = file->write_opens;
	struct content old, fresh;
	TRY(file_load(file, &old, err));
	TRY(writing_create_for(file, drive, &fresh, err));
	int r = shorten_fill(drive, &old, &fresh, size_bytes, since_ns, err);
	LOCKED(&file->lock);
	if (r == 0 && (file->write_opens != write_opens || file->plain || file->compressed))
		r = OUTDATED;
	if (r < 0) {
		local_remove(drive->local, content_copy_name(&fresh));
		return r;
	}
	TRY(writing_replace(file, true, &fresh, err));
	return writing_record_stat(file, false, err);
}

static int shorten_work(struct engine *engine, const struct work *work, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, work->id, &file));
	uint64_t size_bytes = g_ascii_strtoull(work->name, NULL, 10);
	struct need need = {.bytes = local_disk_bytes(size_bytes), .forced = true, .for_write = true};
	struct drive *drive = place_reserve_any(engine, TIER_HOT, TIER_WARM, &need);
	if (!drive)
		return error_set(err, -ENOSPC, "flash has no room for the first %s of inode %" PRIu64,
				 units_size(size_bytes).text, file->ino);
	int r = shorten_on(drive, file, size_bytes, work->since_ns, err);
	room_release(drive, need.bytes);
	return r == OUTDATED ? 0 : r;
}

int shorten_await(struct file *file, uint64_t size_bytes, struct waiter *waiter)
{
	if (file->plain || file->compressed || size_bytes >= file->size_bytes ||
	    size_bytes > MAX(QUICK_BYTES, file->size_bytes / KEPT_SHARE))
		return 0;
	g_autofree char *name = g_strdup_printf("%" PRIu64, size_bytes);
	const struct work work = {shorten_work, file->ino, name, file->engine->move_pool};
	return work_await(file->engine, &work, waiter, WAIT_FETCH);
}
