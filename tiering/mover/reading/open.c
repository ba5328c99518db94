#include "mover/reading/open.h"

#include "base/log.h"
#include "mover/health.h"
#include "mover/placement/compress.h"
#include "mover/placement/move.h"
#include "mover/placement/rulebook.h"
#include "mover/placement/tracer.h"
#include "mover/placement/warmth.h"
#include "mover/prefetch/plan.h"
#include "mover/prefetch/prefetch.h"
#include "mover/reading/lend.h"
#include "mover/reading/stream.h"
#include "mover/repair/probe.h"
#include "mover/upkeep.h"
#include "mover/usage.h"
#include "mover/versions/holder.h"
#include "mover/writeback/queue.h"
#include "mover/writeback/written.h"
#include "store/frames.h"

#include <fcntl.h>

static int file_load(struct file *file, struct content *ret, struct error *err)
{
	int r = index_get_content(file->tiers->index, file->content, ret);
	return r == -ENOENT ? -ESTALE : r < 0 ? error_sys(err, r, "cannot read the index") : 0;
}

/* Gives up a copy that cannot be read, so that the file is fetched again. */
static int file_lose_copy(struct file *file, int cause, struct error *err)
{
	struct content content;
	TRY(file_load(file, &content, err));
	const char *why = cause == -ENODATA   ? "it is not as long as it was"
			  : cause == -EBADMSG ? "it is damaged"
					      : g_strerror(-cause);
	if (cause == -EMFILE || cause == -ENFILE || cause == -ENOMEM)
		return error_sys(err, cause, "cannot open a copy");
	if (cause != -ENODATA && cause != -ENOENT && cause != -EBADMSG)
		health_local_error(file->tiers, file->tier, cause, "read a copy", err);
	if (!content_flushed(&content))
		return error_set(err, -EIO, "the only copy of inode %" PRIu64 ", in %s, cannot be read: %s",
				 file->ino, tiers_local(file->tiers, &content)->path, why);
	log_warning("the %s copy of %s will be fetched again: %s", tier_name(file->tier), content.cold_key,
		    why);
	return move_forget(file, file->serial, err) < 0 ? -EIO : 0;
}

/* For the first handle: checks a plain copy (I5), and has it passed through if that can be. */
static int file_prepare_copy(struct file *file, bool borrows, struct error *err)
{
	TRY(lend_turn(file, borrows, err));
	struct tiers *tiers = file->tiers;
	struct local *local = tiers->tier[file->tier].local;
	struct local_name name = {file->content, file->serial};
	struct stat copy;

	/* A kept id may be of a file on a disk that has since died. */
	unsigned returns = tiers->tier[file->tier].returns;
	if (file->backing_id && file->backing_returns != returns)
		file_release_copy(file);
	file->backing_returns = returns;

	/* Read-only, or it would pass for a writer when the file is to be sealed. */
	AUTO_CLOSE int fd = file->backing_id ? -1 : local_open_copy(local, name, O_RDONLY);
	int r = file->backing_id       ? local_stat(local, name, &copy)
		: fd < 0               ? fd
		: fstat(fd, &copy) < 0 ? -errno
				       : 0;
	if (r == 0 && !file->open && (uint64_t)copy.st_size != file->size_bytes)
		r = -ENODATA;
	if (r < 0)
		return file_lose_copy(file, r, err);
	if (file->backing_id)
		return 0;
	if (local->has_leases && !borrows && !file->lent)
		file->backing_id = tiers->hooks.attach(tiers->hooks.arg, fd);
	if (!file->backing_id)
		file_keep_descriptor(file, &fd);
	return 0;
}

/* Opens a compressed copy, and reads its table unless the file has that. Needs the lock. */
static int file_open_frames(struct file *file)
{
	AUTO_CLOSE int fd = local_open_copy(file->tiers->tier[file->tier].local,
					    (struct local_name){file->content, file->serial}, O_RDONLY);
	TRY(fd);
	if (!file->frames)
		TRY(frames_load(fd, file->size_bytes, &file->frames));
	return scope_take_fd(&fd);
}

/* For the first handle: checks a compressed copy (I5). */
static int file_prepare_frames(struct file *file, struct error *err)
{
	AUTO_CLOSE int fd = file_open_frames(file);
	return fd < 0 ? file_lose_copy(file, fd, err) : 0;
}

static int file_fetch_job(struct tiers *tiers, const struct job *job, struct error *err)
{
	AUTO_FILE struct file *file = NULL;
	TRY(files_get(tiers, job->id, &file));
	TRY(move_expand(file, err));
	return stream_fill(file, &(struct fill){TIER_HOT, TIER_WARM, {.forced = true, .for_write = true}},
			   err);
}

static int file_prepare_write(struct file *file, bool truncate, struct waiter *waiter, struct error *err)
{
	struct tiers *tiers = file->tiers;
	int tier = TIER_HOT;
	if (!file->open)
		TRY(tier = headroom_choose_tier(tiers, waiter));
	if (file->plain && !file->lent)
		return written_begin(file, truncate, -1, err);
	if (!truncate && file->size_bytes)
		return job_await(
			tiers,
			&(struct job){.run = file_fetch_job, .id = file->ino, .pool = tiers->move_pool},
			waiter, WAIT_FETCH);
	struct ruling ruling =
		rulebook_for_inode(tiers, file->ino, RULE_BIT(RULE_PIN) | RULE_BIT(RULE_NEVER));
	tier = headroom_follow_rules(tiers, tier, &ruling);
	int r = written_begin(file, truncate, tier, err);
	if (r < 0)
		return headroom_choose_again(tiers, tier, r, waiter);
	return file->handles ? 0 : file_prepare_copy(file, false, err);
}

static int file_open_locked(struct file *file, struct opening opening, struct waiter *waiter,
			    struct error *err)
{
	probe_avoid_copy(file);
	if (file->plain && !file->handles)
		TRY(file_prepare_copy(file, opening.borrows, err));
	if (opening.write || opening.truncate)
		return file_prepare_write(file, opening.truncate, waiter, err);
	if (file->compressed && !file->handles)
		TRY(file_prepare_frames(file, err));
	if (file->plain || file->compressed || file->backing_id)
		return 0;
	struct content content;
	TRY(file_load(file, &content, err));
	return stream_open(file, &content, waiter, err);
}

static int file_add_opening(struct file *file, struct opening opening, struct waiter *waiter,
			    enum tier *ret_served_from, uint64_t *ret_size_bytes, struct error *err)
{
	LOCKED(&file->lock);
	TRY(file_open_locked(file, opening, waiter, err));
	file_add_handle(file, opening.write);
	bool local = (file->plain || file->compressed) && !(waiter->waited & WAIT_FETCH);
	*ret_served_from = local ? file->tier : TIER_COLD;
	*ret_size_bytes = file->size_bytes;
	if (opening.counts && !(waiter->waited & WAIT_FETCH))
		usage_note_reuse(file);
	return file->backing_id;
}

int file_open(struct tiers *tiers, uint64_t ino, struct opening opening, struct waiter *waiter,
	      struct error *err)
{
	if (ino_is_frozen(ino))
		return borrow_open(tiers, ino, opening, waiter, err);
	AUTO_FILE struct file *file = NULL;
	TRY(files_get(tiers, ino, &file));
	/* Before any fetch, since its admission depends on it. */
	if (opening.counts && !waiter->waited)
		warmth_read(file);
	tiers->last_open_ns = clock_steady_ns();

	enum tier tier;
	uint64_t size_bytes;
	int backing_id = file_add_opening(file, opening, waiter, &tier, &size_bytes, err);
	TRY(backing_id);
	if (opening.counts) {
		usage_note_open(file, tier, size_bytes);
		tracer_note(tiers, (enum trace_kind)tier, ino);
		if (!plans_note_open(tiers->plans, ino) && tier == TIER_COLD && !opening.write)
			file->missed = true;
	}
	if (opening.write)
		upkeep_note_writer(tiers);
	return backing_id;
}

int file_resume(struct tiers *tiers, uint64_t ino, bool write, int backing_id)
{
	if (ino_is_frozen(ino))
		return borrow_resume(tiers, ino, backing_id);
	AUTO_FILE struct file *file = NULL;
	TRY(files_get(tiers, ino, &file));
	LOCKED(&file->lock);
	file->backing_id = backing_id;
	file->backing_returns = UINT_MAX;
	file_add_handle(file, write);
	return 0;
}

void file_close(struct tiers *tiers, uint64_t ino, bool write)
{
	if (ino_is_frozen(ino))
		borrow_close(tiers, ino);
	AUTO_FILE struct file *file = files_find(tiers, ino);
	if (!file)
		return;
	LOCKED(&file->lock);
	struct error err;
	/* Queued before the handle goes, so that write-back never finds it closed yet overdue. */
	if (write && file->writers == 1 && written_absorb(file, true, &err) < 0)
		log_error("%s", err.text);
	if (write && file->writers == 1)
		tracer_note(tiers, TRACE_WRITE, ino);
	file_remove_handle(file, write);
	if (write && !file->writers)
		queue_note_closed(tiers);
	if (file->handles)
		return;
	prefetch_note_close(file);
	if (!file->plain) {
		file_release_copy(file);
		stream_close(file);
	}
	if ((file->plain || file->compressed) && file->tier == TIER_WARM && !file->open) {
		place_consider_rise(file);
		compress_soon(file);
	}
}

/* Returns how many bytes the file has there; -EAGAIN if it has no plain copy, or has just lost it. */
static ssize_t file_read_copy(struct file *file, uint64_t offset_bytes, size_t bytes, char *out,
			      struct error *err)
{
	AUTO_COPY_FD struct copy_fd copy = file_descriptor(file, false);
	if (copy.fd == -ENODATA)
		return -EAGAIN;
	size_t done = 0;
	ssize_t r;
	for (r = copy.fd < 0 ? copy.fd : 1; r > 0 && done < bytes; done += (size_t)MAX(r, 0))
		if ((r = pread(copy.fd, out + done, bytes - done, (off_t)(offset_bytes + done))) < 0)
			r = -errno;
	file->tiers->tier[copy.tier].read_bytes += done;
	if (done == bytes)
		return (ssize_t)done;

	LOCKED(&file->lock);
	if (!file->plain || file->serial != copy.serial)
		return -EAGAIN;
	if (r == 0 &&
	    (file->open || file->write_opens != copy.write_opens || offset_bytes + done >= file->size_bytes))
		return (ssize_t)done;
	TRY(file_lose_copy(file, r < 0 ? (int)r : -ENODATA, err));
	return -EAGAIN;
}

/* The same for a compressed copy. */
static ssize_t file_read_frames(struct file *file, uint64_t offset_bytes, size_t bytes, char *out,
				struct error *err)
{
	pthread_mutex_lock(&file->lock);
	uint64_t serial = file->serial;
	AUTO_CLOSE int fd = file->compressed ? file_open_frames(file) : -EAGAIN;
	g_autoptr(frames_t) frames = fd < 0 ? NULL : frames_ref(file->frames);
	bytes = MIN(bytes, file->size_bytes - MIN(offset_bytes, file->size_bytes));
	pthread_mutex_unlock(&file->lock);

	int r = fd < 0 ? fd : frames_read(frames, fd, out, bytes, offset_bytes);
	if (r == 0) {
		file->tiers->tier[TIER_WARM].read_bytes += bytes;
		return (ssize_t)bytes;
	}
	LOCKED(&file->lock);
	if (r != -EAGAIN && file->compressed && file->serial == serial)
		TRY(file_lose_copy(file, r, err));
	return -EAGAIN;
}

static int file_ensure_stream(struct file *file, struct error *err)
{
	LOCKED(&file->lock);
	struct content content;
	if (file->plain || file->compressed)
		return 0;
	TRY(file_load(file, &content, err));
	return stream_open(file, &content, NULL, err);
}

int file_read(struct file *file, uint64_t offset_bytes, size_t bytes, struct waiter *waiter,
	      void (*deliver)(void *arg, const void *data, size_t bytes), void *arg, struct error *err)
{
	if (file->missed && !waiter->waited)
		file->served_bytes += bytes;
	for (;;) {
		int r = stream_read(file, offset_bytes, bytes, waiter, deliver, arg, err);
		if (r != -EAGAIN)
			return r;

		/* The budget keeps large buffers, where malloc would have each one faulted in again. */
		AUTO_BUFFER struct buffer *buffer = budget_take(file->tiers->budget, bytes, BUDGET_DEMAND);
		char *data = buffer->data;
		ssize_t got = file_read_copy(file, offset_bytes, bytes, data, err);
		if (got == -EAGAIN)
			got = file_read_frames(file, offset_bytes, bytes, data, err);
		if (got >= 0) {
			deliver(arg, data, (size_t)got);
			return 0;
		}
		if (got != -EAGAIN)
			return (int)got;
		TRY(file_ensure_stream(file, err));
	}
}
