/* Heat as it is stored: a version byte, then little-endian 64-bit words. Reals are IEEE 754 doubles. */
#include "policy/record.h"

#include "tree.h"

#include <endian.h>
#include <math.h>
#include <string.h>

#define VERSION 1
#define FILE_WORDS 6
#define RECORD_BYTES(words) (1 + (words) * sizeof(uint64_t))
/* No count or time gets this far, so a record that does is damaged. */
#define LIMIT 0x1p62

/* A directory's record: the counts of its history and of its own files', the reals of both, and the tick. */
enum {
	OWN_COUNTS_AT = 5,
	REALS_AT = 10,
	OWN_REALS_AT = 13,
	TICK_AT = 16,
	DIRECTORY_WORDS
};

G_STATIC_ASSERT(RECORD_BYTES(DIRECTORY_WORDS) <= HEAT_RECORD_BYTES);

union word {
	uint64_t count;
	double real;
};

static size_t pack(const union word *words, size_t count, uint8_t *record)
{
	record[0] = VERSION;
	for (size_t i = 0; i < count; i++) {
		uint64_t little = htole64(words[i].count);
		memcpy(record + RECORD_BYTES(i), &little, sizeof(little));
	}
	return RECORD_BYTES(count);
}

/* The first `counts` words are counts, and the others reals. */
static bool unpack(const uint8_t *record, size_t bytes, union word *words, size_t count, size_t counts)
{
	if (bytes != RECORD_BYTES(count) || record[0] != VERSION)
		return false;
	for (size_t i = 0; i < count; i++) {
		uint64_t little;
		memcpy(&little, record + RECORD_BYTES(i), sizeof(little));
		words[i].count = le64toh(little);
		double value = i < counts ? (double)words[i].count : words[i].real;
		if (isnan(value) || value < 0 || value > LIMIT)
			return false;
	}
	return true;
}

size_t heat_encode(const struct heat *heat, uint8_t record[HEAT_RECORD_BYTES])
{
	const union word words[FILE_WORDS] = {
		{.count = heat->last_tick},           {.count = (uint64_t)heat->repeats << 8 | heat->reads},
		{.real = fmax(heat->last_read_s, 0)}, {.real = heat->span_ticks},
		{.real = heat->last_gap_ticks},       {.real = heat->recent_gap_ticks},
	};
	return pack(words, FILE_WORDS, record);
}

struct heat heat_decode(const uint8_t *record, size_t bytes)
{
	union word words[FILE_WORDS];
	if (!unpack(record, bytes, words, FILE_WORDS, 2))
		return (struct heat){0};
	return (struct heat){
		.last_tick = words[0].count,
		.reads = (uint8_t)words[1].count,
		.repeats = (uint8_t)(words[1].count >> 8),
		.last_read_s = words[2].real,
		.span_ticks = (float)words[3].real,
		.last_gap_ticks = (float)words[4].real,
		.recent_gap_ticks = (float)words[5].real,
	};
}

static void put_history(const struct history *history, union word *counts, union word *reals)
{
	counts[0].count = history->reads;
	counts[1].count = history->first_reads;
	counts[2].count = history->last_tick;
	counts[3].count = history->last_turn;
	counts[4].count = history->last_first_tick;
	reals[0].real = history->pace_ticks;
	reals[1].real = history->pace_turns;
	reals[2].real = history->pause_turns;
}

static struct history get_history(const union word *counts, const union word *reals)
{
	return (struct history){
		.reads = counts[0].count,
		.first_reads = counts[1].count,
		.last_tick = counts[2].count,
		.last_turn = counts[3].count,
		.last_first_tick = counts[4].count,
		.pace_ticks = reals[0].real,
		.pace_turns = reals[1].real,
		.pause_turns = reals[2].real,
	};
}

static size_t directory_encode(const struct directory *directory, double tick_s, uint8_t *record)
{
	union word words[DIRECTORY_WORDS] = {[TICK_AT] = {.real = tick_s}};
	put_history(&directory->history, words, words + REALS_AT);
	const struct directory *own = directory->leaf ? directory : directory->loose;
	if (own)
		put_history(&own->history, words + OWN_COUNTS_AT, words + OWN_REALS_AT);
	return pack(words, DIRECTORY_WORDS, record);
}

void heat_tree_save(struct heat_tree *tree,
		    void (*save)(void *arg, uint64_t directory, const uint8_t *record, size_t bytes),
		    void *arg)
{
	GHashTableIter changed;
	g_hash_table_iter_init(&changed, tree->changed);
	for (void *key; g_hash_table_iter_next(&changed, &key, NULL);) {
		struct directory *directory = key;
		uint8_t record[HEAT_RECORD_BYTES];
		directory->changed = false;
		if (!directory->removed)
			save(arg, directory->id, record, directory_encode(directory, tree->tick_s, record));
	}
	g_hash_table_remove_all(tree->changed);
}

void heat_tree_load(struct heat_tree *tree, uint64_t directory, const uint8_t *record, size_t bytes)
{
	union word words[DIRECTORY_WORDS];
	if (!unpack(record, bytes, words, DIRECTORY_WORDS, REALS_AT) || words[TICK_AT].real == 0)
		return;
	struct directory *found = tree_find_or_add(tree, directory);
	struct history own = get_history(words + OWN_COUNTS_AT, words + OWN_REALS_AT);
	found->history = get_history(words, words + REALS_AT);
	found->leaf = own.reads == found->history.reads;
	if (!found->leaf && own.reads > 0)
		tree_loose(found)->history = own;

	/* The clock goes on from the latest read that any record knows. */
	if (found->history.last_tick > tree->top.history.reads) {
		tree->top.history.reads = found->history.last_tick;
		tree->tick_s = words[TICK_AT].real;
	}
}
