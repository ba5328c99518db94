/* The thread that hears of closes, and spends what they earn. */
#include "prefetch.h"

#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/state/bandwidth.h"
#include "engine/state/live_policy.h"
#include "index/namespace.h"
#include "prefetch_fill.h"
#include "prefetch_runs.h"
#include "prefetch_state.h"
#include "tree_cursor.h"

#define CLOSES_MAX 4096
#define LOOKS_PER_READ 64
/* While a dataset gets no room, one read in this many asks again. */
#define CROWDED_RETRY_READS 16
/* After this long with no miss, whatever was learnt is forgotten and nothing more is fetched. */
#define IDLE_NS (60 * NS_PER_S)

struct close {
	uint64_t ino, size_bytes, served_bytes;
	bool missed;
};

struct prefetch *prefetch_new(struct engine *engine)
{
	struct prefetch *prefetch = g_new(struct prefetch, 1);
	*prefetch = (struct prefetch){
		.engine = engine,
		.marks = g_malloc0(PREFETCH_MARKS / 8),
		.lock = LOCK_OF_RANK(RANK_MODULE),
		.wanted = PTHREAD_COND_INITIALIZER,
		.closes = g_array_new(FALSE, FALSE, sizeof(struct close)),
		.crowded = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
	};
	return prefetch;
}

void prefetch_free(struct prefetch *prefetch)
{
	g_hash_table_unref(prefetch->crowded);
	g_array_unref(prefetch->closes);
	g_free(prefetch->marks);
	g_free(prefetch);
}

void prefetch_note_close(struct file *file)
{
	struct prefetch *prefetch = file->engine->prefetch;
	atomic_uchar *marks = &prefetch->marks[file->ino % PREFETCH_MARKS / 8];
	unsigned char mark = 1 << file->ino % 8;
	bool hit = prefetch->files && *marks & mark;
	if (!hit && !file->missed)
		return;
	*marks &= ~mark;
	prefetch->hits += hit;
	struct close close = {file->ino, file->size_bytes, atomic_exchange(&file->served_bytes, 0),
			      atomic_exchange(&file->missed, false)};
	LOCKED(&prefetch->lock);
	if (prefetch->closes->len < CLOSES_MAX)
		g_array_append_val(prefetch->closes, close);
	pthread_cond_signal(&prefetch->wanted);
}

static int prefetch_sight(struct engine *engine, const struct close *close, struct sighting *ret)
{
	AUTO_FILE struct file *file = NULL;
	TRY(file_get(engine, close->ino, &file));
	ret->tick = heat_table_last_tick(file);
	ret->next_read_s = heat_table_newcomer_s(file);
	/* A file of one chunk is fetched whole at its open. */
	ret->read = (struct predictor_read){
		.size_bytes = close->size_bytes,
		.seen = close->missed || close->size_bytes <= CHUNK_BYTES,
		.read_bytes = close->size_bytes <= CHUNK_BYTES ? close->size_bytes
							       : MIN(close->served_bytes, close->size_bytes),
	};
	struct inode inode;
	for (uint64_t ino = close->ino; ino != ROOT_INO && ret->read.depth < PREDICTOR_DEPTH_MAX;
	     ino = inode.parent) {
		TRY(index_get_inode(engine->index, ino, &inode));
		if (!inode.names)
			return -ENOENT;
		g_strlcpy(ret->names[ret->read.depth], inode.name, sizeof(inode.name));
		ret->read.directories[ret->read.depth++] = inode.parent;
	}
	return 0;
}

/* Queues files until the credit, the looks or `count` run out. Returns false if the spot runs out first. */
static bool prefetch_spend_at(struct prefetch *prefetch, struct spot *spot, struct tree_cursor_search *search,
			      unsigned *count, uint64_t dataset, double next_read_s)
{
	if (!spot->cursor) {
		spot->cursor = tree_cursor_new();
		tree_cursor_enter(spot->cursor, spot->directory, "");
	}
	struct tree_cursor_file file;
	int r = 0;
	while (*count && (r = tree_cursor_peek(prefetch->engine, spot->cursor, search, &file)) == 0) {
		if (file.size_bytes <= PREFETCH_FILE_BYTES_MAX &&
		    !predictor_is_outsize(spot, file.size_bytes)) {
			if (!credit_spend(&spot->credit, file.size_bytes))
				break;
			prefetch_fill(prefetch, file, dataset, next_read_s);
			--*count;
		}
		tree_cursor_pass(spot->cursor);
	}
	spot->exhausted = r == -ENODATA;
	return !spot->exhausted;
}

static void prefetch_spend(struct prefetch *prefetch, const struct sighting *sighting,
			   const struct trail *trail)
{
	credit_earn(&trail->spots[0]->credit, PREDICTOR_MULTIPLE, sighting->read.read_bytes);
	const struct spot *dataset = predictor_dataset(trail);
	if (!dataset || (dataset->crowded && dataset->reads % CROWDED_RETRY_READS) ||
	    prefetch_has_backlog(prefetch))
		return;
	unsigned count = dataset->crowded ? 1 : UINT_MAX;
	struct tree_cursor_search search = {LOOKS_PER_READ, .lists = true};
	for (struct spot *spot; (spot = predictor_where(trail));) {
		search.descends = spot != trail->spots[0];
		if (prefetch_spend_at(prefetch, spot, &search, &count, dataset->directory,
				      sighting->next_read_s))
			break;
	}
}

static void prefetch_consider(struct prefetch *prefetch, const struct close *close)
{
	struct engine *engine = prefetch->engine;
	struct sighting sighting;
	if (!live_policy_for_inode(engine, close->ino, RULE_BIT(RULE_PREFETCH)).settings.prefetch ||
	    !bandwidth_may_speculate(engine, 1) || prefetch_sight(engine, close, &sighting) < 0)
		return;
	if (!prefetch->predictor)
		prefetch->predictor = predictor_new(tree_cursor_free);
	struct name_run *run = runs_follow(prefetch, close->ino);
	sighting.read.in_order = run;
	struct trail trail = predictor_note(prefetch->predictor, &sighting.read);
	if (run && runs_extend(prefetch, run, &sighting, &trail))
		return;
	if (!run && close->missed)
		runs_begin(prefetch, &sighting, &trail);
	if (close->missed && !prefetch_is_filling(prefetch))
		predictor_note_late_miss(prefetch->predictor, &trail);
	prefetch_spend(prefetch, &sighting, &trail);
}

static gboolean prefetch_hear_of_room(void *dataset, void *crowded, void *predictor)
{
	struct spot *spot = predictor ? predictor_find(predictor, *(uint64_t *)dataset) : NULL;
	if (spot)
		spot->crowded = crowded;
	return TRUE;
}

/* Waits for closes, but no longer than IDLE_NS while there is anything to forget. */
static GArray *prefetch_take_closes(struct prefetch *prefetch)
{
	LOCKED(&prefetch->lock);
	prefetch->considering = false;
	int64_t until_ns = clock_steady_ns() + IDLE_NS;
	while (!prefetch->closes->len && !prefetch->engine->stopping && clock_steady_ns() < until_ns) {
		if (prefetch->predictor)
			clock_wait(&prefetch->wanted, &prefetch->lock.mutex, IDLE_NS);
		else
			pthread_cond_wait(&prefetch->wanted, &prefetch->lock.mutex);
	}
	g_hash_table_foreach_remove(prefetch->crowded, prefetch_hear_of_room, prefetch->predictor);
	prefetch->considering = true;
	GArray *closes = prefetch->closes;
	prefetch->closes = g_array_new(FALSE, FALSE, sizeof(struct close));
	return closes;
}

static void prefetch_forget(struct prefetch *prefetch)
{
	prefetch_drop_fills(prefetch);
	runs_expire(prefetch, 0);
	g_clear_pointer(&prefetch->predictor, predictor_free);
}

static void *prefetch_run(void *arg)
{
	struct prefetch *prefetch = arg;
	while (!prefetch->engine->stopping) {
		g_autoptr(GArray) closes = prefetch_take_closes(prefetch);
		if (!closes->len)
			prefetch_forget(prefetch);
		runs_expire(prefetch, IDLE_NS);
		for (unsigned i = 0; i < closes->len && !prefetch->engine->stopping; i++)
			prefetch_consider(prefetch, &g_array_index(closes, struct close, i));
	}
	prefetch_forget(prefetch);
	return NULL;
}

void prefetch_start(struct prefetch *prefetch)
{
	prefetch->thread = g_thread_new("prefetch", prefetch_run, prefetch);
}

void prefetch_stop(struct prefetch *prefetch)
{
	{
		LOCKED(&prefetch->lock);
		pthread_cond_signal(&prefetch->wanted);
	}
	g_clear_pointer(&prefetch->thread, g_thread_join);
}

json_t *prefetch_describe(struct prefetch *prefetch)
{
	LOCKED(&prefetch->lock);
	return json_pack("{sI,sI,sI,sb}", "files", (json_int_t)prefetch->files, "bytes",
			 (json_int_t)prefetch->bytes, "hits", (json_int_t)prefetch->hits, "busy",
			 prefetch->considering || prefetch->closes->len || prefetch->fillers);
}
