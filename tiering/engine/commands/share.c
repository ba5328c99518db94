#include "share.h"

#include "engine/core/result.h"
#include "engine/core/task_group.h"
#include "engine/fetch/source.h"
#include "engine/state/bandwidth.h"
#include "store/shared/trim.h"

#define RANGE_BYTES (SHARED_READ_CHUNKS_MAX * CHUNK_BYTES)

struct share {
	struct task_group task_group;
	uint64_t unflushed_files;
};

static int share_count(void *arg, const struct inode *inode, const struct content *content)
{
	struct share *share = arg;
	bool flushed = content_flushed(content);
	share->unflushed_files += !flushed;
	share->task_group.progress->total_files += flushed;
	share->task_group.progress->total_bytes += flushed ? content->size_bytes : 0;
	return 0;
}

static int share_range(struct engine *engine, void *arg, struct error *err)
{
	struct source_range *range = arg;
	bandwidth_pace(engine, range->bytes);
	AUTO_BUFFER struct buffer *buffer = budget_take(engine->budget, range->bytes, BUDGET_WAIT);
	range->data = buffer->data;
	range->since_ns = clock_steady_ns();
	int r = source_read(engine, range, err);
	return r == OUTDATED ? 0 : r; /* It has just been changed or removed here. */
}

static int share_start(void *arg, const struct inode *inode, const struct content *content)
{
	struct share *share = arg;
	if (!content_flushed(content))
		return 0;
	struct source_range range = {content->id, content->generation, .staging = true};
	for (;; range.offset_bytes += RANGE_BYTES) {
		range.bytes = MIN(content->size_bytes - range.offset_bytes, RANGE_BYTES);
		void *task = g_memdup2(&range, sizeof(range));
		if (range.offset_bytes + range.bytes == content->size_bytes)
			return task_group_add(&share->task_group, share_range, task, range.bytes);
		TRY(task_group_add_part(&share->task_group, share_range, task, range.bytes));
	}
}

static int share_walk(struct share *share, const GArray *roots, struct shard shard, walk_fn *visit,
		      struct error *err)
{
	for (unsigned i = 0; i < roots->len; i++)
		TRY(walk_shard(share->task_group.engine, g_array_index(roots, uint64_t, i), &shard, visit,
			       share, share->task_group.progress, err));
	return 0;
}

int share_run(struct engine *engine, const GArray *inodes, const struct move_spec *spec,
	      struct progress *progress, struct error *err)
{
	if (!engine->shared)
		return progress_refuse(progress, err, -EINVAL,
				       "this mount has no shared tier; give its config a [shared] section");
	g_autoptr(GArray) roots = walk_roots(engine, inodes);
	struct share share = {task_group_begin(engine, progress)};
	TRY(share_walk(&share, roots, spec->shard, share_count, err));
	if (progress->total_bytes > shared_kept_bytes(engine->shared))
		return progress_refuse(
			progress, err, -ENOSPC,
			"these files need %s, and the shared tier is sure to keep only %s of its "
			"%s; name fewer",
			units_size(progress->total_bytes).text,
			units_size(shared_kept_bytes(engine->shared)).text,
			units_size(engine->config->shared.capacity_bytes).text);

	if (spec->dry_run) {
		progress->files = progress->total_files;
		progress->bytes = progress->total_bytes;
	} else {
		TRY(task_group_end(&share.task_group,
				   share_walk(&share, roots, spec->shard, share_start, err), err));
	}
	if (share.unflushed_files)
		error_set(&progress->note, 0, "%" PRIu64 " unflushed %s left out; run 'tierfs flush' first",
			  share.unflushed_files, share.unflushed_files == 1 ? "file is" : "files are");
	return 0;
}
