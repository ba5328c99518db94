#include "usage.h"

#include "base/clock.h"
#include "base/text.h"
#include "engine/state/change_watch.h"
#include "engine/state/names.h"
#include "pack_advice.h"
#include "tracer.h"

#define DATASETS_MAX 32
#define NAME_BYTES_MAX 96
/* A dataset in use is named again this often, which follows renames and shows that it is in use. */
#define NAME_KEPT_NS (10 * NS_PER_S)
#define IDLE_NS (3 * NAME_KEPT_NS)
#define OTHERS "(other)"
/* A bit for each inode number, which are issued in order. Only pages that are used take memory. */
#define MARKS (UINT64_C(1) << 26)

struct dataset {
	tally_t opens, cold_opens, opened_bytes, served_bytes, cold_served_bytes;
	struct pack_advice pack_advice;
	atomic_int_fast64_t named_ns;
	char name[NAME_BYTES_MAX]; /* Under the lock. */
};

struct usage {
	struct lock lock;
	atomic_uint_fast64_t directories[DATASETS_MAX]; /* 0 for a free slot. Changed under the lock. */
	struct dataset datasets[DATASETS_MAX], others;
	struct change_watch watch;
	tally_t promoted_bytes, demoted_bytes, reread_bytes;
	atomic_uchar *marks; /* Promoted, and not opened since. They outlast a file's stay in memory. */
};

static void usage_note_change(void *arg, const char *key)
{
	struct usage *usage = arg;
	LOCKED(&usage->lock);
	for (struct dataset *dataset = usage->datasets; dataset < usage->datasets + DATASETS_MAX; dataset++) {
		const char *tree = dataset->name + 1;
		size_t bytes = dataset->pack_advice.rounds ? strlen(tree) : 0;
		if (bytes && g_str_has_prefix(key, tree) &&
		    (key[bytes] == '/' || bytes == NAME_BYTES_MAX - 2))
			pack_advice_reset(&dataset->pack_advice);
	}
}

struct usage *usage_new(struct engine *engine)
{
	struct usage *usage = g_new0(struct usage, 1);
	usage->lock = LOCK_OF_RANK(RANK_LEAF);
	usage->marks = g_malloc0(MARKS / CHAR_BIT);
	usage->watch = (struct change_watch){CHANGE_QUEUED, "", usage_note_change, usage};
	change_watch_add(engine, &usage->watch); /* No other thread runs yet. */
	return usage;
}

void usage_free(struct engine *engine)
{
	struct usage *usage = engine->usage;
	change_watch_remove(engine, &usage->watch);
	g_free(usage->marks);
	g_free(usage);
}

static atomic_uchar *usage_mark(const struct file *file, unsigned char *ret_bit)
{
	*ret_bit = (unsigned char)(1U << file->ino % CHAR_BIT);
	return &file->engine->usage->marks[file->ino % MARKS / CHAR_BIT];
}

void usage_note_promoted(struct file *file, uint64_t bytes)
{
	unsigned char bit;
	atomic_uchar *mark = usage_mark(file, &bit);
	tally_add(&file->engine->usage->promoted_bytes, bytes);
	file->unread_bytes += bytes;
	*mark |= bit;
}

void usage_note_demoted(struct engine *engine, uint64_t bytes)
{
	tally_add(&engine->usage->demoted_bytes, bytes);
}

void usage_note_reuse(struct file *file)
{
	unsigned char bit;
	atomic_uchar *mark = usage_mark(file, &bit);
	if (!(atomic_load_explicit(mark, memory_order_relaxed) & bit))
		return;
	*mark &= (unsigned char)~bit;
	uint64_t held_bytes = file->compressed ? file->size_bytes : MIN(file->disk_bytes, file->size_bytes);
	uint64_t unread_bytes = atomic_exchange(&file->unread_bytes, 0);
	tally_add(&file->engine->usage->reread_bytes,
		  unread_bytes ? MIN(unread_bytes, held_bytes) : held_bytes);
}

void usage_note_chunk_reuse(struct file *file, uint64_t bytes)
{
	unsigned char bit;
	atomic_uchar *mark = usage_mark(file, &bit);
	uint_fast64_t unread_bytes = file->unread_bytes; /* An open may have counted them already. */
	while (!atomic_compare_exchange_weak(&file->unread_bytes, &unread_bytes,
					     unread_bytes - MIN(unread_bytes, bytes)))
		;
	if (unread_bytes <= bytes)
		*mark &= (unsigned char)~bit;
	tally_add(&file->engine->usage->reread_bytes, MIN(unread_bytes, bytes));
}

static int usage_slot_of(struct usage *usage, uint64_t directory)
{
	for (int slot = 0; slot < DATASETS_MAX; slot++)
		if (atomic_load_explicit(&usage->directories[slot], memory_order_relaxed) == directory)
			return slot;
	return -1;
}

/* The directory's slot; or else one that is free or idle; or -1. */
static int usage_find_slot(struct usage *usage, uint64_t directory, int64_t now_ns)
{
	int own = usage_slot_of(usage, directory);
	if (own >= 0)
		return own;
	int oldest = 0;
	for (int slot = 0; slot < DATASETS_MAX; slot++)
		if (usage->datasets[slot].named_ns < usage->datasets[oldest].named_ns)
			oldest = slot;
	return !usage->directories[oldest] || now_ns - usage->datasets[oldest].named_ns > IDLE_NS ? oldest
												  : -1;
}

/* Names are found here, since `status` must answer while the index's disk is stalled. */
static struct dataset *usage_name_dataset(struct engine *engine, uint64_t directory, int64_t now_ns)
{
	struct usage *usage = engine->usage;
	g_autofree char *key = NULL;
	bool named = names_key_of(engine->index, directory, &key) == 0;
	LOCKED(&usage->lock);
	int slot = usage_find_slot(usage, directory, now_ns);
	if (slot < 0)
		return &usage->others;
	struct dataset *dataset = &usage->datasets[slot];
	if (atomic_exchange(&usage->directories[slot], directory) != directory) {
		dataset->opens = dataset->cold_opens = dataset->opened_bytes = 0;
		dataset->served_bytes = dataset->cold_served_bytes = 0;
		pack_advice_reset(&dataset->pack_advice);
	}
	dataset->named_ns = now_ns;
	if (named) /* A directory's key ends with a slash, unless it is the root's. */
		g_snprintf(dataset->name, sizeof(dataset->name), "/%.*s", (int)strlen(key) - !!*key, key);
	else
		g_strlcpy(dataset->name, OTHERS, sizeof(dataset->name));
	return dataset;
}

static struct dataset *usage_find_dataset(struct engine *engine, uint64_t directory, int64_t now_ns)
{
	struct usage *usage = engine->usage;

	int slot = directory ? usage_find_slot(usage, directory, now_ns) : -1;
	if (slot < 0)
		return &usage->others;
	if (usage->directories[slot] == directory && now_ns - usage->datasets[slot].named_ns < NAME_KEPT_NS)
		return &usage->datasets[slot];
	return usage_name_dataset(engine, directory, now_ns);
}

static void usage_count_served(struct file *file, enum tier from, uint64_t bytes)
{
	struct usage *usage = file->engine->usage;
	uint64_t directory = file->dataset;
	int slot = directory ? usage_slot_of(usage, directory) : -1;
	struct dataset *dataset = slot < 0 ? &usage->others : &usage->datasets[slot];
	tally_add(&file->engine->tier[from].served_bytes, bytes);
	tally_add(&dataset->served_bytes, bytes);
	if (from == TIER_COLD)
		tally_add(&dataset->cold_served_bytes, bytes);
	*(from == TIER_COLD ? &file->miss_bytes : &file->hit_bytes) += bytes;
}

void usage_note_read(struct file *file, enum tier from, uint64_t offset_bytes, uint64_t bytes)
{
	if (!file->counted_at_open)
		usage_count_served(file, from, bytes);
	tracer_note_read(file, offset_bytes, bytes, from);
}

void usage_note_size(struct file *file, enum tier served_from, uint64_t size_bytes)
{
	file->counted_at_open = size_bytes <= CHUNK_BYTES;
	if (size_bytes <= CHUNK_BYTES)
		usage_count_served(file, served_from, size_bytes);
}

void usage_note_passed(struct file *file, uint64_t bytes)
{
	if (file->counted_at_open)
		return;
	LOCKED(&file->lock);
	usage_count_served(file, file->drive->tier, bytes);
}

void usage_note_open(struct file *file, enum tier served_from, uint64_t size_bytes, int64_t now_ns)
{
	struct dataset *dataset = usage_find_dataset(file->engine, file->dataset, now_ns);
	tally_add(&file->engine->tier[served_from].opens, 1);
	tally_add(&file->engine->tier[served_from].opened_bytes, size_bytes);
	tally_add(&dataset->opens, 1);
	tally_add(&dataset->opened_bytes, size_bytes);
	if (served_from == TIER_COLD)
		tally_add(&dataset->cold_opens, 1);
	pack_advice_note_open(&dataset->pack_advice, served_from == TIER_COLD, size_bytes, now_ns);
}

static void usage_add_figure(json_t *row, const char *field, const tally_t *tally)
{
	uint64_t sum = (uint64_t)json_integer_value(json_object_get(row, field)) + (uint64_t)tally_get(tally);
	json_object_set_new(row, field, json_integer((json_int_t)(sum & INT64_MAX)));
}

/* Slots that have one name share a row: a directory may be removed and made again. */
static void usage_add_row(json_t *by_name, json_t *rows, const char *name, const struct dataset *dataset)
{
	if (!tally_get(&dataset->opens) && !tally_get(&dataset->served_bytes))
		return;
	g_autofree char *text = text_escape(name);
	json_t *row = json_object_get(by_name, text);
	if (!row) {
		row = json_pack("{ss}", "name", text);
		json_object_set(by_name, text, row);
		json_array_append_new(rows, row);
	}
	usage_add_figure(row, "opens", &dataset->opens);
	usage_add_figure(row, "cold_opens", &dataset->cold_opens);
	usage_add_figure(row, "opened_bytes", &dataset->opened_bytes);
	usage_add_figure(row, "served_bytes", &dataset->served_bytes);
	usage_add_figure(row, "cold_served_bytes", &dataset->cold_served_bytes);
}

/* Of the dataset that was judged last. The mount's root cannot have versions. */
static void usage_add_pack_advice(struct usage *usage, json_t *status, bool names)
{
	int64_t latest_ns = 0;
	LOCKED(&usage->lock);
	for (const struct dataset *dataset = usage->datasets; dataset < usage->datasets + DATASETS_MAX;
	     dataset++) {
		if (dataset->name[0] != '/' || !dataset->name[1] ||
		    dataset->pack_advice.judged_ns <= latest_ns)
			continue;
		g_autofree char *name = names ? text_escape(dataset->name) : NULL;
		json_t *advice = pack_advice_describe(&dataset->pack_advice, name, clock_steady_ns());
		if (!advice)
			continue;
		json_object_set_new(status, "pack_advice", advice);
		latest_ns = dataset->pack_advice.judged_ns;
	}
}

void usage_describe(struct engine *engine, json_t *status, bool names)
{
	struct usage *usage = engine->usage;
	json_int_t reread_bytes = tally_get(&usage->reread_bytes);
	json_int_t promoted_bytes = tally_get(&usage->promoted_bytes);
	json_object_set_new(status, "migration",
			    json_pack("{sI,sI,sI}", "promoted_bytes", promoted_bytes, "demoted_bytes",
				      tally_get(&usage->demoted_bytes), "reread_bytes",
				      MIN(reread_bytes, promoted_bytes)));
	usage_add_pack_advice(usage, status, names);
	if (!names)
		return;
	json_t *by_name = json_object(), *rows = json_array();
	LOCKED(&usage->lock);
	for (int slot = 0; slot < DATASETS_MAX; slot++)
		usage_add_row(by_name, rows, usage->datasets[slot].name, &usage->datasets[slot]);
	usage_add_row(by_name, rows, OTHERS, &usage->others);
	json_decref(by_name);
	json_object_set_new(status, "datasets", rows);
}

void usage_note_held(struct file *file)
{
	usage_find_dataset(file->engine, file->dataset, clock_steady_ns());
}
