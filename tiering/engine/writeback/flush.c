#include "flush.h"

#include "base/clock.h"
#include "base/key.h"
#include "engine/core/health.h"
#include "engine/files/tier_recorder.h"
#include "engine/files/writing.h"
#include "engine/state/delay.h"
#include "engine/state/flushes.h"
#include "engine/state/names.h"
#include "engine/state/queue_state.h"
#include "index/contents.h"
#include "index/pending.h"

#include <poll.h>

#define POLL_NS (100 * NS_PER_MS)

struct pending_search {
	struct engine *engine;
	struct flush *flush;
	struct progress *progress; /* Set to count all that is left; otherwise the first will do. */
	bool pending;
};

static bool flush_visit(void *arg, const char *key, const struct queued *queued)
{
	struct pending_search *pending_search = arg;
	struct index *index = pending_search->engine->index;
	if (!flush_covers(pending_search->flush, key, queued))
		return true;
	if (delay_is_scratch(pending_search->engine, key, queued)) {
		if (pending_search->progress)
			pending_search->progress->scratch_files++;
		return true;
	}
	pending_search->pending = true;

	struct inode inode;
	struct content content;
	if (!pending_search->progress || key_is_directory(key) || names_resolve(index, key, &inode) < 0)
		return pending_search->progress;
	pending_search->progress->total_files++;
	if (index_get_content(index, inode.content, &content) == 0 && !content_flushed(&content)) {
		writing_look(pending_search->engine, &inode, &content);
		pending_search->progress->total_bytes += content.size_bytes;
	}
	return true;
}

/* Looks from the top down, as a moved tree hands its work downwards. */
static int flush_search(struct pending_search *pending_search)
{
	const char *key = pending_search->flush->widened ? "" : pending_search->flush->key;
	for (const char *slash = strchr(key, '/'); slash && slash[1]; slash = strchr(slash + 1, '/')) {
		g_autofree char *above = g_strndup(key, (size_t)(slash - key) + 1);
		struct queued queued;
		int r = index_get_queued(pending_search->engine->index, above, &queued);
		if (r == -EIO)
			return r;
		if (r == 0)
			flush_visit(pending_search, above, &queued);
	}
	return index_scan_queued(pending_search->engine->index, key, NULL, flush_visit, pending_search);
}

static int flush_wait(struct engine *engine, struct flush *flush, struct progress *progress,
		      struct error *err)
{
	struct queue *queue = engine->queue;
	uint64_t files_before = progress->files, bytes_before = progress->bytes;
	for (bool first = true;; first = false) {
		struct pending_search pending_search = {engine, flush, first ? progress : NULL, false};
		int64_t began_ns = clock_steady_ns();
		bool widened = flush->widened;
		uint64_t ended_tasks = queue->ended_tasks;
		if (flush_search(&pending_search) < 0)
			return error_sys(err, -EIO, "cannot read the index");
		if (!pending_search.pending && widened == flush->widened)
			break;
		if (engine->read_only)
			return error_set(
				err, -EROFS,
				"changes are waiting, but the mount is read-only; mount it writable");
		if (!health_is_failing(engine, TIER_COLD, &progress->note))
			progress->note.text[0] = '\0';
		if (engine->stopping || !progress->report(progress))
			return -ECANCELED;
		g_usleep((gulong)MIN(4 * (clock_steady_ns() - began_ns), POLL_NS) / 1000);

		LOCKED(&queue->lock);
		if (flush->failure)
			return error_set(err, flush->failure, "%s", flush->err.text);
		if (queue->ended_tasks == ended_tasks)
			clock_wait(&queue->settled, &queue->lock.mutex, POLL_NS);
		progress->files = files_before + flush->files;
		progress->bytes = bytes_before + flush->sent_bytes;
		progress->total_files = MAX(progress->total_files, progress->files);
		progress->total_bytes = MAX(progress->total_bytes, progress->bytes);
	}
	progress->files = progress->total_files;
	progress->bytes = progress->total_bytes;
	return engine->store->remote ? 0 : health_check_cold(engine, err);
}

int writeback_flush(struct engine *engine, const char *key, struct progress *progress, struct error *err)
{
	struct queue *queue = engine->queue;
	rank_check(RANK_CLAIM);
	struct flush flush = {.key = key, .seq = engine_new_id(engine), .began_ns = clock_wall_ns()};
	lock_take(&queue->lock);
	queue->flushes = g_list_prepend(queue->flushes, &flush);
	queue_wake_by(queue, 0);
	lock_release(&queue->lock);

	int r = flush_wait(engine, &flush, progress, err);

	lock_take(&queue->lock);
	queue->flushes = g_list_remove(queue->flushes, &flush);
	lock_release(&queue->lock);
	tier_recorder_catch_up(engine);
	if (r == 0 && flush.undone)
		r = error_set(err, flush.undone, "%s", flush.undone_err.text);
	/* So that a power loss does not bring the work back, or take the data for never synced. */
	return r < 0 ? r : index_sync_all(engine->index, err);
}
