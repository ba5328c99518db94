#include "share.h"

#include "engine/core/result.h"
#include "engine/core/task_group.h"
#include "engine/fetch/source.h"
#include "engine/state/bandwidth.h"
#include "engine/versions/version_source.h"
#include "store/shared/trim.h"

#define RANGE_BYTES (SHARED_READ_CHUNKS_MAX * CHUNK_BYTES)

struct share {
	struct task_group task_group;
	struct shard shard;
	uint64_t unflushed_files;
};

/* Every shard meets a pack's image, and takes its turn of the ranges. */
static struct shard share_ranges(const struct share *share, const struct content *content)
{
	return version_source_is_image(content) ? share->shard : (struct shard){0};
}

static int share_count(void *arg, const struct inode *inode, const struct content *content)
{
	struct share *share = arg;
	bool flushed = content_flushed(content);
	share->unflushed_files += !flushed;
	share->task_group.progress->total_files += flushed;
	struct shard ranges = share_ranges(share, content);
	for (uint64_t at = 0; flushed && at < content->size_bytes; at += RANGE_BYTES)
		if (shard_takes_next(&ranges))
			share->task_group.progress->total_bytes += MIN(content->size_bytes - at, RANGE_BYTES);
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
	struct shard ranges = share_ranges(share, content);
	for (;; range.offset_bytes += RANGE_BYTES) {
		range.bytes = MIN(content->size_bytes - range.offset_bytes, RANGE_BYTES);
		bool last = range.offset_bytes + range.bytes == content->size_bytes;
		if (shard_takes_next(&ranges))
			TRY((last ? task_group_add : task_group_add_part)(&share->task_group, share_range,
									  g_memdup2(&range, sizeof(range)),
									  range.bytes));
		else
			task_group_count(&share->task_group, last, 0);
		if (last)
			return 0;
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
	TRY(walk_catch_up(engine, roots, progress, err));
	struct share share = {task_group_begin(engine, progress), spec->shard};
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
