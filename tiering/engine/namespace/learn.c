#include "learn.h"

#include "base/clock.h"
#include "base/key.h"
#include "certainty.h"
#include "engine/core/health.h"
#include "engine/core/waiter.h"
#include "engine/core/work.h"
#include "engine/state/names.h"
#include "external_check.h"
#include "index/namespace.h"
#include "index/pending.h"
#include "question.h"
#include "sample.h"

#define AHEAD_ENTRIES 64
#define PAGE_ENTRIES 1024
/* A larger file is asked by a request of its own: that is one among many, and its start may be of no use. */
#define START_FETCHED_FILE_BYTES_MAX (64 * CHUNK_BYTES)

bool learn_is_settled(struct engine *engine, const struct inode *inode)
{
	struct inode directory;
	if (certainty_is_full(engine, inode) || !inode->names)
		return true;
	return index_get_inode(engine->index, inode->parent, &directory) == 0 &&
	       sample_presumes(&directory, inode) && !sample_is_due(engine, &directory);
}

bool learn_comes_with_start(struct engine *engine, const struct inode *inode, const struct content *content)
{
	return !certainty_is_full(engine, inode) && content->copy.form == COPY_NONE && content->size_bytes &&
	       content->size_bytes <= START_FETCHED_FILE_BYTES_MAX;
}

/* A failure leaves things as they are assumed, and whoever goes on to read the object hears of it. */
static int learn_outcome(int result, struct error *err)
{
	err->text[0] = '\0';
	return result == -ECANCELED ? result : 0;
}

static int learn_inode_work(struct engine *engine, const struct work *work, struct error *err)
{
	AUTO_QUESTION struct question question = {0};
	int r = health_is_failing(engine, TIER_COLD, NULL) ? 0
							   : question_begin(engine, work->id, &question, err);
	if (r > 0)
		r = question_ask(engine, &question, err);
	/* Whether a directory is gone is for its parent's listing to say. */
	if (r == -ESTALE && question.recorded && !key_is_directory(question.key))
		external_check_if_free(engine, question.key);
	return learn_outcome(r, err);
}

static int learn_sample_work(struct engine *engine, const struct work *work, struct error *err)
{
	return health_is_failing(engine, TIER_COLD, NULL)
		       ? 0
		       : learn_outcome(sample_run(engine, work->id, err), err);
}

static struct work learn_work(struct engine *engine, work_fn *run, uint64_t ino, enum urgency urgency)
{
	return (struct work){.run = run, .id = ino, .pool = engine->fetch_pool, .urgency = urgency};
}

static int learn_await(struct engine *engine, work_fn *run, uint64_t ino, struct waiter *waiter,
		       enum wait_reason reason)
{
	struct work work = learn_work(engine, run, ino, URGENCY_DEMAND);
	return waiter->waited & reason || health_is_failing(engine, TIER_COLD, NULL)
		       ? 0
		       : work_await(engine, &work, waiter, reason);
}

int learn_await_sample(struct engine *engine, const struct inode *directory, struct waiter *waiter)
{
	return sample_is_due(engine, directory)
		       ? learn_await(engine, learn_sample_work, directory->ino, waiter, WAIT_SAMPLE)
		       : 0;
}

int learn_await_known(struct engine *engine, const struct inode *inode, struct waiter *waiter)
{
	return certainty_is_full(engine, inode)
		       ? 0
		       : learn_await(engine, learn_inode_work, inode->ino, waiter, WAIT_ATTRIBUTES);
}

static bool learn_is_wanted(struct engine *engine, uint64_t ino, bool exactly, struct inode *ret)
{
	return index_get_inode(engine->index, ino, ret) == 0 &&
	       !(exactly ? certainty_is_full(engine, ret) : learn_is_settled(engine, ret));
}

static void learn_start_each(struct engine *engine, const GArray *page, bool exactly)
{
	for (unsigned i = 0; i < page->len; i++) {
		struct inode inode;
		uint64_t ino = g_array_index(page, struct entry, i).ino;
		struct work work = learn_work(engine, learn_inode_work, ino, URGENCY_PREFETCH);
		/* The scan learns a directory's with no request of their own. */
		if (learn_is_wanted(engine, ino, exactly, &inode) &&
		    !(inode.unlisted && engine->config->scan))
			work_start(engine, &work);
	}
}

static void learn_ahead(struct engine *engine, const struct inode *after)
{
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	g_array_set_size(page, 1);
	if (index_get_entry(engine->index, after->parent, after->name, (struct entry *)page->data) == 0 &&
	    names_next_page(engine->index, after->parent, page, AHEAD_ENTRIES) == 0)
		learn_start_each(engine, page, false);
}

int learn_await_settled(struct engine *engine, uint64_t ino, struct waiter *waiter)
{
	struct inode inode, directory;
	if (index_get_inode(engine->index, ino, &inode) < 0 || learn_is_settled(engine, &inode) ||
	    index_get_inode(engine->index, inode.parent, &directory) < 0)
		return 0;
	if (inode.content && inode.certainty == ATTRIBUTES_ASSUMED)
		TRY(learn_await_sample(engine, &directory, waiter));
	int r = learn_await_known(engine, &inode, waiter);
	if (r == PARKED && !directory.unlisted)
		learn_ahead(engine, &inode);
	return r;
}

static int learn_entry(struct engine *engine, uint64_t ino, bool exactly, struct error *err)
{
	struct blocking_waiter blocking;
	struct inode inode;
	if (!learn_is_wanted(engine, ino, exactly, &inode))
		return 0;
	blocking_waiter_init(&blocking);
	int r = learn_await_known(engine, &inode, &blocking.waiter);
	blocking_waiter_again(&blocking, &r, err);
	TRY(r);
	struct cold_wait wait = {clock_steady_ns()};
	do /* It asks again only if that has failed. */
		r = question_settle(engine, ino, err);
	while (health_retry_cold(engine, &r, &wait, err));
	return r;
}

int learn_directory(struct engine *engine, uint64_t ino, bool exactly, struct error *err)
{
	struct blocking_waiter blocking;
	struct inode directory;
	if (!engine->store->remote || index_get_inode(engine->index, ino, &directory) < 0)
		return 0;
	blocking_waiter_init(&blocking);
	int r = learn_await_sample(engine, &directory, &blocking.waiter);
	blocking_waiter_again(&blocking, &r, err);
	TRY(r);
	g_autoptr(GArray) page = g_array_new(FALSE, FALSE, sizeof(struct entry));
	do {
		if (names_next_page(engine->index, ino, page, PAGE_ENTRIES) < 0)
			return error_sys(err, -EIO, "cannot read the index");
		index_read_ahead(engine->index, (const struct entry *)page->data, page->len);
		learn_start_each(engine, page, exactly);
		for (unsigned i = 0; i < page->len; i++)
			TRY(learn_entry(engine, g_array_index(page, struct entry, i).ino, exactly, err));
	} while (page->len == PAGE_ENTRIES);
	return 0;
}

void learn_note_listed(struct engine *engine, const char *key)
{
	struct cold_record seen = {.object.attributes.mode = S_IFDIR, .id = ROOT_INO};
	struct inode directory;
	if (!engine->store->remote || (key[0] && index_get_cold_record(engine->index, key, &seen) < 0) ||
	    certainty_find_inode(engine, key, &seen, &directory) < 0)
		return;
	/* Side by side now, or else one by one when a job walks the tree. */
	directory.unlisted = false;
	struct work work = learn_work(engine, learn_sample_work, directory.ino, URGENCY_PREFETCH);
	if (directory.files >= SAMPLE_FILES_WORTHWHILE && sample_is_due(engine, &directory))
		work_start(engine, &work);
}
