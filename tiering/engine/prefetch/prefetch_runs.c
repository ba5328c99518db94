#include "prefetch_runs.h"

#include "engine/fetch/stage.h"
#include "engine/files/file.h"
#include "engine/files/file_table.h"
#include "engine/files/heat_table.h"
#include "engine/files/room.h"
#include "prefetch_fill.h"
#include "tree_cursor.h"

/* Of trusted runs, and again of the others, which a shuffled job starts all the time. */
#define RUNS_MAX 16
/* How many files must come as expected before anything is fetched. */
#define TRUST_READS 3
#define WATCHED_FILES 4
#define AHEAD_FILES_MAX 256
/* Readers that share a queue overtake each other, but by no more than this. */
#define OVERTAKE_FILES 16
#define WATCH_LOOKS 16
#define AHEAD_LOOKS 64
/* No file gets more of a run's memory than one part in this many. */
#define FILE_SHARE 4

struct expected {
	struct tree_cursor_file file;
	bool fetched;
	void *hold;
	uint64_t bytes; /* Fetched. */
	unsigned overtaken;
};

struct name_run {
	struct tree_cursor *tree_cursor;
	GQueue expected;
	uint64_t reads, first_tick, ahead_bytes;
	int64_t followed_ns;
	bool trusted;
	struct credit credit;
};

static void run_drop_expected(struct name_run *run, GList *link)
{
	g_autofree struct expected *expected = link->data;
	g_clear_pointer(&expected->hold, stage_release);
	run->ahead_bytes -= expected->bytes;
	g_queue_delete_link(&run->expected, link);
}

static void runs_end(struct prefetch *prefetch, GList *link)
{
	g_autofree struct name_run *run = link->data;
	while (run->expected.head)
		run_drop_expected(run, run->expected.head);
	tree_cursor_free(run->tree_cursor);
	g_queue_delete_link(&prefetch->runs, link);
}

void runs_expire(struct prefetch *prefetch, int64_t idle_ns)
{
	for (GList *oldest; (oldest = prefetch->runs.head) &&
			    clock_steady_ns() - ((struct name_run *)oldest->data)->followed_ns >= idle_ns;)
		runs_end(prefetch, oldest);
}

/* Ends the oldest runs of one kind that are too many, and counts the rest. */
static unsigned runs_limit(struct prefetch *prefetch, bool trusted)
{
	unsigned count = 0;
	for (GList *link = prefetch->runs.tail, *older; link; link = older) {
		older = link->prev;
		if (((struct name_run *)link->data)->trusted == trusted && ++count > RUNS_MAX)
			runs_end(prefetch, link);
	}
	return MIN(count, RUNS_MAX);
}

static bool run_take(struct name_run *run, uint64_t ino)
{
	GList *found = run->expected.head;
	for (unsigned i = 0; found && ((struct expected *)found->data)->file.ino != ino; i++)
		found = i < 2 * OVERTAKE_FILES ? found->next : NULL;
	if (!found)
		return false;
	for (GList *link = run->expected.head, *next; link != found; link = next) {
		next = link->next;
		if (++((struct expected *)link->data)->overtaken > OVERTAKE_FILES)
			run_drop_expected(run, link);
	}
	run_drop_expected(run, found);
	return true;
}

struct name_run *runs_follow(struct prefetch *prefetch, uint64_t ino)
{
	struct name_run *longest = NULL;
	for (GList *link = prefetch->runs.head; link; link = link->next) {
		struct name_run *run = link->data;
		if (run_take(run, ino) && (!longest || run->reads > longest->reads))
			longest = run;
	}
	if (longest) {
		longest->reads++;
		longest->followed_ns = clock_steady_ns();
		g_queue_remove(&prefetch->runs, longest);
		g_queue_push_tail(&prefetch->runs, longest);
	}
	return longest;
}

/* Another of the job's readers may have had the file already. */
static bool run_was_beaten(struct engine *engine, const struct name_run *run, uint64_t ino)
{
	AUTO_FILE struct file *file = file_find(engine, ino);
	return file && heat_table_last_tick(file) > run->first_tick;
}

static void run_look_ahead(struct engine *engine, struct name_run *run)
{
	struct tree_cursor_search search = {run->trusted ? AHEAD_LOOKS : WATCH_LOOKS, true, run->trusted};
	uint64_t count = WATCHED_FILES + (run->trusted ? PREDICTOR_RUN_MULTIPLE * run->reads : 0);
	struct tree_cursor_file file;
	while (run->expected.length < MIN(count, AHEAD_FILES_MAX) &&
	       tree_cursor_peek(engine, run->tree_cursor, &search, &file) == 0) {
		tree_cursor_pass(run->tree_cursor);
		if (run->trusted && run_was_beaten(engine, run, file.ino))
			continue;
		struct expected expected = {file};
		g_queue_push_tail(&run->expected, g_memdup2(&expected, sizeof(expected)));
	}
}

/* Onto flash while that has free room, and otherwise into memory. */
static void run_fetch(struct prefetch *prefetch, struct name_run *run, uint64_t room_bytes,
		      double next_read_s)
{
	struct engine *engine = prefetch->engine;
	int64_t hot_bytes = room_tier_free_bytes(engine, TIER_HOT),
		warm_bytes = room_tier_free_bytes(engine, TIER_WARM);
	for (GList *link = run->expected.head; link; link = link->next) {
		struct expected *expected = link->data;
		if (expected->fetched || expected->overtaken)
			continue;
		struct tree_cursor_file file = expected->file;
		bool fills = file.size_bytes <= PREFETCH_FILE_BYTES_MAX && !prefetch_has_backlog(prefetch) &&
			     MAX(hot_bytes, warm_bytes) >= (int64_t)(run->ahead_bytes + file.size_bytes);
		if (!fills) /* Whole chunks, as those are what is fetched. */
			file.size_bytes = MIN(file.size_bytes,
					      MAX(room_bytes / FILE_SHARE / CHUNK_BYTES, 1) * CHUNK_BYTES);
		if (run->ahead_bytes >= room_bytes || !credit_spend(&run->credit, file.size_bytes))
			return;
		if (fills)
			prefetch_fill(prefetch, file, 0, next_read_s);
		else if (stage_file(engine, file.ino, file.size_bytes, &expected->hold) == 0)
			prefetch_mark(prefetch, file);
		else
			return;
		expected->fetched = true;
		expected->bytes = file.size_bytes;
		run->ahead_bytes += file.size_bytes;
	}
}

bool runs_extend(struct prefetch *prefetch, struct name_run *run, const struct sighting *sighting,
		 const struct trail *trail)
{
	bool ordered = predictor_is_ordered(trail);
	run->trusted |= ordered && run->reads >= TRUST_READS;
	run_look_ahead(prefetch->engine, run);
	if (!run->trusted || !ordered)
		return false;
	credit_earn(&run->credit, PREDICTOR_RUN_MULTIPLE, sighting->read.read_bytes);
	unsigned sharing = runs_limit(prefetch, true);
	run_fetch(prefetch, run, budget_limit_bytes(prefetch->engine->budget) / 4 / MAX(sharing, 1),
		  sighting->next_read_s);
	return true;
}

void runs_begin(struct prefetch *prefetch, const struct sighting *sighting, const struct trail *trail)
{
	struct name_run *run = g_new(struct name_run, 1);
	*run = (struct name_run){tree_cursor_new(), .first_tick = sighting->tick,
				 .followed_ns = clock_steady_ns()};
	for (unsigned level = predictor_run_depth(trail); level--;)
		tree_cursor_enter(run->tree_cursor, sighting->read.directories[level],
				  sighting->names[level]);
	run_look_ahead(prefetch->engine, run);
	g_queue_push_tail(&prefetch->runs, run);
	runs_limit(prefetch, false);
}
