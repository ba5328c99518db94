#include "move.h"

#include "base/crash.h"
#include "base/log.h"
#include "chunk_move.h"
#include "compress.h"
#include "engine/core/health.h"
#include "engine/files/copy.h"
#include "engine/files/file_table.h"
#include "engine/files/partial.h"
#include "engine/files/room.h"
#include "engine/files/stream_table.h"
#include "engine/files/throttle.h"
#include "engine/state/bandwidth.h"
#include "index/chunks.h"
#include "index/contents.h"
#include "place.h"
#include "store/checksum.h"
#include "store/frames_read.h"
#include "store/frames_write.h"

#include <fcntl.h>

struct move {
	struct file *file;
	const struct content *before;
	struct copy copy;
	bool yields;
	/* It goes ahead though the file is open. Only for frames, whose readers the daemon serves. */
	bool urgent;
	bool gives_way; /* To any other move or drop of the file. */
	unsigned write_opens, moves_refused;
	int64_t since_ns;
};

/* 1 if the copy is on `from` and free to go, 0 if it is not there, or -EBUSY. Needs the file's lock. */
static int move_check(struct file *file, enum tier from, struct content *ret, struct error *err)
{
	int r = index_get_content(file->engine->index, file->content, ret);
	if (r < 0 || !copy_is_whole(&ret->copy) || copy_tier(&ret->copy) != from)
		return r == -EIO ? error_sys(err, r, "cannot read the index") : 0;
	if (!content_flushed(ret))
		return error_set(err, -EBUSY, "it is not flushed yet");
	file->moves_refused += file->moving > 0;
	if (file->handles || file->moving || stream_is_active(file))
		return error_set(err, -EBUSY, "it is open");
	file_release_copy(file);
	if (local_in_use(content_local(file->engine, ret), content_copy_name(ret), false))
		return error_set(err, -EBUSY, "it is mapped");
	return 1;
}

int move_drop(struct file *file, enum tier from, struct error *err)
{
	struct content content;
	if (index_get_content(file->engine->index, file->content, &content) == 0 &&
	    content.copy.form == COPY_PARTIAL)
		FOR_EACH_DRIVE_OF (drive, file->engine, from)
			TRY(copy_is_on(&content.copy, drive->number) ? partial_drop(file, drive, 0, err) : 0);
	LOCKED(&file->lock);
	int r = move_check(file, from, &content, err);
	return r <= 0 ? r : copy_forget(file, content.copy.serial, err);
}

static bool move_proceed(void *arg, uint64_t chunk_bytes)
{
	struct move *move = arg;
	struct file *file = move->file;
	if (move->yields && chunk_bytes == CHUNK_BYTES)
		throttle_rest(file->engine, clock_steady_ns() - move->since_ns);
	if (move->yields && move->copy.drive != move->before->copy.drive)
		bandwidth_pace(file->engine, chunk_bytes);
	move->since_ns = clock_steady_ns();
	return !file->engine->stopping && !(move->gives_way && (file->moves_refused != move->moves_refused ||
								file->write_opens != move->write_opens));
}

/* Copies and verifies, and gives the new copy its real size. -EBADMSG if the source is at fault. */
static int move_bytes(struct move *move, struct error *err)
{
	struct engine *engine = move->file->engine;
	const struct content *content = move->before;
	struct copy *copy = &move->copy;
	struct drive *to = &engine->drives[copy->drive];
	struct local *local = to->local;
	struct local_name name = {content->id, copy->serial};
	AUTO_CLOSE int to_fd = local_create(local, name);
	if (to_fd < 0)
		return health_local_error(to, to_fd, "create a copy", err);
	AUTO_CLOSE int from_fd =
		local_open_copy(content_local(engine, content), content_copy_name(content), O_RDONLY);
	if (from_fd < 0) {
		error_sys(err, from_fd, "cannot open it");
		return error_is_shortage(from_fd) ? from_fd : -EBADMSG;
	}

	move->since_ns = clock_steady_ns();
	struct transfer transfer = {from_fd, to_fd, content->size_bytes, engine->budget, move_proceed,
				    move,    false};
	struct checksum sum;
	int r = content->copy.form == COPY_FRAMES ? frames_decode(&transfer, &sum, err)
		: copy->form == COPY_FRAMES       ? frames_encode(&transfer, &sum, err)
						  : transfer_run(&transfer, &sum, err);
	if (r < 0 && transfer.write_failed)
		return health_local_error(to, r, "write a copy", err);
	if (r < 0)
		return r == -ECANCELED || r == -ENOMEM ? r : -EBADMSG;
	if (content->summed && !checksum_equal(&sum, &content->sum))
		return error_set(err, -EBADMSG, "it does not match its checksum");

	uint64_t bytes =
		copy->form == COPY_FRAMES ? (uint64_t)lseek(to_fd, 0, SEEK_END) : content->size_bytes;
	if (copy->form == COPY_FRAMES)
		copy->disk_bytes = local_disk_bytes(bytes);
	drive_note_read(content_drive(engine, content), content->size_bytes);
	drive_note_written(to, bytes);
	if (!content_flushed(content)) { /* I1: it replaces the only copy. */
		r = fsync(to_fd) < 0 ? -errno : local_sync_name(local, name);
		return r < 0 ? health_local_error(to, r, "sync a copy", err) : 0;
	}
	struct content moved = *content;
	moved.copy = *copy;
	copy_label_flushed(to_fd, &moved);
	return 0;
}

/* Claims the copy that move->before names. */
static int move_begin(struct move *move, struct error *err)
{
	struct file *file = move->file;
	struct content now;
	LOCKED(&file->lock);
	int r = move->urgent ? index_get_content(file->engine->index, file->content, &now) == 0
			     : move_check(file, copy_tier(&move->before->copy), &now, err);
	if (r <= 0)
		return r;
	if (now.copy.serial != move->before->copy.serial || now.generation != move->before->generation ||
	    now.size_bytes != move->before->size_bytes)
		return error_set(err, -EBUSY, "it was changed meanwhile");
	move->write_opens = file->write_opens;
	move->moves_refused = file->moves_refused;
	file->moving++;
	return 1;
}

/* Ends a move whose copying gave `result`. */
static int move_finish(const struct move *move, int result, struct error *err)
{
	struct file *file = move->file;
	const struct content *before = move->before;
	LOCKED(&file->lock);
	file->moving--;
	if (file->write_opens != move->write_opens)
		return error_set(err, -EBUSY, "it is being written");
	if (file->serial != before->copy.serial)
		return error_set(err, -EBUSY, "it was moved meanwhile");
	if (result == -EBADMSG && content_flushed(before)) {
		log_warning("the %s copy of %s is damaged, and will be fetched again: %s",
			    tier_name(copy_tier(&before->copy)), before->cold_key, err->text);
		if (!file->handles || move->urgent)
			copy_forget(file, before->copy.serial, NULL);
	}
	TRY(result);

	struct content content;
	int r = move->urgent ? 1 : move_check(file, copy_tier(&before->copy), &content, err);
	if (r <= 0)
		return r < 0 ? r : error_set(err, -EBUSY, "it was moved meanwhile");
	TRY(copy_replace(file, before->copy.serial, &move->copy, !content_flushed(before), err));
	compress_soon(file);
	return 0;
}

/* The caller has seen to the room. */
static int move_run(struct move *move, struct error *err)
{
	struct engine *engine = move->file->engine;
	int r = move_begin(move, err);
	if (r <= 0)
		return r;
	move->copy.serial = engine_new_id(engine);
	r = move_bytes(move, err);
	CRASH_POINT("move.copied"); /* The sweep finds the new copy, which nothing names. */
	r = move_finish(move, r, err);
	if (r < 0)
		local_remove(engine->drives[move->copy.drive].local,
			     (struct local_name){move->before->id, move->copy.serial});
	return r;
}

static struct copy move_plain_copy(const struct content *content)
{
	if (content->copy.form != COPY_FRAMES && !content->copy.for_versions)
		return content->copy;
	return (struct copy){.form = COPY_PLAIN, .disk_bytes = local_disk_bytes(content->size_bytes)};
}

int move_copy(struct file *file, enum tier from, enum tier to, const struct need *need, struct error *err)
{
	struct engine *engine = file->engine;
	struct content content;
	if (index_get_content(engine->index, file->content, &content) < 0 || !copy_is_in(&content.copy, from))
		return 0;
	if (content.copy.form == COPY_PARTIAL) {
		FOR_EACH_DRIVE_OF (drive, engine, from)
			TRY(chunk_move_part(file, drive, to, to, need, err));
		return 0;
	}
	if (!content_flushed(&content) || file->handles)
		return error_set(err, -EBUSY, file->handles ? "it is open" : "it is not flushed yet");

	bool demotion = to > from && need->forced && !need->for_write;
	struct move move = {file, &content,
			    demotion ? compress_judge(engine, &content) : move_plain_copy(&content),
			    .yields = !need->for_write && !need->unpaced};
	struct need sized = *need;
	sized.ino = to == from ? 0 : file->ino; /* Its quota counts it there already. */
	sized.bytes = move.copy.disk_bytes;
	struct drive *drive = place_reserve(engine, to, &sized);
	if (!drive)
		return error_set(err, -ENOSPC, "the %s tier has no room for it", tier_name(to));
	move.copy.drive = drive->number;
	int r = move_run(&move, err);
	room_release(drive, sized.bytes);
	return r;
}

/* Sets a checksum for each chunk, and checks them against the file's. */
static int move_sum_chunks(struct move *move, int fd, struct checksum *sums, struct error *err)
{
	const struct content *content = move->before;
	AUTO_BUFFER struct buffer *buffer =
		budget_take(move->file->engine->budget, CHUNK_BYTES, BUDGET_DEMAND);
	struct checksum sum = {0};
	for (uint64_t chunk = 0; chunk < content_chunks(content->size_bytes); chunk++) {
		size_t bytes = content_chunk_bytes(content->size_bytes, chunk, 1);
		if (fd < 0 || transfer_read(fd, buffer->data, bytes, chunk * CHUNK_BYTES) < 0)
			return error_set(err, -EBADMSG, "it cannot be read");
		checksum_set_chunks(sums, chunk * CHUNK_BYTES, buffer->data, bytes);
		checksum_merge(&sum, &sums[chunk]);
		if (!move_proceed(move, bytes))
			return -ECANCELED;
	}
	return content->summed && !checksum_equal(&sum, &content->sum)
		       ? error_set(err, -EBADMSG, "it does not match its checksum")
		       : 0;
}

static int move_record_split(const struct move *move, const struct checksum *sums, struct error *err)
{
	struct file *file = move->file;
	struct index *index = file->engine->index;
	struct content content;
	int r = move_check(file, copy_tier(&move->before->copy), &content, err);
	if (r <= 0 || content.copy.serial != move->before->copy.serial ||
	    file->write_opens != move->write_opens)
		return r < 0 ? r : error_set(err, -EBUSY, "it was changed meanwhile");
	{
		TRANSACTION(index);
		TRY(index_get_content(index, file->content, &content));
		struct copy whole = content.copy;
		content.copy = (struct copy){COPY_PARTIAL, whole.drive, whole.serial};
		content.sum = (struct checksum){0};
		content.summed = false;
		for (uint64_t chunk = 0; chunk < content_chunks(content.size_bytes); chunk++)
			index_add_chunk(
				index, &content, chunk,
				&(struct chunk_record){whole.drive, MAX(whole.stamp, 1), sums[chunk]});
		index_put_content(index, &content);
		TRY(index_commit(index, err));
	}
	file_note_content(file, &content);
	return index_sync_all(index, err); /* I8: the index must not go back to calling it the only copy. */
}

int move_split(struct file *file, enum tier from, struct error *err)
{
	struct content content;
	if (index_get_content(file->engine->index, file->content, &content) < 0 ||
	    !copy_is_whole(&content.copy) || copy_tier(&content.copy) != from)
		return 0;
	if (content.copy.form != COPY_PLAIN)
		return move_drop(file, from, err);
	struct move move = {file, &content, content.copy, .yields = true, .since_ns = clock_steady_ns()};
	int r = move_begin(&move, err);
	if (r <= 0)
		return r;
	g_autofree struct checksum *sums = g_new(struct checksum, content_chunks(content.size_bytes));
	int fd =
		local_open_copy(content_local(file->engine, &content), content_copy_name(&content), O_RDONLY);
	r = move_sum_chunks(&move, fd, sums, err);
	scope_close(&fd);
	lock_take(&file->lock);
	file->moving--;
	r = r < 0 ? r : move_record_split(&move, sums, err);
	lock_release(&file->lock);
	return r == -EBADMSG ? move_drop(file, from, err) : r;
}

int move_in_place(struct file *file, const struct content *content, const struct copy *copy,
		  struct error *err)
{
	/* Only the disk needs room. Reserving capacity would evict a file in order to free space. */
	if (room_disk_bytes(&file->engine->drives[copy->drive]) < (int64_t)copy->disk_bytes)
		return error_set(err, -ENOSPC, "the %s disk has no room for it", tier_name(copy_tier(copy)));
	return move_run(&(struct move){file, content, *copy, .yields = true, .gives_way = true}, err);
}

int move_expand(struct file *file, struct error *err)
{
	struct engine *engine = file->engine;
	struct content content;
	if (index_get_content(engine->index, file->content, &content) < 0 ||
	    (content.copy.form != COPY_FRAMES && !content.copy.for_versions))
		return 0;
	struct move move = {file, &content, move_plain_copy(&content), .urgent = true};
	struct need need = {.bytes = move.copy.disk_bytes, .forced = true, .for_write = true};
	struct drive *drive = place_reserve_any(engine, TIER_HOT, TIER_WARM, &need);
	if (!drive)
		return error_set(err, -ENOSPC, "flash has no room for its %s", units_size(need.bytes).text);
	move.copy.drive = drive->number;
	move.copy.sampled = drive->tier == TIER_WARM; /* Or it would be compressed again before it is used. */
	int r = move_run(&move, err);
	room_release(drive, move.copy.disk_bytes);
	if (r == -EBADMSG && !content_flushed(&content))
		return error_set(err, -EIO, "the only copy of inode %" PRIu64 ", in %s, is damaged",
				 file->ino, content_local(engine, &content)->path);
	return r == -EBUSY || r == -EBADMSG ? 0 : r;
}
