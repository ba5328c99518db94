#include "prefetch_fill.h"

#include "engine/core/health.h"
#include "engine/fetch/admit.h"
#include "engine/fetch/fill.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/stream_table.h"
#include "engine/state/bandwidth.h"
#include "engine/state/live_policy.h"
#include "index/contents.h"

#define BACKLOG_FILES 2048

struct wanted {
	struct tree_cursor_file file;
	uint64_t dataset;
	double next_read_s;
};

void prefetch_mark(struct prefetch *prefetch, struct tree_cursor_file file)
{
	prefetch->marks[file.ino % PREFETCH_MARKS / 8] |= 1 << file.ino % 8;
	prefetch->files++;
	prefetch->bytes += file.size_bytes;
}

bool prefetch_is_filling(struct prefetch *prefetch)
{
	LOCKED(&prefetch->lock);
	return prefetch->fillers;
}

bool prefetch_has_backlog(struct prefetch *prefetch)
{
	LOCKED(&prefetch->lock);
	return prefetch->fills.length >= BACKLOG_FILES;
}

void prefetch_drop_fills(struct prefetch *prefetch)
{
	LOCKED(&prefetch->lock);
	g_queue_clear_full(&prefetch->fills, g_free);
}

static int prefetch_fetch(struct prefetch *prefetch, const struct wanted *wanted, uint64_t filling_bytes)
{
	struct engine *engine = prefetch->engine;
	AUTO_FILE struct file *file = NULL;
	struct content content;
	TRY(file_get(engine, wanted->file.ino, &file));
	TRY(index_get_content(engine->index, file->content, &content));
	/* The reader may have got there first, or the rules may have changed. */
	if (content.copy.form != COPY_NONE || stream_is_active(file) ||
	    health_is_failing(engine, TIER_COLD, NULL) || !bandwidth_may_speculate(engine, filling_bytes) ||
	    !live_policy_for_inode(engine, file->ino, RULE_BIT(RULE_PREFETCH)).settings.prefetch)
		return -ECANCELED;

	double own_s = heat_table_next_read_s(file);
	struct fill fill = {TIER_HOT, TIER_WARM, .need.next_read_s = MAX(own_s, wanted->next_read_s),
			    .urgency = URGENCY_PREFETCH};
	struct error err; /* A failure is reported to whoever really wants the file. */
	TRY(stream_fill(file, &fill, &err));
	prefetch_mark(prefetch, wanted->file);
	return 0;
}

static void prefetch_fill_run(void *arg)
{
	struct prefetch *prefetch = arg;
	uint64_t limit_bytes = budget_limit_bytes(prefetch->engine->budget) / 4;
	LOCKED(&prefetch->lock);
	while (prefetch->fills.length && prefetch->filling_bytes < limit_bytes &&
	       !prefetch->engine->stopping) {
		g_autofree struct wanted *wanted = g_queue_pop_head(&prefetch->fills);
		uint64_t filling_bytes = prefetch->filling_bytes += wanted->file.size_bytes;
		lock_release(&prefetch->lock);
		int r = prefetch_fetch(prefetch, wanted, filling_bytes);
		lock_take(&prefetch->lock);
		prefetch->filling_bytes -= wanted->file.size_bytes;
		if (wanted->dataset && (r == 0 || r == -ENOSPC))
			g_hash_table_insert(prefetch->crowded, g_memdup2(&wanted->dataset, sizeof(uint64_t)),
					    GINT_TO_POINTER(r == -ENOSPC));
	}
	prefetch->fillers--;
}

void prefetch_fill(struct prefetch *prefetch, struct tree_cursor_file file, uint64_t dataset,
		   double next_read_s)
{
	struct wanted *wanted = g_new(struct wanted, 1);
	*wanted = (struct wanted){file, dataset, next_read_s};
	LOCKED(&prefetch->lock);
	GList *later = dataset ? NULL : prefetch->fills.head;
	while (later && !((struct wanted *)later->data)->dataset)
		later = later->next;
	g_queue_insert_before(&prefetch->fills, later, wanted);
	if (prefetch->fillers < prefetch->engine->store->parallelism) {
		prefetch->fillers++;
		pool_submit(prefetch->engine->move_pool, URGENCY_PREFETCH, prefetch_fill_run, prefetch);
	}
}
