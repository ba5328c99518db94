/* Staging files in the shared tier, once for every node. */
#include "mover/crew.h"
#include "mover/placement/orders.h"
#include "mover/placement/rulebook.h"
#include "mover/reading/source.h"
#include "store/shared.h"

#define RANGE_BYTES (SHARED_READ_CHUNKS_MAX * CHUNK_BYTES)

struct sharing {
	struct crew crew;
	uint64_t unflushed_files;
};

static int share_count(void *arg, const struct inode *inode, const struct content *content)
{
	struct sharing *sharing = arg;
	bool flushed = content_flushed(content);
	sharing->unflushed_files += !flushed;
	sharing->crew.progress->total_files += flushed;
	sharing->crew.progress->total_bytes += flushed ? content->size_bytes : 0;
	return 0;
}

static int share_range(struct tiers *tiers, void *arg, struct error *err)
{
	struct source_range *range = arg;
	rulebook_pace(tiers, range->bytes);
	AUTO_BUFFER struct buffer *buffer = budget_take(tiers->budget, range->bytes, BUDGET_WAIT);
	range->data = buffer->data;
	range->since_ns = clock_steady_ns();
	int r = source_read(tiers, range, err);
	return r == -EAGAIN ? 0 : r; /* It has just been changed or removed here. */
}

static int share_start(void *arg, const struct inode *inode, const struct content *content)
{
	struct sharing *sharing = arg;
	if (!content_flushed(content))
		return 0;
	struct source_range range = {content->id, content->generation, .staging = true};
	for (;; range.offset_bytes += RANGE_BYTES) {
		range.bytes = MIN(content->size_bytes - range.offset_bytes, RANGE_BYTES);
		void *task = g_memdup2(&range, sizeof(range));
		if (range.offset_bytes + range.bytes == content->size_bytes)
			return crew_add(&sharing->crew, share_range, task, range.bytes);
		TRY(crew_add_part(&sharing->crew, share_range, task, range.bytes));
	}
}

static int share_walk(struct sharing *sharing, const GArray *roots, struct shard shard, walk_fn *visit,
		      struct error *err)
{
	for (unsigned i = 0; i < roots->len; i++)
		TRY(walk_shard(sharing->crew.tiers, g_array_index(roots, uint64_t, i), &shard, visit, sharing,
			       sharing->crew.progress, err));
	return 0;
}

int order_share(struct tiers *tiers, const GArray *inodes, const struct order_request *request,
		struct progress *progress, struct error *err)
{
	if (!tiers->shared)
		return error_set(err, -EINVAL,
				 "this mount has no shared tier; give its config a [shared] section");
	g_autoptr(GArray) roots = walk_roots(tiers, inodes);
	struct sharing sharing = {crew_begin(tiers, progress)};
	TRY(share_walk(&sharing, roots, request->shard, share_count, err));
	if (progress->total_bytes > shared_kept_bytes(tiers->shared))
		return error_set(err, -ENOSPC,
				 "these files need %s, and the shared tier is sure to keep only %s of its "
				 "%s; name fewer",
				 units_size(progress->total_bytes).text,
				 units_size(shared_kept_bytes(tiers->shared)).text,
				 units_size(tiers->config->shared.capacity_bytes).text);

	if (request->dry_run) {
		progress->files = progress->total_files;
		progress->bytes = progress->total_bytes;
	} else {
		TRY(crew_end(&sharing.crew, share_walk(&sharing, roots, request->shard, share_start, err),
			     err));
	}
	if (sharing.unflushed_files)
		error_set(&progress->note, 0, "%" PRIu64 " unflushed %s left out; run 'tierfs flush' first",
			  sharing.unflushed_files, sharing.unflushed_files == 1 ? "file is" : "files are");
	return 0;
}
