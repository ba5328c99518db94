/* Waiting until the cold tier has everything written under a key. */
#include "mover/health.h"
#include "mover/namespace/names.h"
#include "mover/writeback/delay.h"
#include "mover/writeback/queue.h"
#include "mover/writeback/settle.h"
#include "mover/writeback/written.h"

#define POLL_NS (100 * NS_PER_MS)

struct survey {
	struct tiers *tiers;
	struct flush *flush;
	struct progress *progress; /* Set to count all that is left; otherwise the first will do. */
	bool pending;
};

static bool flush_covers_key(const struct flush *flush, const char *key)
{
	if (key_is_directory(key) && g_str_has_prefix(flush->key, key))
		return true; /* It needs the directories above it. */
	if (!g_str_has_prefix(key, flush->key))
		return false;
	const char *rest = key + strlen(flush->key);
	return key_is_directory(flush->key) || !rest[0] || g_str_has_prefix(rest, CONFLICT_MARK);
}

bool flush_covers(const struct flush *flush, const char *key, const struct queued *queued)
{
	return queued->first_seq <= flush->seq &&
	       (flush_covers_key(flush, key) || (flush->widened && queued->carried));
}

void flushes_note_sent(struct writeback *writeback, const char *key, uint64_t bytes)
{
	LOCKED(&writeback->lock);
	for (GList *each = writeback->flushes; each; each = each->next)
		if (flush_covers_key(each->data, key))
			((struct flush *)each->data)->sent_bytes += bytes;
}

void flushes_note_moved(struct writeback *writeback, const char *from_key, const char *to_key,
			uint64_t first_seq)
{
	LOCKED(&writeback->lock);
	for (GList *each = writeback->flushes; each; each = each->next) {
		struct flush *flush = each->data;
		if (first_seq <= flush->seq && flush_covers_key(flush, from_key) &&
		    (!flush_covers_key(flush, to_key) || !g_str_has_prefix(to_key, flush->key)))
			flush->widened = true;
	}
}

static bool flush_visit(void *arg, const char *key, const struct queued *queued)
{
	struct survey *survey = arg;
	struct index *index = survey->tiers->index;
	if (!flush_covers(survey->flush, key, queued))
		return true;
	if (delay_is_scratch(survey->tiers, key, queued)) {
		if (survey->progress)
			survey->progress->scratch_files++;
		return true;
	}
	survey->pending = true;

	struct inode inode;
	struct content content;
	if (!survey->progress || key_is_directory(key) || names_resolve(index, key, &inode) < 0)
		return survey->progress;
	survey->progress->total_files++;
	if (index_get_content(index, inode.content, &content) == 0 && !content_flushed(&content)) {
		written_look(survey->tiers, &inode, &content);
		survey->progress->total_bytes += content.size_bytes;
	}
	return true;
}

/* Looks from the top down, as a moved tree hands its work downwards. */
static int flush_survey(struct survey *survey)
{
	const char *key = survey->flush->widened ? "" : survey->flush->key;
	for (const char *slash = strchr(key, '/'); slash && slash[1]; slash = strchr(slash + 1, '/')) {
		g_autofree char *above = g_strndup(key, (size_t)(slash - key) + 1);
		struct queued queued;
		int r = index_get_queued(survey->tiers->index, above, &queued);
		if (r == -EIO)
			return r;
		if (r == 0)
			flush_visit(survey, above, &queued);
	}
	return index_scan_queued(survey->tiers->index, key, NULL, flush_visit, survey);
}

static int flush_wait(struct tiers *tiers, struct flush *flush, struct progress *progress, struct error *err)
{
	struct writeback *writeback = tiers->writeback;
	uint64_t files_before = progress->files, bytes_before = progress->bytes;
	for (bool first = true;; first = false) {
		struct survey survey = {tiers, flush, first ? progress : NULL, false};
		int64_t began_ns = clock_steady_ns();
		bool widened = flush->widened;
		uint64_t ended_tasks = writeback->ended_tasks;
		if (flush_survey(&survey) < 0)
			return error_sys(err, -EIO, "cannot read the index");
		if (!survey.pending && widened == flush->widened)
			break;
		if (tiers->read_only)
			return error_set(
				err, -EROFS,
				"changes are waiting, but the mount is read-only; mount it writable");
		if (!health_is_failing(tiers, TIER_COLD, &progress->note))
			progress->note.text[0] = '\0';
		if (tiers->stopping || !progress->report(progress))
			return -ECANCELED;
		g_usleep((gulong)MIN(4 * (clock_steady_ns() - began_ns), POLL_NS) / 1000);

		LOCKED(&writeback->lock);
		if (flush->failure)
			return error_set(err, flush->failure, "%s", flush->err.text);
		if (writeback->ended_tasks == ended_tasks)
			clock_wait(&writeback->settled, &writeback->lock, POLL_NS);
		progress->files = files_before + flush->files;
		progress->bytes = bytes_before + flush->sent_bytes;
		progress->total_files = MAX(progress->total_files, progress->files);
		progress->total_bytes = MAX(progress->total_bytes, progress->bytes);
	}
	progress->files = progress->total_files;
	progress->bytes = progress->total_bytes;
	return tiers->store->remote ? 0 : health_check_cold(tiers, err);
}

int writeback_flush(struct tiers *tiers, const char *key, struct progress *progress, struct error *err)
{
	struct writeback *writeback = tiers->writeback;
	struct flush flush = {.key = key, .seq = tiers_new_id(tiers), .began_ns = clock_wall_ns()};
	pthread_mutex_lock(&writeback->lock);
	writeback->flushes = g_list_prepend(writeback->flushes, &flush);
	writeback_wake_by(writeback, 0);
	pthread_mutex_unlock(&writeback->lock);

	int r = flush_wait(tiers, &flush, progress, err);

	pthread_mutex_lock(&writeback->lock);
	writeback->flushes = g_list_remove(writeback->flushes, &flush);
	pthread_mutex_unlock(&writeback->lock);
	/* So that a power loss does not bring the work back, or take the data for never synced. */
	return r < 0 ? r : index_sync(tiers->index, index_position(tiers->index), err);
}
