#include "follow.h"

#include "base/budget.h"
#include "engine/core/health.h"
#include "engine/files/copy.h"
#include "engine/files/file_table.h"
#include "engine/files/stream_table.h"
#include "engine/files/sync.h"
#include "engine/files/tracer.h"
#include "engine/state/change_watch.h"
#include "engine/state/content.h"
#include "engine/state/stale.h"
#include "index/contents.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "store/checksum.h"

#include <fcntl.h>

#define TAIL_BYTES_MAX (UINT64_C(128) << 20)
/* The first read is one chunk, which is enough to tell most replaced files. */
#define READ_BYTES (8 * CHUNK_BYTES)

/* One bit for each chunk. */
#define FETCHED_CHUNKS_MAX 64
#define ALL_CHUNKS UINT64_MAX
/* While a file is read, it can gain a partial copy, and then a whole one. */
#define TRIES_MAX 3

static pthread_mutex_t fetched_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool overdrawn; /* By a long tail. */

static bool follow_has_sum(const struct content *content)
{
	return content->summed && content->copy.form != COPY_PARTIAL;
}

/* These two need the lock. */
static bool fetched_is_of(const struct fetched_sum *fetched, const struct content *content)
{
	return fetched->generation == content->generation && fetched->size_bytes == content->size_bytes;
}

/* False if the file has grown since `content` was read. */
static bool fetched_turn_to(struct fetched_sum *fetched, const struct content *content)
{
	if (fetched->generation == content->generation && fetched->size_bytes >= content->size_bytes)
		return fetched_is_of(fetched, content);
	*fetched = (struct fetched_sum){content->generation, content->size_bytes};
	return true;
}

/* The index forgets a content's checksum once a partial copy begins. */
static void follow_keep_sum(struct file *file, const struct content *content)
{
	LOCKED(&fetched_lock);
	if (fetched_turn_to(&file->fetched_sum, content)) {
		file->fetched_sum.sum = content->sum;
		file->fetched_sum.chunks = ALL_CHUNKS;
	}
}

void follow_note_fetched(struct file *file, const struct content *content, uint64_t offset_bytes,
			 const char *data, size_t bytes)
{
	struct fetched_sum *fetched = &file->fetched_sum;
	if (follow_has_sum(content))
		follow_keep_sum(file, content);
	if (follow_has_sum(content) || content_chunks(content->size_bytes) > FETCHED_CHUNKS_MAX)
		return;
	for (uint64_t chunk = content_chunks(offset_bytes); chunk < content_chunks(content->size_bytes);
	     chunk++) {
		uint64_t at = chunk * CHUNK_BYTES, end = MIN(at + CHUNK_BYTES, content->size_bytes);
		if (end > offset_bytes + bytes)
			return;
		struct checksum part = {0};
		checksum_add(&part, at, data + (at - offset_bytes), end - at);
		LOCKED(&fetched_lock);
		if (!fetched_turn_to(fetched, content))
			return;
		if (!(fetched->chunks >> chunk & 1))
			checksum_merge(&fetched->sum, &part);
		fetched->chunks |= UINT64_C(1) << chunk;
	}
}

/* The checksum of all of a content's bytes. False if that is not known. */
static bool follow_known_sum(const struct file *file, const struct content *content, struct checksum *ret)
{
	const struct fetched_sum *fetched = &file->fetched_sum;
	*ret = content->size_bytes ? content->sum : (struct checksum){0};
	if (!content->size_bytes || follow_has_sum(content))
		return true;
	LOCKED(&fetched_lock);
	*ret = fetched->sum;
	return fetched_is_of(fetched, content) &&
	       (fetched->chunks == ALL_CHUNKS ||
		(uint64_t)__builtin_popcountll(fetched->chunks) == content_chunks(content->size_bytes));
}

struct following {
	struct engine *engine;
	const char *key;
	const struct object *found;
	struct file *file;
	struct cold_record seen;
	struct content content;
	int fd;              /* Of a plain copy, or -1. */
	struct buffer *tail; /* What is to be added to that copy. */
	bool overdraws, copy_changed;
	struct object read;             /* As the store described it, which may be more than a listing did. */
	struct checksum sum, known_sum; /* Of the cold file; and of the content, unless there is `fd`. */
};

static void following_end(struct following *following)
{
	if (following->fd >= 0)
		close(following->fd);
	file_unref(following->file);
	budget_give(following->tail);
	if (following->overdraws)
		overdrawn = false;
}

/* Loads what the index has under the key. False unless that is a file with one name, and no change of ours.
 */
static bool follow_load(struct engine *engine, const char *key, struct cold_record *seen,
			struct content *content, struct inode *inode)
{
	struct queued queued;
	return index_get_cold_record(engine->index, key, seen) == 0 &&
	       S_ISREG(seen->object.attributes.mode) &&
	       index_get_queued(engine->index, key, &queued) == -ENOENT &&
	       index_get_content(engine->index, seen->id, content) == 0 &&
	       content_state(content) == CONTENT_CLEAN && content->generation == seen->generation &&
	       g_str_equal(content->cold_key, key) && !content->copy.for_versions &&
	       index_get_inode(engine->index, content->ino, inode) == 0 && inode->names == 1;
}

/* It cannot wait for memory, as its caller may hold some. So one long tail at a time may overdraw. */
static bool follow_take_tail(struct following *following, size_t bytes)
{
	struct budget *budget = following->engine->budget;
	following->tail = budget_take(budget, bytes, bytes > READ_BYTES ? BUDGET_SPARE : BUDGET_DEMAND);
	if (!following->tail && (following->overdraws = !atomic_exchange(&overdrawn, true)))
		following->tail = budget_take(budget, bytes, BUDGET_DEMAND);
	return following->tail;
}

/* Whether the cold file begins with the content's bytes. */
static bool follow_read(struct following *following)
{
	struct engine *engine = following->engine;
	const uint64_t old_bytes = following->content.size_bytes, new_bytes = following->found->size_bytes;
	const bool has_copy = following->fd >= 0;
	if (has_copy && !follow_take_tail(following, new_bytes - old_bytes))
		return false;
	const size_t step_bytes = MIN(READ_BYTES, new_bytes);
	AUTO_BUFFER struct buffer *buffer =
		budget_take(engine->budget, has_copy ? 2 * step_bytes : step_bytes, BUDGET_DEMAND);
	char *data = buffer->data, *local = has_copy ? data + step_bytes : NULL;
	struct checksum old_sum = {0};
	struct error err = {""};
	for (uint64_t at = 0, bytes; at < new_bytes; at += bytes) {
		bytes = MIN(at ? READ_BYTES : CHUNK_BYTES, new_bytes - at);
		uint64_t known_bytes = MIN(bytes, old_bytes - MIN(at, old_bytes));
		int r = engine->store->ops->read(engine->store, following->key, following->found->version, at,
						 data, bytes, &following->read, &err);
		if (health_note_cold(engine, r, &err) < 0)
			return false;
		engine->tier[TIER_COLD].read_bytes += bytes;
		if (has_copy && (transfer_read(following->fd, local, known_bytes, at) < 0 ||
				 memcmp(local, data, known_bytes) != 0))
			return false;
		checksum_add(&following->sum, at, data, bytes);
		if (known_bytes)
			checksum_add(&old_sum, at, data, known_bytes);
		if (has_copy && known_bytes < bytes)
			memcpy(following->tail->data + at + known_bytes - old_bytes, data + known_bytes,
			       bytes - known_bytes);
	}
	return has_copy || checksum_equal(&old_sum, &following->known_sum);
}

/* Whether all is still as it was loaded. With another mode or owner, it becomes a new inode (I10). */
static bool follow_reload(struct following *following, struct inode *inode)
{
	struct cold_record seen;
	struct content content;
	if (!follow_load(following->engine, following->key, &seen, &content, inode) ||
	    seen.id != following->seen.id ||
	    !g_str_equal(seen.object.version, following->seen.object.version))
		return false;
	following->copy_changed =
		content.copy.form != following->content.copy.form ||
		(content.copy.form != COPY_NONE && content.copy.serial != following->content.copy.serial);
	if (following->copy_changed)
		return false;
	following->content = content;
	struct attributes now = following->read.attributes;
	now.mtime_ns = inode->attributes.mtime_ns;
	now.defaulted = inode->attributes.defaulted;
	return attributes_equal(&now, &inode->attributes);
}

/* Needs the file's lock. */
static bool follow_record(struct following *following)
{
	struct engine *engine = following->engine;
	struct content *content = &following->content;
	struct inode inode;
	TRANSACTION(engine->index);
	if (!follow_reload(following, &inode))
		return false;
	content_note_grown(content, following->found, &following->sum);
	if (following->fd >= 0) {
		content->copy.disk_bytes = local_disk_bytes(content->size_bytes);
		content->copy.stamp = index_new_id(engine->index); /* I1 */
	}
	index_put_content(engine->index, content);
	inode.attributes.mtime_ns = following->read.attributes.mtime_ns;
	inode.ctime_ns = clock_wall_ns();
	index_put_inode(engine->index, &inode);
	index_put_cold_record(engine->index, following->key,
			      &(struct cold_record){following->read, content->id, content->generation});
	change_watch_note(engine, CHANGE_COLD, following->key);
	stale_mark(engine, inode.ino, "");
	return index_commit(engine->index, &(struct error){""}) == 0;
}

/* Only a plain copy can be added to. Needs the file's lock. */
static int follow_drop_copy(struct following *following, struct error *err)
{
	struct copy *copy = &following->content.copy;
	if (copy->form != COPY_NONE)
		TRY(copy_forget(following->file, copy->serial, err));
	*copy = (struct copy){COPY_NONE};
	return 0;
}

static bool follow_apply(struct following *following)
{
	struct file *file = following->file;
	struct content *content = &following->content;
	struct inode inode;
	struct error err;
	LOCKED(&file->lock);
	if (file->moving || file->writers || !follow_reload(following, &inode))
		return false;
	file->write_opens++;
	stream_abandon(file);
	if (following->fd < 0 && follow_drop_copy(following, &err) < 0)
		return false;
	/* After a crash here, the copy is longer than the index says, and the next open drops it. */
	bool written = following->fd < 0 || transfer_write(following->fd, following->tail->data,
							   following->found->size_bytes - content->size_bytes,
							   content->size_bytes) == 0;
	if (!written || !follow_record(following)) {
		if (following->fd >= 0)
			copy_forget(file, content->copy.serial, &err);
		return false;
	}
	file->grown_ns = clock_steady_ns();
	file_note_content(file, content);
	copy_relabel_flushed(file);
	sync_note_needed(following->engine);
	follow_keep_sum(file, content);
	tracer_note(following->engine, TRACE_FILE, file->ino);
	return true;
}

static bool follow_try(struct engine *engine, const char *key, const struct object *found, bool *ret_again)
{
	*ret_again = false;
	AUTO(following_end) struct following following = {engine, key, found, .fd = -1};
	const struct content *content = &following.content;
	struct inode inode;
	if (!S_ISREG(found->attributes.mode) || !file_table_any_open(engine) ||
	    !follow_load(engine, key, &following.seen, &following.content, &inode) ||
	    found->size_bytes <= content->size_bytes ||
	    found->size_bytes - content->size_bytes > TAIL_BYTES_MAX)
		return false;
	following.file = file_find(engine, content->ino);
	if (!following.file || !following.file->handles)
		return false;
	if (content->copy.form == COPY_PLAIN) {
		following.fd =
			local_open_copy(content_local(engine, content), content_copy_name(content), O_RDWR);
		if (following.fd < 0)
			return false;
	} else if (!follow_known_sum(following.file, content, &following.known_sum)) {
		return false; /* Nothing tells what has been read of it. */
	}
	bool followed = follow_read(&following) && follow_apply(&following);
	*ret_again = following.copy_changed;
	return followed;
}

bool follow_if_grown(struct engine *engine, const char *key, const struct object *found)
{
	bool again = true;
	for (unsigned tries = 0; again && tries < TRIES_MAX; tries++)
		if (follow_try(engine, key, found, &again))
			return true;
	return false;
}
