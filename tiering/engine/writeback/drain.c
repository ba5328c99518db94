#include "drain.h"

#include "base/clock.h"
#include "base/key.h"
#include "engine/core/health.h"
#include "engine/files/file_table.h"
#include "engine/files/writing.h"
#include "engine/state/content.h"
#include "engine/state/delay.h"
#include "engine/state/flushes.h"
#include "engine/state/names.h"
#include "engine/state/queue.h"
#include "engine/state/queue_state.h"
#include "index/contents.h"
#include "index/pending.h"

#define POLL_NS (20 * NS_PER_MS)
#define POLL_NS_MAX (200 * NS_PER_MS)
/* In multiples of stall_timeout. */
#define PATIENCE_STALLS 3
/* Sending what is left more often than this, with nothing finished, is going in circles. */
#define SENDS_MAX 3
/* A checksum, a sync or a copy inside the store shows no progress. Each is at least this fast. */
#define SILENT_BYTES_PER_S (16 << 20)
#define NAMES_SHOWN 5

/* One look at the queue. */
struct backlog {
	struct drain *drain;
	uint64_t keys, files, bytes, scratch_files;
	uint64_t awaited_keys, awaited_bytes;
	unsigned names;
	char text[512]; /* The first few names. */
	struct error cause;
};

struct drain {
	struct engine *engine;
	struct progress *progress;
	bool open_too, cancelled;
	uint64_t seq;
	struct flush
		meter; /* Covers no change. It counts what is sent, and has what is refused tried again. */
	/* As of the last time that a key was finished. */
	uint64_t keys, bytes, sent_bytes;
	int64_t moved_ns;
};

static bool drain_is_written(struct engine *engine, const struct inode *inode, const struct queued *queued)
{
	return queued->mapped || file_has_writers(engine, inode->ino);
}

/* As after a power cut, a finished file stays unless what replaces it was synced. */
static bool drain_may_snapshot(struct engine *engine, const char *key, const struct content *content)
{
	struct cold_record seen;
	return content->fsynced || index_get_cold_record(engine->index, key, &seen) == -ENOENT ||
	       (seen.generation == GENERATION_SNAPSHOT && seen.id == content->id);
}

static bool drain_visit_written(void *arg, const char *key, const struct queued *queued)
{
	struct drain *drain = arg;
	struct engine *engine = drain->engine;
	struct inode inode;
	struct content content;
	if (names_resolve(engine->index, key, &inode) == 0 && drain_is_written(engine, &inode, queued) &&
	    index_get_content(engine->index, inode.content, &content) == 0 &&
	    drain_may_snapshot(engine, key, &content) && !delay_is_scratch(engine, key, queued)) {
		TRANSACTION(engine->index);
		queue_force(engine, key, false);
		index_commit(engine->index, NULL);
	}
	return drain->progress->report(drain->progress);
}

static void backlog_name(struct backlog *backlog, const char *key)
{
	if (backlog->names++ > NAMES_SHOWN)
		return;
	g_strlcat(backlog->text, backlog->text[0] ? ", " : "", sizeof(backlog->text));
	g_strlcat(backlog->text, backlog->names > NAMES_SHOWN ? "..." : key, sizeof(backlog->text));
}

static bool backlog_visit(void *arg, const char *key, const struct queued *queued)
{
	struct backlog *backlog = arg;
	struct drain *drain = backlog->drain;
	struct engine *engine = drain->engine;
	if (delay_is_scratch(engine, key, queued)) {
		backlog->scratch_files++;
		return true;
	}
	struct inode inode;
	struct content content;
	bool is_file = !key_is_directory(key) && names_resolve(engine->index, key, &inode) == 0 &&
		       index_get_content(engine->index, inode.content, &content) == 0;
	bool written = is_file && drain_is_written(engine, &inode, queued);
	if (is_file)
		writing_look(engine, &inode, &content);
	uint64_t bytes = is_file ? content.size_bytes : 0;
	/* An open file stays queued after its snapshot. */
	struct cold_record seen;
	if (written && !queued->forced && index_get_cold_record(engine->index, key, &seen) == 0 &&
	    seen.id == content.id && seen.object.size_bytes == bytes &&
	    seen.object.attributes.mtime_ns == inode.attributes.mtime_ns)
		return true;

	backlog->keys++;
	backlog->files += is_file && !content_flushed(&content);
	backlog->bytes += is_file && !content_flushed(&content) ? bytes : 0;
	backlog_name(backlog, key);
	if (queued->attempts)
		error_set(&backlog->cause, 0, "%s: %s", key, queued->failure);
	else if (written && !queued->forced && !backlog->cause.text[0])
		error_set(&backlog->cause, 0, "%s was still being written", key);
	if (queued->first_seq <= drain->seq && (!written || queued->forced)) {
		backlog->awaited_keys++;
		backlog->awaited_bytes += bytes;
	}
	drain->cancelled = !drain->progress->report(drain->progress);
	return !drain->cancelled;
}

/* Whether write-back has got anywhere lately. Also brings the progress up to date. */
static bool drain_is_moving(struct drain *drain, const struct backlog *backlog)
{
	struct queue *queue = drain->engine->queue;
	struct progress *progress = drain->progress;
	int64_t now_ns = clock_steady_ns();
	LOCKED(&queue->lock);
	uint64_t sent_bytes = drain->meter.sent_bytes;
	/* A tree that was moved hands its work down, so the queue may grow while it gets on. */
	if (backlog->awaited_keys != drain->keys) {
		drain->keys = backlog->awaited_keys;
		drain->bytes = backlog->awaited_bytes;
		drain->sent_bytes = sent_bytes;
		drain->moved_ns = now_ns;
	} else if (sent_bytes > progress->bytes &&
		   (sent_bytes - drain->sent_bytes) / SENDS_MAX <= drain->bytes) {
		drain->moved_ns = now_ns;
	}
	progress->bytes = sent_bytes;
	progress->total_bytes = MAX(progress->total_bytes, backlog->awaited_bytes);
	progress->total_files = MAX(progress->total_files, backlog->awaited_keys);
	progress->files = progress->total_files - backlog->awaited_keys;

	int64_t silent_ns = now_ns - drain->moved_ns;
	if (queue->tasks > queue->failing_count)
		silent_ns -= (int64_t)MIN(drain->bytes / SILENT_BYTES_PER_S, INT32_MAX) * NS_PER_S;
	return silent_ns / PATIENCE_STALLS < drain->engine->config->stall_ns;
}

static int drain_explain(struct drain *drain, struct backlog *backlog, struct error *err)
{
	if (drain->engine->read_only)
		error_set(&backlog->cause, 0, "the mount is read-only");
	else if (!backlog->cause.text[0] && !health_is_failing(drain->engine, TIER_COLD, &backlog->cause))
		error_set(&backlog->cause, 0, "write-back made no progress");
	return error_set(
		err, -EIO,
		"the cold tier lacks %" PRIu64 " change%s, with %" PRIu64 " unflushed file%s (%s): %s. "
		"Keep this node's disks, and mount again to write them back. The cause: %s",
		backlog->keys, backlog->keys == 1 ? "" : "s", backlog->files, backlog->files == 1 ? "" : "s",
		units_size(backlog->bytes).text, backlog->text, backlog->cause.text);
}

static int drain_wait(struct drain *drain, struct error *err)
{
	struct engine *engine = drain->engine;
	struct progress *progress = drain->progress;
	for (;;) {
		struct backlog backlog = {drain};
		int64_t began_ns = clock_steady_ns();
		if (index_scan_queued(engine->index, "", NULL, backlog_visit, &backlog) < 0)
			return error_sys(err, -EIO, "cannot read the index, so changes may be unflushed");
		if (drain->cancelled)
			return -ECANCELED;
		progress->scratch_files = backlog.scratch_files;
		bool moving = drain_is_moving(drain, &backlog);
		if (!backlog.awaited_keys && (!backlog.keys || !drain->open_too))
			return 0;
		if (!backlog.awaited_keys || !moving || engine->read_only)
			return drain_explain(drain, &backlog, err);
		if (!health_is_failing(engine, TIER_COLD, &progress->note))
			progress->note.text[0] = '\0';
		/* A long queue must not keep a core busy with reading it. */
		for (int64_t rest_ns = POLL_NS + 4 * (clock_steady_ns() - began_ns); rest_ns > 0;
		     rest_ns -= POLL_NS_MAX) {
			g_usleep((gulong)MIN(rest_ns, POLL_NS_MAX) / 1000);
			if (!progress->report(progress))
				return -ECANCELED;
		}
	}
}

int writeback_drain(struct engine *engine, bool open_too, struct progress *progress, struct error *err)
{
	struct queue *queue = engine->queue;
	struct drain drain = {engine, progress, open_too,
			      .meter = {.key = "", .began_ns = clock_wall_ns(), .blocked = true},
			      .moved_ns = clock_steady_ns()};
	if (open_too && !engine->read_only && file_table_any_open(engine))
		index_scan_queued(engine->index, "", NULL, drain_visit_written, &drain);
	/* With no more calls coming, all that write-back itself goes on to queue is awaited too. */
	drain.seq = open_too ? UINT64_MAX : index_last_id(engine->index);
	lock_take(&queue->lock);
	queue->hurry_seq = drain.seq;
	queue->flushes = g_list_prepend(queue->flushes, &drain.meter);
	queue_wake_by(queue, 0);
	lock_release(&queue->lock);

	int r = drain_wait(&drain, err);

	LOCKED(&queue->lock);
	queue->flushes = g_list_remove(queue->flushes, &drain.meter);
	return r;
}
