#include "flushes.h"

#include "base/clock.h"
#include "base/key.h"
#include "queue.h"
#include "queue_state.h"

bool flush_key_covers(const char *flush_key, const char *key)
{
	if (key_is_directory(key) && g_str_has_prefix(flush_key, key))
		return true; /* It needs the directories above it. */
	if (!g_str_has_prefix(key, flush_key))
		return false;
	const char *rest = key + strlen(flush_key);
	return key_is_directory(flush_key) || !rest[0] || g_str_has_prefix(rest, CONFLICT_MARK);
}

static bool flush_covers_key(const struct flush *flush, const char *key)
{
	return flush_key_covers(flush->key, key);
}

bool flush_covers(const struct flush *flush, const char *key, const struct queued *queued)
{
	return queued->first_seq <= flush->seq &&
	       (flush_covers_key(flush, key) || (flush->widened && queued->carried));
}

int64_t flushes_date_failure(struct queue *queue, const char *key, const struct queued *queued,
			     uint64_t began_seq)
{
	int64_t failed_ns = clock_wall_ns();
	LOCKED(&queue->lock);
	for (GList *each = queue->flushes; each; each = each->next) {
		const struct flush *flush = each->data;
		if (flush->seq > began_seq && flush_covers(flush, key, queued))
			failed_ns = MIN(failed_ns, flush->began_ns - 1);
	}
	return failed_ns;
}

void flushes_note_sent(struct queue *queue, const char *key, uint64_t bytes)
{
	LOCKED(&queue->lock);
	for (GList *each = queue->flushes; each; each = each->next)
		if (flush_covers_key(each->data, key))
			((struct flush *)each->data)->sent_bytes += bytes;
}

void flushes_note_moved(struct queue *queue, const char *from_key, const char *to_key, uint64_t first_seq)
{
	LOCKED(&queue->lock);
	for (GList *each = queue->flushes; each; each = each->next) {
		struct flush *flush = each->data;
		if (first_seq <= flush->seq && flush_covers_key(flush, from_key) &&
		    (!flush_covers_key(flush, to_key) || !g_str_has_prefix(to_key, flush->key)))
			flush->widened = true;
	}
}

void flushes_note_undone(struct queue *queue, const char *key, const char *other_key,
			 const struct queued *queued, const char *text)
{
	LOCKED(&queue->lock);
	for (GList *each = queue->flushes; each; each = each->next) {
		struct flush *flush = each->data;
		if (flush_covers(flush, key, queued) || flush_covers(flush, other_key, queued))
			flush->undone = error_set(&flush->undone_err, -EACCES, "%s", text);
	}
}
