#include "recheck.h"

#include "base/key.h"
#include "base/log.h"
#include "engine/core/health.h"
#include "engine/core/waiter.h"
#include "engine/core/work.h"
#include "engine/state/freshness.h"
#include "engine/state/names.h"
#include "engine/state/stale.h"
#include "external_check.h"
#include "index/namespace.h"
#include "refresh.h"
#include "scan.h"

/* A server is silent after a few times what its last answer took, within these limits. */
#define SILENCE_MIN_NS (2 * NS_PER_S)
#define SILENCE_MAX_NS (5 * NS_PER_S)
#define SILENCE_ANSWERS 3
/* While other checks are answered, one that is not is slow, or is queued behind them. */
#define OWN_SILENCE_NS (10 * NS_PER_S)
/* So many requests in a row that got no reply, or a server's error, are as good as silence. */
#define UNANSWERED_MIN 3
#define HASTY_NS (2 * NS_PER_S)
#define HASTY_DIRECTORIES 8
#define WATCH_NS (10 * NS_PER_MS)
/* A directory that could not be listed passes for current this long. */
#define EXCUSED_NS (10 * NS_PER_S)
/* A slow listing pauses while jobs are still, and gives up after this long. */
#define GIVE_UP_AFTER_NS FRESHNESS_INTERVAL_NS
/* Of those that take several turns. Each holds a thread meanwhile. */
#define LONG_LISTINGS_MAX 2
#define TURN_POLL_NS (50 * NS_PER_MS)
/* The call that waits for the kernel may hold a lock that the kernel needs for that. */
#define KERNEL_NS (500 * NS_PER_MS)
#define KERNEL_POLL_NS NS_PER_MS

enum check_kind {
	KIND_DIRECTORY,
	KIND_NAME,
	KIND_FILE,
	/* Each of these is for one call. */
	KIND_RENAME,
	KIND_TREE,
};

struct check {
	struct engine *engine;
	enum check_kind kind;
	uint64_t ino;
	char *name;
	uint64_t other_ino; /* Of a rename's second name, if it has one. */
	char *other_name;
	bool changed; /* A rename's names are not what the kernel checked. */
	bool is_long;
	/* The rest are under the lock. */
	struct ticket *tickets, *hasty_tickets;
	int64_t asked_ns, heard_ns; /* When it was first waited for, and last made progress. */
	int64_t sent_ns;            /* When it began, until it has its first answer. */
	int64_t pace_ns;            /* 0: at full speed. */
	unsigned tasks;
	uint64_t directories_left; /* Of a tree. */
};

/* One directory of a check. */
struct check_task {
	struct progress progress;
	struct check *check;
	char *key;
	uint64_t paid_entries;
};

struct rechecks {
	struct lock lock;
	pthread_cond_t changed;
	GHashTable *checks;
	GHashTable *awaited;
	int64_t heard_ns, answer_ns, next_turn_ns;
	json_int_t traffic; /* A sum of the store's tallies, when they were last looked at. */
	unsigned long_listings, paused;
	bool owed; /* The last turn began a listing, so the next is for one that has paused. */
	atomic_bool silent;
};

static guint check_hash(const void *key)
{
	const struct check *check = key;
	return g_int64_hash(&check->ino) ^ g_str_hash(check->name);
}

static gboolean check_equal(const void *a, const void *b)
{
	const struct check *one = a, *other = b;
	return one == other || (one->kind < KIND_RENAME && one->kind == other->kind &&
				one->ino == other->ino && g_str_equal(one->name, other->name));
}

struct rechecks *rechecks_new(void)
{
	struct rechecks *rechecks = g_new0(struct rechecks, 1);
	rechecks->lock = LOCK_OF_RANK(RANK_MODULE);
	pthread_cond_init(&rechecks->changed, NULL);
	rechecks->checks = g_hash_table_new(check_hash, check_equal);
	rechecks->awaited = g_hash_table_new(NULL, NULL);
	return rechecks;
}

void rechecks_free(struct rechecks *rechecks)
{
	g_hash_table_unref(rechecks->checks);
	g_hash_table_unref(rechecks->awaited);
	g_free(rechecks);
}

bool recheck_is_offline(struct engine *engine)
{
	return engine->rechecks->silent || engine->stopping || health_is_failing(engine, TIER_COLD, NULL);
}

static void tickets_move(struct ticket **from, struct ticket **to)
{
	while (*from) {
		struct ticket *ticket = *from;
		*from = ticket->next;
		ticket->next = *to;
		*to = ticket;
	}
}

/* Needs the lock. */
static void check_note_heard(struct check *check)
{
	struct rechecks *rechecks = check->engine->rechecks;
	check->heard_ns = rechecks->heard_ns = clock_steady_ns();
	rechecks->silent = false;
	if (check->sent_ns && check->heard_ns - check->sent_ns < SILENCE_MAX_NS)
		rechecks->answer_ns = check->heard_ns - check->sent_ns;
	check->sent_ns = 0;
}

static void check_end_task(struct check *check)
{
	struct rechecks *rechecks = check->engine->rechecks;
	{
		LOCKED(&rechecks->lock);
		check_note_heard(check);
		if (--check->tasks)
			return;
		g_hash_table_remove(rechecks->checks, check);
		g_hash_table_remove(rechecks->awaited, check);
		rechecks->long_listings -= check->is_long;
	}
	tickets_move(&check->hasty_tickets, &check->tickets);
	tickets_wake(check->tickets, check->changed ? -ESTALE : 0, &(struct error){""});
	g_free(check->name);
	g_free(check->other_name);
	g_free(check);
}

/* Returns once it may send a request. False if it should give up. */
static bool check_await_turn(struct check *check)
{
	struct engine *engine = check->engine;
	struct rechecks *rechecks = engine->rechecks;
	LOCKED(&rechecks->lock);
	bool wanted = true;
	rechecks->paused++;
	while (check->pace_ns && !engine->stopping) {
		int64_t now_ns = clock_steady_ns();
		if (!(wanted = freshness_is_active(engine->freshness, GIVE_UP_AFTER_NS, now_ns)))
			break;
		/* It lets a listing that is due go first, every other time. */
		if (now_ns >= rechecks->next_turn_ns + (rechecks->owed ? 0 : check->pace_ns / 4) &&
		    freshness_is_active(engine->freshness, FRESHNESS_ACTIVE_NS, now_ns)) {
			rechecks->next_turn_ns = now_ns + check->pace_ns;
			rechecks->owed = false;
			break;
		}
		clock_wait(&rechecks->changed, &rechecks->lock.mutex, TURN_POLL_NS);
	}
	rechecks->paused--;
	return wanted && !engine->stopping;
}

static bool check_note_progress(struct progress *progress)
{
	struct check_task *task = (struct check_task *)progress;
	{
		LOCKED(&task->check->engine->rechecks->lock);
		check_note_heard(task->check);
	}
	if (progress->files < task->paid_entries + FRESHNESS_PAGE_ENTRIES - 1)
		return true;
	task->paid_entries = progress->files;
	return check_await_turn(task->check);
}

static void check_run_tree_task(void *arg);

/* Takes `key`. */
static void check_add_tree_task(struct check *check, char *key)
{
	struct check_task *task = g_new(struct check_task, 1);
	*task = (struct check_task){{.report = check_note_progress}, check, key};
	pool_submit(check->engine->consistency_pool, URGENCY_PREFETCH, check_run_tree_task, task);
}

static int check_list(struct check_task *task, struct error *err)
{
	struct check *check = task->check;
	GQueue below = G_QUEUE_INIT;
	int r = (check->kind == KIND_TREE ? refresh_leaving : refresh_directory)(
		check->engine, task->key, &below, &task->progress, err);
	if (task->progress.added)
		scan_start(check->engine);
	if (check->kind == KIND_TREE) {
		LOCKED(&check->engine->rechecks->lock);
		for (; below.length && check->directories_left; check->directories_left--, check->tasks++)
			check_add_tree_task(check, g_queue_pop_head(&below));
	}
	g_queue_clear_full(&below, g_free);
	return r;
}

static void check_run_tree_task(void *arg)
{
	g_autofree struct check_task *task = arg;
	if (!recheck_is_offline(task->check->engine))
		check_list(task, &(struct error){""});
	g_free(task->key);
	check_end_task(task->check);
}

/* Returns 1 if it has changed. */
static int check_ask_name(struct check *check, uint64_t ino, const char *name, struct error *err)
{
	struct engine *engine = check->engine;
	struct inode inode;
	g_autofree char *above = NULL;
	TRY(names_key_of(engine->index, ino, &above));
	g_autofree char *file = key_child(above, name, false);
	if (check->kind != KIND_NAME && external_check_is_removed(engine, file))
		return external_check_supersede(engine, file, err);
	g_autofree char *directory = key_twin(file);
	bool was_directory = names_resolve(engine->index, directory, &inode) == 0;
	const char *first = was_directory ? directory : file;
	int r = refresh_key(engine, first, err);
	if (r >= 0 && check->kind == KIND_NAME && names_resolve(engine->index, first, &inode) == -ENOENT) {
		int twin = refresh_key(engine, was_directory ? file : directory, err);
		r = r ?: twin;
	}
	if (r > 0) {
		external_check_suspect_neighbours(engine, file);
		scan_start(engine);
	}
	return r;
}

static void check_run(void *arg)
{
	struct check *check = arg;
	struct engine *engine = check->engine;
	struct error err = {""};
	g_autofree char *key = NULL;
	int r = engine->stopping ? -ECANCELED : names_key_of(engine->index, check->ino, &key);
	lock_take(&engine->rechecks->lock);
	check->sent_ns = clock_steady_ns();
	lock_release(&engine->rechecks->lock);
	if (r == 0 && (check->kind == KIND_DIRECTORY || check->kind == KIND_TREE))
		r = check_list(&(struct check_task){{.report = check_note_progress}, check, key}, &err);
	else if (r == 0)
		r = check_ask_name(check, check->ino, check->name, &err);
	if (check->kind == KIND_RENAME && r >= 0)
		check->changed = (check->other_name &&
				  check_ask_name(check, check->other_ino, check->other_name, &err) > 0) ||
				 r;
	if (r < 0 && r != -ECANCELED && !recheck_is_offline(engine) && check->kind == KIND_DIRECTORY) {
		freshness_excuse(engine->freshness, check->ino, clock_steady_ns() + EXCUSED_NS);
		if (err.text[0])
			log_warning("cannot look for outside changes: %s", err.text);
	}
	check_end_task(check);
}

/* Finds the check, or else adds it and sets *ret_new. Needs the lock. */
static struct check *check_join(const struct check *wanted, bool *ret_new)
{
	GHashTable *checks = wanted->engine->rechecks->checks;
	struct check *check = g_hash_table_lookup(checks, wanted);
	if ((*ret_new = !check)) {
		check = g_memdup2(wanted, sizeof(*wanted));
		check->name = g_strdup(wanted->name);
		check->other_name = g_strdup(wanted->other_name);
		check->tasks = 1;
		g_hash_table_add(checks, check);
	}
	return check;
}

/* A directory with nothing to compare passes for current. */
static bool recheck_is_possible(struct engine *engine, uint64_t ino)
{
	struct inode directory;
	if (recheck_is_offline(engine) || index_get_inode(engine->index, ino, &directory) < 0)
		return false;
	if (refresh_is_possible(engine, &directory))
		return true;
	freshness_note_listed(engine->freshness, ino, directory.entries, clock_steady_ns());
	return false;
}

static int check_await(const struct check *wanted, bool hasty, struct waiter *waiter)
{
	struct engine *engine = wanted->engine;
	struct rechecks *rechecks = engine->rechecks;
	if (waiter_blocks(waiter))
		pool_check_wait(engine->consistency_pool);
	LOCKED(&rechecks->lock);
	bool is_new;
	struct check *check = check_join(wanted, &is_new);
	int64_t now_ns = clock_steady_ns();
	if (is_new) {
		check->directories_left = hasty ? HASTY_DIRECTORIES : UINT64_MAX;
		pool_submit(engine->consistency_pool, URGENCY_DEMAND, check_run, check);
	} else if (check->pace_ns) {
		pool_hasten(engine->consistency_pool, URGENCY_DEMAND, check);
	}
	if (!check->asked_ns)
		check->asked_ns = check->heard_ns = now_ns;
	check->pace_ns = 0;
	if ((hasty && now_ns - check->asked_ns > HASTY_NS) || now_ns - check->heard_ns > OWN_SILENCE_NS)
		return 0;
	if (g_hash_table_add(rechecks->awaited, check))
		pthread_cond_broadcast(&rechecks->changed);
	return waiter_park(waiter, WAIT_VIEW, hasty ? &check->hasty_tickets : &check->tickets);
}

int recheck_directory(struct engine *engine, uint64_t ino, bool hasty, struct waiter *waiter)
{
	const struct check wanted = {engine, KIND_DIRECTORY, ino, ""};
	return recheck_is_possible(engine, ino) ? check_await(&wanted, hasty, waiter) : 0;
}

int recheck_name(struct engine *engine, uint64_t ino, const char *name, bool file_only, struct waiter *waiter)
{
	const struct check wanted = {engine, file_only ? KIND_FILE : KIND_NAME, ino, (char *)name};
	return recheck_is_possible(engine, ino) ? check_await(&wanted, false, waiter) : 0;
}

int recheck_rename(struct engine *engine, const struct check_subject *ends, unsigned count,
		   struct waiter *waiter)
{
	struct check wanted = {engine, KIND_RENAME};
	for (const struct check_subject *end = ends; end < ends + count; end++) {
		if (!recheck_is_possible(engine, end->directory))
			continue;
		wanted.other_ino = wanted.ino;
		wanted.other_name = wanted.name;
		wanted.ino = end->directory;
		wanted.name = (char *)end->name;
	}
	return wanted.name ? check_await(&wanted, false, waiter) : 0;
}

int recheck_tree(struct engine *engine, uint64_t ino, bool hasty, struct waiter *waiter)
{
	g_autofree char *key = NULL;
	bool unmade = !recheck_is_offline(engine) && names_key_of(engine->index, ino, &key) == 0 &&
		      refresh_is_unmade(engine, key);
	const struct check wanted = {engine, KIND_TREE, ino, ""};
	return unmade || recheck_is_possible(engine, ino) ? check_await(&wanted, hasty, waiter) : 0;
}

static int recheck_kernel_work(struct engine *engine, const struct work *work, struct error *err)
{
	while (clock_steady_ns() - work->since_ns < KERNEL_NS && stale_any(engine) &&
	       health_rest(engine, KERNEL_POLL_NS))
		;
	return 0;
}

int recheck_await_kernel(struct engine *engine, int64_t changed_ns, struct waiter *waiter)
{
	if (waiter->waited & WAIT_KERNEL || clock_steady_ns() - changed_ns > KERNEL_NS || !stale_any(engine))
		return 0;
	return work_await(
		engine,
		&(struct work){recheck_kernel_work, (uint64_t)changed_ns, .pool = engine->consistency_pool},
		waiter, WAIT_KERNEL);
}

void recheck_directory_here(struct engine *engine, uint64_t ino)
{
	bool is_new;
	lock_take(&engine->rechecks->lock);
	struct check *check = check_join(&(struct check){engine, KIND_DIRECTORY, ino, ""}, &is_new);
	check->pace_ns = 0;
	lock_release(&engine->rechecks->lock);
	if (is_new)
		check_run(check);
}

void recheck_directory_slowly(struct engine *engine, const struct inode *directory, int64_t pace_ns)
{
	struct rechecks *rechecks = engine->rechecks;
	bool is_new, is_long = directory->entries >= FRESHNESS_PAGE_ENTRIES - 1;
	LOCKED(&rechecks->lock);
	if (is_long && rechecks->long_listings >= LONG_LISTINGS_MAX)
		return;
	struct check *check =
		check_join(&(struct check){engine, KIND_DIRECTORY, directory->ino, ""}, &is_new);
	if (!is_new)
		return;
	check->pace_ns = pace_ns;
	check->is_long = is_long;
	rechecks->long_listings += is_long;
	rechecks->owed = true;
	rechecks->next_turn_ns = clock_steady_ns() + pace_ns;
	pool_submit(engine->consistency_pool, URGENCY_PREFETCH, check_run, check);
}

bool recheck_has_turn(struct engine *engine)
{
	if (recheck_is_offline(engine))
		return false;
	struct rechecks *rechecks = engine->rechecks;
	LOCKED(&rechecks->lock);
	return clock_steady_ns() >= rechecks->next_turn_ns && !(rechecks->owed && rechecks->paused);
}

/* A store that answers other requests is busy, not silent. Needs the lock. */
static void recheck_note_traffic(struct engine *engine, int64_t now_ns)
{
	const struct meter *meter = &engine->store->meter;
	json_int_t traffic = tally_get(&meter->received_bytes) + tally_get(&meter->sent_bytes);
	for (int method = 0; method < METER_METHODS; method++)
		traffic += tally_get(&meter->methods[method]);
	if (traffic != engine->rechecks->traffic && !meter->unanswered)
		engine->rechecks->heard_ns = now_ns;
	engine->rechecks->traffic = traffic;
}

/* Takes the tickets that have waited too long. Needs the lock. */
static struct ticket *recheck_take_overdue(struct engine *engine)
{
	struct rechecks *rechecks = engine->rechecks;
	struct ticket *overdue = NULL;
	int64_t now_ns = clock_steady_ns();
	int64_t silence_ns = CLAMP(rechecks->answer_ns * SILENCE_ANSWERS, SILENCE_MIN_NS, SILENCE_MAX_NS);
	recheck_note_traffic(engine, now_ns);
	GHashTableIter each;
	g_hash_table_iter_init(&each, rechecks->awaited);
	for (void *key; g_hash_table_iter_next(&each, &key, NULL);) {
		struct check *check = key;
		if (now_ns - MAX(check->heard_ns, rechecks->heard_ns) > silence_ns ||
		    engine->store->meter.unanswered >= UNANSWERED_MIN)
			rechecks->silent = true;
		if (recheck_is_offline(engine) || now_ns - check->heard_ns > OWN_SILENCE_NS)
			tickets_move(&check->tickets, &overdue);
		if (recheck_is_offline(engine) || now_ns - check->asked_ns > HASTY_NS)
			tickets_move(&check->hasty_tickets, &overdue);
		if (!check->tickets && !check->hasty_tickets)
			g_hash_table_iter_remove(&each);
	}
	return overdue;
}

void recheck_watch(struct engine *engine, int64_t span_ns)
{
	struct rechecks *rechecks = engine->rechecks;
	int64_t until_ns = clock_steady_ns() + span_ns;
	LOCKED(&rechecks->lock);
	while (!engine->stopping && (span_ns = until_ns - clock_steady_ns()) > 0) {
		clock_wait(&rechecks->changed, &rechecks->lock.mutex,
			   g_hash_table_size(rechecks->awaited) ? MIN(span_ns, WATCH_NS) : span_ns);
		struct ticket *overdue = recheck_take_overdue(engine);
		lock_release(&rechecks->lock);
		tickets_wake(overdue, 0, NULL);
		lock_take(&rechecks->lock);
	}
}

void recheck_stop(struct engine *engine)
{
	LOCKED(&engine->rechecks->lock);
	pthread_cond_broadcast(&engine->rechecks->changed);
}
