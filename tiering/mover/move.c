#include "mover/move.h"

#include "base/crash.h"
#include "base/log.h"
#include "mover/health.h"
#include "mover/queue.h"
#include "mover/stream.h"

#include <fcntl.h>

struct pace {
	struct tiers *tiers;
	bool yields;
	int64_t since_ns;
};

static void move_label(int fd, struct local_label *label, const char *key)
{
	if (strlen(key) < sizeof(label->key))
		g_strlcpy(label->key, key, sizeof(label->key));
	local_set_label(fd, label);
}

void move_label_flushed(int fd, const struct content *content)
{
	struct local_label label = {
		.flushed = true,
		.compressed = content->copy.form == COPY_FRAMES,
		.version_hash = local_version_hash(content->cold_version),
		.sum = content->sum,
	};
	move_label(fd, &label, content->cold_key);
}

void move_label_unflushed(int fd, const char *key)
{
	move_label(fd, &(struct local_label){0}, key);
}

/* Removes a copy that the index no longer names. */
static int move_remove(struct tiers *tiers, const struct content *content, struct error *err)
{
	/* I8: if this node wrote it, the index must not go back to calling it the only copy. */
	if (content->generation > 1)
		TRY(index_sync(tiers->index, queue_flushed_position(tiers), err));
	local_remove(tiers_local(tiers, content), content_copy_name(content));
	return 0;
}

/* Puts `new_copy` in place of the copy with this serial, and removes that. Needs the file's lock. */
static int move_replace(struct file *file, uint64_t serial, const struct copy *new_copy, struct error *err)
{
	struct tiers *tiers = file->tiers;
	struct content old, content;
	{
		TRANSACTION(tiers->index);
		if (index_get_content(tiers->index, file->content, &old) < 0 || old.copy.form == COPY_NONE ||
		    old.copy.serial != serial || !content_flushed(&old))
			return -EBUSY;
		content = old;
		content.copy = *new_copy;
		if (new_copy->form != COPY_NONE)
			content.copy.stamp = index_new_id(tiers->index);
		index_put_content(tiers->index, &content);
		TRY(index_commit(tiers->index, err));
	}
	CRASH_POINT("move.relocated"); /* The sweep finds the old copy, which nothing names. */
	file_note_content(file, &content);
	if (!file->handles)
		file_release_copy(file);
	struct error removal;
	if (move_remove(tiers, &old, &removal) < 0)
		log_warning("%s", removal.text);
	return 0;
}

int move_forget(struct file *file, uint64_t serial, struct error *err)
{
	return move_replace(file, serial, &(struct copy){COPY_NONE}, err);
}

/* 1 if the copy is on `from` and free to go, 0 if it is not there, or -EBUSY. Needs the file's lock. */
static int move_check(struct file *file, enum tier from, struct content *ret, struct error *err)
{
	int r = index_get_content(file->tiers->index, file->content, ret);
	if (r < 0 || ret->copy.form == COPY_NONE || ret->copy.tier != from)
		return r == -EIO ? error_sys(err, r, "cannot read the index") : 0;
	if (!content_flushed(ret))
		return error_set(err, -EBUSY, "it is not flushed yet");
	if (file->handles || file->moving || stream_is_active(file))
		return error_set(err, -EBUSY, "it is open");
	file_release_copy(file);
	if (local_in_use(tiers_local(file->tiers, ret), content_copy_name(ret), false))
		return error_set(err, -EBUSY, "it is mapped");
	return 1;
}

int move_drop(struct file *file, enum tier from, struct error *err)
{
	LOCKED(&file->lock);
	struct content content;
	int r = move_check(file, from, &content, err);
	return r <= 0 ? r : move_forget(file, content.copy.serial, err);
}

static bool move_proceed(void *arg, uint64_t chunk_bytes)
{
	struct pace *pace = arg;
	if (pace->yields && chunk_bytes == CHUNK_BYTES)
		tiers_yield(pace->tiers, clock_steady_ns() - pace->since_ns);
	pace->since_ns = clock_steady_ns();
	return !pace->tiers->stopping;
}

/* Copies and verifies. -EBADMSG if the source is at fault. */
static int move_bytes(struct tiers *tiers, const struct content *content, const struct copy *copy,
		      bool yields, struct error *err)
{
	AUTO_CLOSE int to_fd =
		local_create(tiers->tier[copy->tier].local, (struct local_name){content->id, copy->serial});
	if (to_fd < 0)
		return health_local_error(tiers, copy->tier, to_fd, "create a copy", err);
	AUTO_CLOSE int from_fd =
		local_open_copy(tiers_local(tiers, content), content_copy_name(content), O_RDONLY);
	if (from_fd < 0)
		return error_sys(err, from_fd, "cannot open it") == -EMFILE ? from_fd : -EBADMSG;

	struct pace pace = {tiers, yields, clock_steady_ns()};
	struct transfer transfer = {from_fd, to_fd, content->size_bytes, tiers->budget, move_proceed,
				    &pace,   false};
	struct checksum sum;
	int r = transfer_run(&transfer, &sum, err);
	if (r < 0 && transfer.write_failed)
		return health_local_error(tiers, copy->tier, r, "write a copy", err);
	if (r < 0)
		return r == -ECANCELED ? r : -EBADMSG;
	if (content->summed && !checksum_equal(&sum, &content->sum))
		return error_set(err, -EBADMSG, "it does not match its checksum");

	move_label_flushed(to_fd, content);
	tiers->tier[content->copy.tier].read_bytes += content->size_bytes;
	tiers->tier[copy->tier].written_bytes += content->size_bytes;
	return 0;
}

/* Ends a move whose copying gave `result`. */
static int move_finish(struct file *file, const struct content *before, unsigned write_opens,
		       const struct copy *copy, int result, struct error *err)
{
	LOCKED(&file->lock);
	file->moving = false;
	if (file->write_opens != write_opens)
		return error_set(err, -EBUSY, "it is being written");
	if (result == -EBADMSG) {
		log_warning("the %s copy of %s is damaged, and will be fetched again: %s",
			    tier_name(before->copy.tier), before->cold_key, err->text);
		if (!file->handles)
			move_forget(file, before->copy.serial, NULL);
	}
	TRY(result);

	struct content content;
	int r = move_check(file, before->copy.tier, &content, err);
	if (r <= 0)
		return r < 0 ? r : error_set(err, -EBUSY, "it was moved meanwhile");
	return move_replace(file, before->copy.serial, copy, err);
}

int move_copy(struct file *file, enum tier from, enum tier to, const struct need *need, struct error *err)
{
	struct tiers *tiers = file->tiers;
	struct content content;
	if (index_get_content(tiers->index, file->content, &content) < 0 || content.copy.form == COPY_NONE ||
	    content.copy.tier != from)
		return 0;
	if (!content_flushed(&content) || file->handles)
		return error_set(err, -EBUSY, file->handles ? "it is open" : "it is not flushed yet");
	struct need sized = *need;
	sized.bytes = content.copy.disk_bytes;
	if (content.copy.form != COPY_PLAIN || !place_reserve(tiers, to, &sized))
		return error_set(err, -ENOSPC, "the %s tier has no room for it", tier_name(to));

	pthread_mutex_lock(&file->lock);
	int r = move_check(file, from, &content, err);
	unsigned write_opens = file->write_opens;
	if (r > 0 && content.copy.form != COPY_PLAIN)
		r = 0;
	file->moving |= r > 0;
	pthread_mutex_unlock(&file->lock);

	if (r > 0) {
		struct copy copy = content.copy;
		copy.tier = to;
		copy.serial = tiers_new_id(tiers);
		r = move_bytes(tiers, &content, &copy, !need->for_write, err);
		CRASH_POINT("move.copied"); /* The sweep finds the new copy, which nothing names. */
		r = move_finish(file, &content, write_opens, &copy, r, err);
		if (r < 0)
			local_remove(tiers->tier[to].local, (struct local_name){content.id, copy.serial});
	}
	place_release(tiers, to, sized.bytes);
	return r;
}
