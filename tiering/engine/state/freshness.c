#include "freshness.h"

#include "base/lock.h"
#include "base/scope.h"

#include <assert.h>

#define LARGE_PAGES 4
/* A tree whose directories get less than one part in this many of the requests is a crowd. */
#define CROWD_MIN 8
#define QUIET_NS NS_PER_S
/* With its lease, this shows a name that the kernel keeps as absent within two seconds. */
#define PROBED_PERIOD_NS (1400 * NS_PER_MS)
/* This many waits, each within WAIT_GAP_NS of the last, are a job's start. */
#define WAITS_MIN 4
#define WAIT_GAP_NS NS_PER_S
#define BOUND_MAX_NS (NS_PER_S * 86400 * 365)
#define LONG_AGO_NS (-2 * BOUND_MAX_NS)

struct record {
	uint64_t ino, parent;
	int64_t interval_ns;
	int64_t listed_ns, changed_ns, excused_ns;
	int64_t used_ns;   /* It, or anything below it. */
	int64_t woke_ns;   /* When it was last used after an idle interval. */
	int64_t opened_ns; /* The next three are about it alone. */
	int64_t answered_ns, first_names_ns;
	int64_t waited_ns, hurried_ns;
	uint32_t facts; /* The table's count when they were given. */
	uint32_t pages, absent, waits;
	uint32_t fanout; /* Its subdirectories in use. */
	bool in_use;
};

struct freshness {
	struct lock lock;
	GHashTable *records;
	GPtrArray *in_use;
	uint32_t facts;
	bool inherited;
	uint64_t pages, probed_pages; /* In use. */
	int64_t pace_ns, active_ns, pruned_ns;
};

/* What a directory's place in the tree allows it. */
struct limits {
	uint64_t tree;
	bool crowded;
	int64_t bound_ns;
	int64_t expires_ns;
};

struct freshness *freshness_new(void)
{
	struct freshness *table = g_new(struct freshness, 1);
	*table = (struct freshness){
		.lock = LOCK_OF_RANK(RANK_LEAF),
		.records = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
		.in_use = g_ptr_array_new(),
		.facts = 1,
		.pace_ns = NS_PER_S,
		.active_ns = LONG_AGO_NS,
	};
	return table;
}

void freshness_free(struct freshness *table)
{
	g_ptr_array_unref(table->in_use);
	g_hash_table_unref(table->records);
	g_free(table);
}

void freshness_inherit(struct freshness *table)
{
	LOCKED(&table->lock);
	table->inherited = true;
}

static struct record *record_find(const struct freshness *table, uint64_t ino)
{
	return g_hash_table_lookup(table->records, &ino);
}

static struct record *record_ensure(struct freshness *table, uint64_t ino)
{
	struct record *record = record_find(table, ino);
	if (record)
		return record;
	record = g_new(struct record, 1);
	*record = (struct record){.ino = ino, .interval_ns = FRESHNESS_INTERVAL_NS, .pages = 1};
	record->listed_ns = record->changed_ns = record->used_ns = record->woke_ns = record->opened_ns =
		record->answered_ns = record->waited_ns = record->hurried_ns = LONG_AGO_NS;
	g_hash_table_add(table->records, record);
	return record;
}

static bool record_is_exempt(const struct record *record)
{
	return record->interval_ns == INT64_MAX;
}

static int64_t record_interval_ns(const struct record *record)
{
	return record_is_exempt(record) ? FRESHNESS_INTERVAL_NS : MIN(record->interval_ns, BOUND_MAX_NS);
}

static void record_count_entries(struct record *record, uint64_t entries)
{
	record->pages = (uint32_t)MIN(entries / FRESHNESS_PAGE_ENTRIES + 1, UINT32_MAX);
}

void freshness_put_facts(struct freshness *table, const struct directory_facts *facts)
{
	LOCKED(&table->lock);
	struct record *record = record_ensure(table, facts->ino);
	record->parent = facts->parent;
	record->interval_ns = facts->interval_ns;
	record->facts = table->facts;
	record_count_entries(record, facts->entries);
}

void freshness_doubt_facts(struct freshness *table)
{
	LOCKED(&table->lock);
	table->facts++;
}

void freshness_forget(struct freshness *table, uint64_t ino)
{
	LOCKED(&table->lock);
	struct record *record = record_find(table, ino);
	if (record && record->in_use)
		record->first_names_ns = 0; /* It is pruned once it has left use. */
	else
		g_hash_table_remove(table->records, &ino);
}

/* Facts from before and after a rename may form a loop, so no walk goes further than a path can. */
#define DEPTH_MAX 4096

/* Fills `path` from the directory up to the root, and returns its length. 0 if *ret_unknown lacks facts. */
static unsigned freshness_path(const struct freshness *table, uint64_t ino, bool strict,
			       struct record *path[DEPTH_MAX], uint64_t *ret_unknown)
{
	unsigned depth = 0;
	for (; ino && depth < DEPTH_MAX; ino = path[depth++]->parent) {
		path[depth] = record_find(table, ino);
		if (!path[depth] || (strict && path[depth]->facts != table->facts)) {
			*ret_unknown = ino;
			return strict ? 0 : depth;
		}
	}
	return depth;
}

static struct limits freshness_limits(const struct freshness *table, struct record *const *path,
				      unsigned depth, int64_t now_ns)
{
	assert(depth);
	const struct record *record = path[0];
	int64_t interval_ns = record_interval_ns(record), woke_ns = LONG_AGO_NS;
	struct limits limits = {0};
	double parts = 1;
	for (unsigned level = depth; level--;) {
		const struct record *at = path[level];
		/* In a crowd, long pauses between uses are no sign that the job has stopped. */
		limits.crowded = parts >= CROWD_MIN;
		if (!limits.crowded) {
			limits.tree = at->ino;
			woke_ns = MAX(woke_ns, now_ns - at->used_ns > interval_ns ? now_ns : at->woke_ns);
		}
		parts *= level ? MAX(at->fanout, 1) : 1;
	}
	/* A round of all that it shares requests with, and then its own listing, with a third to spare. */
	double pages = MIN((double)table->pages, parts * record->pages) + record->pages;
	double round_ns = MIN(pages * (double)table->pace_ns * 4 / 3, (double)BOUND_MAX_NS);
	limits.bound_ns = MAX(interval_ns, (int64_t)round_ns);
	if (record->listed_ns < woke_ns - interval_ns)
		limits.bound_ns = interval_ns;
	limits.expires_ns = MAX(record->listed_ns + limits.bound_ns, record->excused_ns);
	return limits;
}

static void freshness_count(struct freshness *table, const struct record *record)
{
	struct record *parent = record_find(table, record->parent);
	if (record_is_exempt(record))
		return;
	table->pages += record->pages;
	table->probed_pages += record->absent ? record->pages : 0;
	if (parent)
		parent->fanout++;
}

static void freshness_mark(struct freshness *table, struct record *const *path, unsigned depth,
			   int64_t now_ns)
{
	for (unsigned level = 0; level < depth; level++) {
		struct record *record = path[level];
		if (now_ns - record->used_ns > record_interval_ns(path[0]))
			record->woke_ns = now_ns;
		record->used_ns = now_ns;
		if (record->in_use)
			continue;
		record->in_use = true;
		g_ptr_array_add(table->in_use, record);
		freshness_count(table, record);
	}
}

static int64_t freshness_probed_period_ns(const struct freshness *table)
{
	double period_ns = (double)table->probed_pages * (double)table->pace_ns / NS_PER_S * PROBED_PERIOD_NS;
	return (int64_t)CLAMP(period_ns, PROBED_PERIOD_NS, BOUND_MAX_NS);
}

static struct standing freshness_judge(const struct freshness *table, struct record *const *path,
				       unsigned depth, int64_t now_ns)
{
	const struct record *record = path[0];
	struct limits limits = freshness_limits(table, path, depth, now_ns);
	struct standing standing = {
		.exempt = record_is_exempt(record),
		.current = record_is_exempt(record) ||
			   now_ns<limits.expires_ns, .large = record->pages> LARGE_PAGES,
		.quiet = now_ns - record->opened_ns > QUIET_NS,
		.awaited = now_ns - record->waited_ns < FRESHNESS_INTERVAL_NS,
		.age_ns = now_ns - record->listed_ns,
		.lease_ns = (limits.crowded ? limits.bound_ns : record_interval_ns(record)) / 4,
		.changed_ns = record->changed_ns,
		.tree = limits.tree,
	};
	/* Each name was current when the kernel got it, and is once more with each listing. */
	int64_t left_ns = limits.expires_ns - now_ns;
	if (standing.exempt || (!table->inherited && !record->first_names_ns))
		left_ns = standing.lease_ns;
	else if (!table->inherited && record->first_names_ns > record->listed_ns && !standing.current)
		left_ns = record->first_names_ns + record_interval_ns(record) - now_ns;

	if (record->absent && !standing.exempt) {
		int64_t period_ns = freshness_probed_period_ns(table);
		standing.lease_ns = MIN(standing.lease_ns, period_ns / 3);
		/* While jobs are active, the background sees to it. */
		if (!standing.large && standing.age_ns > period_ns && now_ns - table->active_ns > period_ns &&
		    now_ns >= record->excused_ns)
			left_ns = 0;
	}
	standing.kernel_current = left_ns > 0;
	standing.lease_ns = CLAMP(left_ns, 0, standing.lease_ns);
	return standing;
}

struct standing freshness_use(struct freshness *table, uint64_t ino, enum directory_use use, int64_t now_ns)
{
	struct record *path[DEPTH_MAX];
	uint64_t unknown = ino;
	LOCKED(&table->lock);
	unsigned depth = freshness_path(table, ino, true, path, &unknown);
	if (!depth)
		return (struct standing){unknown};
	struct record *record = path[0];
	if (use != USE_NONE)
		freshness_mark(table, path, depth, now_ns);
	if (use == USE_NAMES && !record->first_names_ns)
		record->first_names_ns = now_ns;
	struct standing standing = freshness_judge(table, path, depth, now_ns);
	if (use >= USE_WALK)
		record->answered_ns = now_ns;
	if (use >= USE_HELD)
		table->active_ns = now_ns;
	if (use == USE_OPEN)
		record->opened_ns = now_ns;
	return standing;
}

int64_t freshness_lease_ns(struct freshness *table, uint64_t ino, int64_t now_ns)
{
	struct record *path[DEPTH_MAX];
	uint64_t unknown;
	LOCKED(&table->lock);
	unsigned depth = freshness_path(table, ino, false, path, &unknown);
	/* Its interval may be as short as a second. */
	return depth && path[0]->facts ? freshness_judge(table, path, depth, now_ns).lease_ns
	       : table->inherited      ? 0
				       : NS_PER_S;
}

bool freshness_is_in_kernel(struct freshness *table, uint64_t ino)
{
	LOCKED(&table->lock);
	const struct record *record = record_find(table, ino);
	return table->inherited || (record && record->first_names_ns);
}

bool freshness_is_active(struct freshness *table, int64_t span_ns, int64_t now_ns)
{
	LOCKED(&table->lock);
	return now_ns - table->active_ns <= span_ns;
}

void freshness_note_listed(struct freshness *table, uint64_t ino, uint64_t entries, int64_t began_ns)
{
	LOCKED(&table->lock);
	struct record *record = record_ensure(table, ino);
	record->listed_ns = MAX(record->listed_ns, began_ns);
	record_count_entries(record, entries);
}

void freshness_excuse(struct freshness *table, uint64_t ino, int64_t until_ns)
{
	LOCKED(&table->lock);
	record_ensure(table, ino)->excused_ns = until_ns;
}

void freshness_note_changed(struct freshness *table, uint64_t ino, int64_t now_ns)
{
	LOCKED(&table->lock);
	record_ensure(table, ino)->changed_ns = now_ns;
}

void freshness_suspect(struct freshness *table, uint64_t ino)
{
	LOCKED(&table->lock);
	struct record *record = record_find(table, ino);
	if (record && record->pages <= LARGE_PAGES)
		record->listed_ns = LONG_AGO_NS;
}

void freshness_count_absent(struct freshness *table, uint64_t ino, int change)
{
	LOCKED(&table->lock);
	struct record *record = record_find(table, ino);
	if (!record || (change < 0 ? !record->absent : record->absent == UINT32_MAX))
		return;
	table->probed_pages += record->absent ? 0 : record->pages;
	record->absent += (uint32_t)change;
	table->probed_pages -= record->absent ? 0 : MIN(record->pages, table->probed_pages);
}

uint64_t freshness_note_wait(struct freshness *table, uint64_t ino, int64_t now_ns, bool *ret_hurried)
{
	struct record *path[DEPTH_MAX];
	uint64_t unknown, found = 0;
	LOCKED(&table->lock);
	unsigned depth = freshness_path(table, ino, false, path, &unknown);
	*ret_hurried = false;
	for (unsigned level = 0; level < depth; level++) {
		struct record *record = path[level];
		record->waits = now_ns - record->waited_ns > WAIT_GAP_NS ? 1 : record->waits + 1;
		record->waited_ns = now_ns;
		/* One deep path waits once at each level, and that is no job's start. */
		if (record->waits < WAITS_MIN + level || *ret_hurried)
			continue;
		*ret_hurried = true;
		if (now_ns - record->hurried_ns > record_interval_ns(record)) {
			record->hurried_ns = now_ns;
			found = record->ino;
		}
	}
	return found;
}

struct candidate {
	uint64_t ino;
	bool spare; /* It is listed only if nothing else is due. */
	int64_t expires_ns;
};

static int candidate_compare(const void *a, const void *b)
{
	const struct candidate *one = a, *other = b;
	if (one->spare != other->spare)
		return other->spare - one->spare;
	return (one->expires_ns < other->expires_ns) - (one->expires_ns > other->expires_ns);
}

/* Returns whether it is still in use. */
static bool freshness_consider(const struct freshness *table, const struct record *record, int64_t now_ns,
			       GArray *candidates)
{
	struct record *path[DEPTH_MAX];
	uint64_t unknown;
	unsigned depth = freshness_path(table, record->ino, false, path, &unknown);
	struct limits limits = freshness_limits(table, path, depth, now_ns);
	int64_t interval_ns = record_interval_ns(record), age_ns = now_ns - record->listed_ns;
	int64_t round_ns = (int64_t)MIN((double)table->pages * (double)table->pace_ns, (double)interval_ns);
	bool due = age_ns > MAX(interval_ns * 3 / 4 - round_ns, interval_ns / 4);
	bool probed = record->absent && age_ns > freshness_probed_period_ns(table) * 3 / 4;
	/* One that the kernel has only described, as for `ls -l`, has nothing to keep current. */
	bool wanted = record->answered_ns > record->listed_ns &&
		      now_ns - record->answered_ns < limits.bound_ns &&
		      (record->first_names_ns || table->inherited);
	if (wanted && !record_is_exempt(record) && now_ns >= record->excused_ns && (due || probed))
		g_array_append_val(candidates, ((struct candidate){record->ino, !due, limits.expires_ns}));
	return now_ns - record->used_ns <= limits.bound_ns;
}

/* Forgets the listings that are past their bound, of which the kernel has nothing. */
static void freshness_prune(struct freshness *table, int64_t now_ns)
{
	struct record *path[DEPTH_MAX];
	uint64_t unknown;
	GHashTableIter each;
	g_hash_table_iter_init(&each, table->records);
	for (void *key; g_hash_table_iter_next(&each, &key, NULL);) {
		const struct record *record = key;
		if (record->in_use || record->first_names_ns)
			continue;
		unsigned depth = freshness_path(table, record->ino, false, path, &unknown);
		if (now_ns >= freshness_limits(table, path, depth, now_ns).expires_ns)
			g_hash_table_iter_remove(&each);
	}
	table->pruned_ns = now_ns;
}

GArray *freshness_plan(struct freshness *table, int64_t pace_ns, int64_t now_ns)
{
	g_autoptr(GArray) candidates = g_array_new(FALSE, FALSE, sizeof(struct candidate));
	{
		LOCKED(&table->lock);
		table->pace_ns = pace_ns;
		struct record **records = (struct record **)table->in_use->pdata;
		unsigned count = table->in_use->len, kept = 0;
		for (unsigned i = 0; i < count; i++)
			records[i]->in_use = freshness_consider(table, records[i], now_ns, candidates);
		for (unsigned i = 0; i < count; i++) {
			records[i]->fanout = 0;
			if (records[i]->in_use)
				records[kept++] = records[i];
		}
		g_ptr_array_set_size(table->in_use, (int)kept);
		table->pages = table->probed_pages = 0;
		for (unsigned i = 0; i < kept; i++)
			freshness_count(table, records[i]);

		if (now_ns - table->pruned_ns > FRESHNESS_INTERVAL_NS)
			freshness_prune(table, now_ns);
	}
	g_array_sort(candidates, candidate_compare);
	GArray *inodes = g_array_sized_new(FALSE, FALSE, sizeof(uint64_t), candidates->len);
	for (unsigned i = 0; i < candidates->len; i++)
		g_array_append_val(inodes, g_array_index(candidates, struct candidate, i).ino);
	return inodes;
}

struct freshness_summary freshness_summarise(struct freshness *table, int64_t now_ns)
{
	struct record *path[DEPTH_MAX];
	uint64_t unknown;
	LOCKED(&table->lock);
	struct freshness_summary summary = {.age_ns = -1};
	for (unsigned i = 0; i < table->in_use->len; i++) {
		const struct record *record = table->in_use->pdata[i];
		if (record_is_exempt(record) || !record->first_names_ns ||
		    now_ns - record->answered_ns > record_interval_ns(record))
			continue;
		unsigned depth = freshness_path(table, record->ino, false, path, &unknown);
		summary.bound_ns =
			MAX(summary.bound_ns, freshness_limits(table, path, depth, now_ns).bound_ns);
		int64_t since_ns =
			record->listed_ns == LONG_AGO_NS ? record->first_names_ns : record->listed_ns;
		summary.age_ns = MAX(summary.age_ns, now_ns - since_ns);
	}
	return summary;
}
