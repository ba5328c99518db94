#include "flush_as.h"

#include "base/key.h"
#include "engine/files/writing.h"
#include "engine/state/delay.h"
#include "engine/state/rights.h"
#include "engine/writeback/flush.h"
#include "index/contents.h"
#include "index/pending.h"

/* What waits under a key, and the user may read. */
struct backlog {
	struct progress_part part;
	struct engine *engine;
	const char *key;
	bool has_more; /* Something waits that they may not. */
	uint64_t files, bytes, scratch_files;
	uint64_t files_before, bytes_before;
};

static bool backlog_add(void *arg, const char *key, const struct queued *queued)
{
	struct backlog *backlog = arg;
	struct engine *engine = backlog->engine;
	const struct caller *user = backlog->part.progress.user;
	struct inode inode;
	struct content content;
	if (!key_is_directory(backlog->key) && !g_str_equal(key, backlog->key))
		return false;
	int r = rights_find(engine->index, user, key, strlen(backlog->key), &inode);
	bool hidden = r == -EACCES || (r == 0 && !rights_may_read(user, &inode.attributes) &&
				       !g_str_equal(key, backlog->key));
	backlog->has_more |= hidden;
	if (hidden || r < 0 || key_is_directory(key))
		return true;
	if (delay_is_scratch(engine, key, queued)) {
		backlog->scratch_files++;
		return true;
	}
	backlog->files++;
	if (index_get_content(engine->index, inode.content, &content) == 0 && !content_flushed(&content)) {
		writing_look(engine, &inode, &content);
		backlog->bytes += content.size_bytes;
	}
	return true;
}

static bool backlog_report(struct progress *progress)
{
	struct backlog *backlog = (struct backlog *)progress;
	if (!backlog->has_more) {
		backlog->part.whole->files = backlog->files_before + MIN(progress->files, backlog->files);
		backlog->part.whole->bytes = backlog->bytes_before + MIN(progress->bytes, backlog->bytes);
	}
	return progress_part_report(progress);
}

int flush_as(struct engine *engine, const char *key, struct progress *progress, struct error *err)
{
	if (!progress->user)
		return writeback_flush(engine, key, progress, err);
	struct backlog backlog = {progress_part_of(progress, progress->user), engine, key,
				  .files_before = progress->files, .bytes_before = progress->bytes};
	backlog.part.progress.report = backlog_report;
	if (index_scan_queued(engine->index, key, NULL, backlog_add, &backlog) < 0)
		return error_sys(err, -EIO, "cannot read the index");
	progress->total_files = progress->files + backlog.files;
	progress->total_bytes = progress->bytes + backlog.bytes;
	progress->scratch_files += backlog.scratch_files;
	int r = writeback_flush(engine, key, &backlog.part.progress, err);
	/* They may know why a file of their own fails. It may also have waited for anyone's. */
	g_autofree char *own = g_strconcat("cannot flush ", key, key_is_directory(key) ? "" : ":", NULL);
	progress->refused = r < 0 && !backlog.has_more && g_str_has_prefix(err->text, own) &&
			    !strstr(err->text, ", which waits for ");
	progress->note.text[0] = '\0';
	progress->files = progress->total_files;
	progress->bytes = progress->total_bytes;
	return r;
}
