#include "list_ahead.h"

#include "base/pool.h"
#include "engine/state/names.h"
#include "index/namespace.h"
#include "recheck.h"
#include "standing.h"

#define CREDIT_STEP 64
#define CREDIT_MAX 256
#define THREADS_MAX 32
#define PAGE_ENTRIES 1024
/* What an earlier job's start left undone is dropped. */
#define FORGET_NS (10 * NS_PER_S)

struct list_ahead {
	struct lock lock;
	GArray *pending; /* Inode numbers, the next last. */
	unsigned credit, threads;
	int64_t waited_ns;
};

struct list_ahead *list_ahead_new(void)
{
	struct list_ahead *ahead = g_new0(struct list_ahead, 1);
	ahead->lock = LOCK_OF_RANK(RANK_MODULE);
	ahead->pending = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	return ahead;
}

void list_ahead_free(struct list_ahead *ahead)
{
	g_array_unref(ahead->pending);
	g_free(ahead);
}

static void list_ahead_run(void *arg);

/* Needs the lock. */
static void list_ahead_start(struct engine *engine)
{
	struct list_ahead *ahead = engine->list_ahead;
	unsigned wanted =
		MIN(MIN(ahead->pending->len, ahead->credit), MIN(engine->store->parallelism, THREADS_MAX));
	for (; ahead->threads < wanted; ahead->threads++)
		pool_submit(engine->consistency_pool, URGENCY_PREFETCH, list_ahead_run, engine);
}

static void list_ahead_add_below(struct engine *engine, const struct inode *directory)
{
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	g_autoptr(GArray) below = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	while (below->len < directory->subdirectories && !engine->stopping &&
	       names_next_page(engine->index, directory->ino, page, PAGE_ENTRIES) == 0 && page->len)
		for (unsigned i = 0; i < page->len; i++)
			if (S_ISDIR(g_array_index(page, struct entry, i).type))
				g_array_append_val(below, g_array_index(page, struct entry, i).ino);

	LOCKED(&engine->list_ahead->lock);
	for (unsigned i = below->len; i--;)
		g_array_append_val(engine->list_ahead->pending, g_array_index(below, uint64_t, i));
	list_ahead_start(engine);
}

/* Returns 0, and counts the thread as ended, if there is nothing more to do. */
static uint64_t list_ahead_next(struct engine *engine)
{
	struct list_ahead *ahead = engine->list_ahead;
	LOCKED(&ahead->lock);
	if (!ahead->pending->len || !ahead->credit || recheck_is_offline(engine)) {
		ahead->threads--;
		return 0;
	}
	uint64_t ino = g_array_index(ahead->pending, uint64_t, ahead->pending->len - 1);
	g_array_set_size(ahead->pending, ahead->pending->len - 1);
	ahead->credit--;
	return ino;
}

static void list_ahead_run(void *arg)
{
	struct engine *engine = arg;
	struct inode directory;
	for (uint64_t ino; (ino = list_ahead_next(engine));) {
		if (index_get_inode(engine->index, ino, &directory) < 0)
			continue;
		/* A large one waits until a job shows that it is wanted. */
		struct standing standing = standing_of(engine, ino, USE_AHEAD);
		if (!standing.current && !directory.unlisted && (!standing.large || standing.awaited))
			recheck_directory_here(engine, ino);
		list_ahead_add_below(engine, &directory);
	}
}

void list_ahead_note_wait(struct engine *engine, uint64_t ino)
{
	struct list_ahead *ahead = engine->list_ahead;
	int64_t now_ns = clock_steady_ns();
	bool hurried;
	uint64_t top = freshness_note_wait(engine->freshness, ino, now_ns, &hurried);
	if (!hurried)
		return;
	LOCKED(&ahead->lock);
	if (now_ns - ahead->waited_ns > FORGET_NS) {
		g_array_set_size(ahead->pending, 0);
		ahead->credit = 0;
	}
	ahead->waited_ns = now_ns;
	ahead->credit = MIN(ahead->credit + CREDIT_STEP, CREDIT_MAX);
	if (top)
		g_array_append_val(ahead->pending, top);
	list_ahead_start(engine);
}
