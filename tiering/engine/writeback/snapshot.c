#include "snapshot.h"

#include "append.h"
#include "base/clock.h"
#include "engine/files/file_table.h"
#include "engine/files/writing.h"
#include "engine/state/content.h"
#include "engine/state/shared_scope.h"
#include "index/contents.h"
#include "index/pending.h"

#define LOG_SPEEDUP 10
/* A file that gains more between two snapshots, without O_APPEND, is more likely a checkpoint. */
#define LOG_GROWTH_BYTES_MAX (UINT64_C(64) << 20)
/* Each snapshot reads the whole copy, and may have the store copy it. This bounds the average. */
#define READ_BYTES_PER_S (UINT64_C(64) << 20)

enum pace {
	PACE_NEVER,
	PACE_SLOW,
	PACE_LOG,
	PACE_APPEND, /* As a log, if it proves to have only grown. */
};

struct look {
	struct inode inode;
	struct content content;
	struct cold_record seen;
	bool has_seen;
};

static bool snapshot_look(struct engine *engine, const char *key, const struct inode *inode, struct look *ret)
{
	int r = index_get_cold_record(engine->index, key, &ret->seen);
	ret->has_seen = r == 0;
	ret->inode = *inode;
	if (r == -EIO || index_get_content(engine->index, inode->content, &ret->content) < 0)
		return false;
	writing_look(engine, &ret->inode, &ret->content);
	return true;
}

static bool look_is_snapshot(const struct look *look)
{
	return look->has_seen && look->seen.id == look->content.id &&
	       look->seen.generation == GENERATION_SNAPSHOT;
}

/* Whether the key's file has been stored under another name, as when a log is rotated. */
static bool snapshot_was_rotated(struct engine *engine, const char *key, const struct look *look)
{
	struct content old;
	return look->content.appended && look->seen.id != look->content.id &&
	       index_get_content(engine->index, look->seen.id, &old) == 0 && content_flushed(&old) &&
	       !g_str_equal(old.cold_key, key);
}

static enum pace snapshot_pace(struct engine *engine, const char *key, const struct look *look)
{
	const struct content *content = &look->content;
	const struct object *cold = &look->seen.object;
	if (!look->has_seen || (!cold->size_bytes && content->size_bytes) ||
	    snapshot_was_rotated(engine, key, look))
		return content->appended || content->size_bytes <= LOG_GROWTH_BYTES_MAX ? PACE_LOG
											: PACE_SLOW;

	struct cold_record base;
	bool grown = g_str_equal(content->cold_key, key) && append_find_cold(engine, content, &base) &&
		     content->size_bytes > cold->size_bytes;
	if (!look_is_snapshot(look))
		return grown && content->appended ? PACE_APPEND : PACE_NEVER;
	if (content->size_bytes == cold->size_bytes &&
	    look->inode.attributes.mtime_ns == cold->attributes.mtime_ns)
		return PACE_NEVER;
	if (content->appended && content->size_bytes <= STORE_PREFIX_BYTES_MIN)
		return PACE_LOG;
	return grown && (content->appended || content->size_bytes - cold->size_bytes <= LOG_GROWTH_BYTES_MAX)
		       ? PACE_APPEND
		       : PACE_SLOW;
}

int64_t snapshot_due_ns(struct task *task, const struct inode *inode, int64_t now_ns)
{
	struct engine *engine = task->engine;
	int64_t slow_ns = engine->config->snapshot_after_ns, log_ns = slow_ns / LOG_SPEEDUP;
	int64_t waited_ns = now_ns - task->queued.since_ns;
	if (waited_ns < log_ns)
		return task->queued.since_ns + log_ns;
	g_autofree struct look *look = g_new(struct look, 1);
	enum pace pace = snapshot_look(engine, task->key, inode, look)
				 ? snapshot_pace(engine, task->key, look)
				 : PACE_NEVER;
	if (pace == PACE_NEVER)
		return now_ns + MAX(log_ns, NS_PER_MS);

	AUTO_FILE struct file *file = file_find(engine, inode->ino);
	/* Other nodes take a shared file that appears for a finished one. */
	if (!look->content.appended && consistency_of(engine, task->key) && pace == PACE_LOG)
		pace = PACE_SLOW;
	bool cheap = pace != PACE_SLOW && !(file && file->resent) &&
		     look->content.size_bytes / READ_BYTES_PER_S <= (uint64_t)(waited_ns / NS_PER_S);
	if (!cheap && waited_ns < slow_ns)
		return now_ns + MIN(log_ns, slow_ns - waited_ns);
	task->only_appended = pace == PACE_APPEND;
	return now_ns;
}

bool snapshot_is_lacking(struct engine *engine, const char *key, const struct inode *inode)
{
	g_autofree struct look *look = g_new(struct look, 1);
	return snapshot_look(engine, key, inode, look) &&
	       (!look->has_seen ||
		(look_is_snapshot(look) && look->content.size_bytes > look->seen.object.size_bytes));
}
