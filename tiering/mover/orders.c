/* Promoting and demoting by hand. */
#include "mover/orders.h"

#include "mover/health.h"
#include "mover/move.h"
#include "mover/names.h"
#include "mover/stream.h"
#include "mover/upkeep.h"

#define REPORT_NS (100 * NS_PER_MS)
#define BUSY_RETRY_US 20000
/* How long files that are open or mapped are waited for, once all the others have moved (I9). */
#define BUSY_PATIENCE_NS (3 * NS_PER_S)

struct order {
	struct tiers *tiers;
	enum tier to;
	bool up;
	struct need need;
	struct progress *progress;
	uint64_t disk_bytes; /* What the files need on `to`, those that are there included. */
	GHashTable *counted; /* Inodes with several names. */
	atomic_bool cancelled;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	unsigned running;
	uint64_t files, bytes, failures;
	GArray *busy;
	int failure;
	struct error err; /* The first failure, or failing that, why a file is busy. */
};

struct step {
	struct order *order;
	uint64_t ino, size_bytes, reported_bytes;
};

static bool order_needs_move(const struct order *order, const struct content *content)
{
	if (order->up)
		return !copy_is_whole(&content->copy) || content->copy.tier > order->to;
	return content->copy.form != COPY_NONE && content->copy.tier < order->to;
}

static bool step_proceed(void *arg, uint64_t bytes)
{
	struct step *step = arg;
	LOCKED(&step->order->lock);
	step->order->bytes += bytes;
	step->reported_bytes += bytes;
	return !step->order->cancelled;
}

static int step_move(struct step *step, struct file *file, struct error *err)
{
	struct order *order = step->order;
	struct content content;
	if (order->up) {
		struct fill fill = {order->to,           order->to,    order->need,
				    PRIORITY_BACKGROUND, step_proceed, step};
		TRY(stream_fill(file, &fill, err));
		return order->to == TIER_HOT ? move_copy(file, TIER_WARM, TIER_HOT, &order->need, err) : 0;
	}
	TRY(index_get_content(order->tiers->index, file->content, &content));
	if (order->to == TIER_WARM && content.copy.form != COPY_PARTIAL)
		return move_copy(file, TIER_HOT, TIER_WARM, &order->need, err);
	for (enum tier tier = TIER_HOT; tier < order->to; tier++)
		TRY(move_drop(file, tier, err));
	/* It may have been on its way up just then. */
	TRY(index_get_content(order->tiers->index, file->content, &content));
	return order_needs_move(order, &content) ? error_set(err, -EBUSY, "it is being read") : 0;
}

static void step_run(void *arg)
{
	g_autofree struct step *step = arg;
	struct order *order = step->order;
	struct error err = {""};
	AUTO_FILE struct file *file = NULL;
	g_autofree char *key = NULL;
	int r = order->cancelled ? -ECANCELED : files_get(order->tiers, step->ino, &file);
	if (r == 0)
		r = step_move(step, file, &err);
	if (r < 0 && names_key_of(order->tiers->index, step->ino, &key) < 0)
		r = 0; /* It was removed meanwhile. */

	LOCKED(&order->lock);
	order->bytes += (r == 0 ? step->size_bytes : 0) - step->reported_bytes;
	order->files += r == 0;
	if (r < 0 && !order->failure)
		error_set(&order->err, r, "%s: %s", key, err.text[0] ? err.text : g_strerror(-r));
	if (r == -EBUSY) {
		g_array_append_val(order->busy, step->ino);
	} else if (r < 0) {
		order->failure = order->failure ? order->failure : r;
		order->failures++;
	}
	order->running--;
	pthread_cond_signal(&order->changed);
}

/* Waits until no more than `running` steps are. */
static void order_wait(struct order *order, unsigned running)
{
	LOCKED(&order->lock);
	do {
		if (order->running > running)
			clock_wait(&order->changed, &order->lock, REPORT_NS);
		order->progress->files = order->files;
		order->progress->bytes = order->bytes;
		pthread_mutex_unlock(&order->lock);
		if (!health_is_failing(order->tiers, TIER_COLD, &order->progress->note))
			order->progress->note.text[0] = '\0';
		if (order->tiers->stopping || !order->progress->report(order->progress))
			order->cancelled = true;
		pthread_mutex_lock(&order->lock);
	} while (order->running > running);
}

static bool order_is_repeat(struct order *order, const struct inode *inode)
{
	return inode->names > 1 && !g_hash_table_add(order->counted, GSIZE_TO_POINTER(inode->ino));
}

static int order_start(void *arg, const struct inode *inode, const struct content *content)
{
	struct order *order = arg;
	if (!order_needs_move(order, content) || order_is_repeat(order, inode))
		return 0;
	order_wait(order, order->tiers->store->parallelism - 1);
	if (order->cancelled)
		return -ECANCELED;
	struct step *step = g_new(struct step, 1);
	*step = (struct step){order, inode->ino, content->size_bytes, 0};
	LOCKED(&order->lock);
	order->running++;
	pool_submit(order->tiers->move_pool, PRIORITY_BACKGROUND, step_run, step);
	return 0;
}

/* Gives a resident a new stamp, which keeps the order from evicting it to make room for the rest. */
static int order_spare(struct order *order, uint64_t id)
{
	struct index *index = order->tiers->index;
	struct content content;
	TRANSACTION(index);
	if (index_get_content(index, id, &content) < 0 || !content_flushed(&content))
		return 0;
	content.copy.stamp = index_new_id(index);
	index_put_content(index, &content);
	upkeep_note_unsynced(order->tiers);
	return index_commit(index, &order->err);
}

static int order_count(void *arg, const struct inode *inode, const struct content *content)
{
	struct order *order = arg;
	if (order_is_repeat(order, inode))
		return 0;
	bool moves = order_needs_move(order, content);
	bool resident = content->copy.form != COPY_NONE && content->copy.tier == order->to;
	order->progress->total_files += moves;
	order->progress->total_bytes += moves ? content->size_bytes : 0;
	if ((moves || resident) && (resident || order->to != TIER_COLD))
		order->disk_bytes += resident && content->copy.form == COPY_FRAMES
					     ? content->copy.disk_bytes
					     : local_disk_bytes(content->size_bytes);
	return resident ? order_spare(order, content->id) : 0;
}

static int order_walk(struct order *order, const GArray *inodes, walk_fn *visit, struct error *err)
{
	g_hash_table_remove_all(order->counted);
	for (unsigned i = 0; i < inodes->len; i++)
		TRY(walk_files(order->tiers, g_array_index(inodes, uint64_t, i), visit, order,
			       order->progress, err));
	return 0;
}

static int order_check_fit(struct order *order, struct error *err)
{
	struct tiers *tiers = order->tiers;
	if (order->to == TIER_COLD)
		return 0;
	uint64_t capacity_bytes = tiers->tier[order->to].capacity_bytes;
	if (order->disk_bytes <= capacity_bytes)
		return 0;
	return error_set(
		err, -ENOSPC, "these files need %s, and do not fit the %s tier's capacity of %s; name fewer",
		units_size(order->disk_bytes).text, tier_name(order->to), units_size(capacity_bytes).text);
}

static int order_carry_out(struct order *order, const GArray *inodes, struct error *err)
{
	TRY(order_walk(order, inodes, order_count, err));
	TRY(order_check_fit(order, err));
	int r = order_walk(order, inodes, order_start, err);
	order_wait(order, 0);
	for (int64_t until_ns = clock_steady_ns() + BUSY_PATIENCE_NS;
	     r == 0 && order->busy->len && clock_steady_ns() < until_ns;) {
		g_usleep(BUSY_RETRY_US);
		g_autoptr(GArray) busy = g_array_copy(order->busy);
		g_array_set_size(order->busy, 0);
		r = order_walk(order, busy, order_start, err);
		order_wait(order, 0);
	}
	TRY(order->cancelled ? -ECANCELED : r);

	uint64_t left = order->failures + order->busy->len;
	if (!left)
		return 0;
	return error_set(err, order->failure ? order->failure : -EBUSY, "%" PRIu64 " %s not moved; %s%s",
			 left, left == 1 ? "file was" : "files were", order->err.text,
			 order->failure ? "" : "; try again once it is closed");
}

static int order_run(struct tiers *tiers, const GArray *inodes, enum tier to, bool up,
		     struct progress *progress, struct error *err)
{
	if (to == TIER_WARM && !tiers->tier[TIER_WARM].local)
		return error_set(err, -EINVAL, "this mount has no warm tier; mount it with --warm");
	g_autoptr(GHashTable) counted = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) busy = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	struct order order = {
		.tiers = tiers,
		.to = to,
		.up = up,
		.need = {.forced = true, .uses_headroom = true, .spare_from_stamp = tiers_new_id(tiers)},
		.progress = progress,
		.counted = counted,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
		.busy = busy,
	};
	return order_carry_out(&order, inodes, err);
}

int order_promote(struct tiers *tiers, const GArray *inodes, enum tier to, struct progress *progress,
		  struct error *err)
{
	return order_run(tiers, inodes, to, true, progress, err);
}

int order_demote(struct tiers *tiers, const GArray *inodes, enum tier to, struct progress *progress,
		 struct error *err)
{
	for (unsigned i = 0; i < inodes->len && index_totals(tiers->index).unflushed_files; i++) {
		g_autofree char *key = NULL;
		if (names_key_of(tiers->index, g_array_index(inodes, uint64_t, i), &key) == 0)
			TRY(writeback_flush(tiers, key, progress, err));
	}
	progress->files = progress->bytes = progress->total_files = progress->total_bytes = 0;
	return order_run(tiers, inodes, to, false, progress, err);
}
