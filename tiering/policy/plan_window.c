#include "policy/plan_window.h"

#include "plan_ranges.h"

/* How many files are kept staged after each read, wherever that was. */
#define NEAR_STEPS 32
#define HINTS 64
/* A tiny file takes up this much room all the same, which bounds how many are staged. */
#define COST_BYTES_MIN (32 << 10)
/* No file gets more of the room than one part in this many. */
#define FILE_SHARE 4
/* A staged file waits, on average, for as many reads as there are staged files. After this many times that,
 * one that readers have gone past was left out. */
#define PATIENCE 4
#define SWEEP_READS 64
/* Staging goes in batches, so that most reads wake nobody. */
#define BATCH_READS 16
#define BATCH_BYTES (2 << 20)
/* A request may take in ranges this many steps further on. They keep all of it in memory until they are read.
 * So for the steps that lead the readers, only the nearer limit applies, and some room is kept. */
#define MERGE_FAR_STEPS 3072
#define MERGE_NEAR_STEPS 256
#define LEADING_STEPS 384
/* Ranges are watched for this far behind the readers, in case one is slow. */
#define BEHIND_STEPS 4096

enum state {
	STEP_WAITING,
	STEP_STAGED,
	STEP_READ,
};

/* What one choice has staged. */
struct staging {
	void *hold;
	uint64_t cost_bytes;
	unsigned steps; /* That are still staged. */
};

struct step {
	uint64_t mark;
	struct visits *visits;    /* Of a file; NULL once it is read. */
	struct plan_range *range; /* Or the same of a range. */
	struct staging *staging;
	uint32_t bytes;     /* Its size, or once a file has been staged, how much of it was. */
	uint32_t staged_at; /* In reads. */
	uint16_t again;     /* How many steps on the same file comes next; 0 if it does not. */
	uint8_t state;
};

/* The unread steps of one file. */
struct visits {
	uint64_t ino; /* First, as the table's key. */
	uint64_t first, last;
};

struct plan_window {
	void (*release)(void *hold);
	GHashTable *visits;
	struct plan_ranges *ranges;
	/* Positions count steps from the start of the plan. */
	uint64_t head, tail;
	uint64_t cursor; /* Staging in order has got this far. */
	uint64_t latest,
		furthest; /* Each is just after a read. Of ranges, `furthest` follows the slowest reader. */
	uint64_t furthest_range;
	uint64_t mark;
	bool blind;     /* The readers have gone on unseen, so they need nothing from the daemon. */
	GArray *chosen; /* The positions in the latest choice. The first is the one that it was for. */
	uint64_t staged_count, staged_count_max, staged_bytes;
	uint32_t reads, swept_at, batch_reads;
	uint64_t batch_bytes;
	uint64_t hints[HINTS]; /* Positions just after recent reads, where there may be something to stage. */
	uint64_t hints_head, hints_tail;
	struct step steps[PLAN_WINDOW_STEPS];
};

#define STEP_AT(plan_window, position) (&(plan_window)->steps[(position) % PLAN_WINDOW_STEPS])

struct plan_window *plan_window_new(void (*release)(void *hold))
{
	struct plan_window *plan_window = g_new0(struct plan_window, 1);
	plan_window->release = release;
	plan_window->visits = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	plan_window->ranges = plan_ranges_new();
	plan_window->chosen = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	return plan_window;
}

void plan_window_free(struct plan_window *plan_window)
{
	plan_window_unstage(plan_window);
	g_hash_table_unref(plan_window->visits);
	plan_ranges_free(plan_window->ranges);
	g_array_unref(plan_window->chosen);
	g_free(plan_window);
}

bool plan_window_is_full(const struct plan_window *plan_window)
{
	return plan_window->tail - plan_window->head == PLAN_WINDOW_STEPS;
}

bool plan_window_is_empty(const struct plan_window *plan_window)
{
	return plan_window->tail == plan_window->head;
}

uint64_t plan_window_mark(const struct plan_window *plan_window)
{
	return plan_window->mark;
}

bool plan_window_reached_end(const struct plan_window *plan_window)
{
	/* The last ranges may be read unseen. */
	return plan_window->furthest == plan_window->tail ||
	       (plan_window->furthest_range &&
		plan_window->furthest_range + PLAN_WINDOW_FAR > plan_window->tail);
}

void plan_window_add(struct plan_window *plan_window, uint64_t ino, uint64_t size_bytes, uint64_t mark)
{
	struct visits *visits = g_hash_table_lookup(plan_window->visits, &ino);
	if (visits) {
		STEP_AT(plan_window, visits->last)->again = (uint16_t)(plan_window->tail - visits->last);
	} else {
		visits = g_new(struct visits, 1);
		*visits = (struct visits){ino, plan_window->tail};
		g_hash_table_add(plan_window->visits, visits);
	}
	visits->last = plan_window->tail++;
	*STEP_AT(plan_window, visits->last) =
		(struct step){mark, visits, .bytes = MIN(size_bytes, UINT32_MAX)};
}

void plan_window_add_range(struct plan_window *plan_window, const struct file_range *range, uint64_t mark)
{
	*STEP_AT(plan_window, plan_window->tail) =
		(struct step){mark, .range = plan_ranges_add(plan_window->ranges, range, plan_window->tail),
			      .bytes = (uint32_t)range->bytes};
	plan_window->tail++;
}

static uint64_t plan_window_cost(uint64_t bytes)
{
	return MAX(bytes, COST_BYTES_MIN);
}

static void staging_put(struct plan_window *plan_window, struct staging *staging)
{
	if (--staging->steps)
		return;
	plan_window->staged_bytes -= staging->cost_bytes;
	g_clear_pointer(&staging->hold, plan_window->release);
	g_free(staging);
}

static void step_unstage(struct plan_window *plan_window, struct step *step)
{
	if (step->state != STEP_STAGED)
		return;
	step->state = STEP_WAITING;
	plan_window->staged_count--;
	staging_put(plan_window, g_steal_pointer(&step->staging));
}

void plan_window_unstage(struct plan_window *plan_window)
{
	for (uint64_t position = plan_window->head; position < plan_window->tail; position++) {
		if (STEP_AT(plan_window, position)->state == STEP_STAGED)
			plan_window->cursor = MIN(plan_window->cursor, position);
		step_unstage(plan_window, STEP_AT(plan_window, position));
	}
	plan_window->cursor = MAX(plan_window->cursor, plan_ranges_passed(plan_window->ranges));
}

/* Ends a range, or the first unread step of a file. */
static void plan_window_finish(struct plan_window *plan_window, uint64_t position)
{
	struct step *step = STEP_AT(plan_window, position);
	struct visits *visits = g_steal_pointer(&step->visits);
	step_unstage(plan_window, step);
	step->state = STEP_READ;
	if (step->range)
		plan_range_remove(g_steal_pointer(&step->range));
	else if (step->again)
		visits->first += step->again;
	else
		g_hash_table_remove(plan_window->visits, visits);
	while (plan_window->head < plan_window->tail &&
	       STEP_AT(plan_window, plan_window->head)->state == STEP_READ)
		plan_window->head++;
}

/* Takes back the room of files that the readers left out. */
static void plan_window_sweep(struct plan_window *plan_window)
{
	plan_window->swept_at = plan_window->reads;
	uint64_t patience = PATIENCE * plan_window->staged_count_max + SWEEP_READS;
	for (uint64_t position = plan_window->head; position < plan_window->furthest; position++) {
		struct step *step = STEP_AT(plan_window, position);
		if (step->state == STEP_STAGED && plan_window->reads - step->staged_at > patience) {
			step_unstage(plan_window, step);
			plan_window->cursor = MAX(plan_window->cursor, plan_window->latest);
		}
	}
}

/* The same for ranges, many more of which may be read unseen. Those nearest to the readers keep some room. */
static void plan_window_sweep_ranges(struct plan_window *plan_window, uint64_t keep_bytes)
{
	uint64_t kept_bytes = 0;
	for (uint64_t position = plan_ranges_passed(plan_window->ranges); position-- > plan_window->head;) {
		struct step *step = STEP_AT(plan_window, position);
		if (step->state == STEP_STAGED && step->range &&
		    (kept_bytes += step->staging->cost_bytes) > keep_bytes)
			step_unstage(plan_window, step);
	}
}

/* The room has become much smaller. What was staged last is needed last, and may not have been fetched yet.
 */
static void plan_window_shrink(struct plan_window *plan_window, uint64_t limit_bytes)
{
	while (plan_window->staged_bytes > limit_bytes && plan_window->cursor > plan_window->head) {
		plan_window->cursor--;
		step_unstage(plan_window, STEP_AT(plan_window, plan_window->cursor));
	}
}

/* The first position that is waiting, or else `end`. Not a range that the readers have passed, which the next
 * sweep would take back. */
static uint64_t plan_window_find_waiting(const struct plan_window *plan_window, uint64_t position,
					 uint64_t end)
{
	uint64_t passed = plan_ranges_passed(plan_window->ranges);
	for (position = MAX(position, plan_window->head); position < end; position++) {
		const struct step *step = STEP_AT(plan_window, position);
		if (step->state == STEP_WAITING && !(step->range && position < passed))
			return position;
	}
	return end;
}

struct gathering {
	struct plan_window *plan_window;
	uint64_t first, steps;
};

static bool gathering_accepts(void *arg, uint64_t position)
{
	const struct gathering *gathering = arg;
	bool wanted = position > gathering->first && position - gathering->first <= gathering->steps &&
		      STEP_AT(gathering->plan_window, position)->state == STEP_WAITING;
	if (wanted)
		g_array_append_val(gathering->plan_window->chosen, position);
	return wanted;
}

static bool plan_window_is_leading(const struct plan_window *plan_window, uint64_t position)
{
	return position < plan_window->furthest + LEADING_STEPS;
}

static bool plan_window_offer(struct plan_window *plan_window, uint64_t position, uint64_t room_bytes,
			      uint64_t limit_bytes, struct plan_window_choice *ret)
{
	const struct step *step = STEP_AT(plan_window, position);
	g_array_append_val(g_array_set_size(plan_window->chosen, 0), position);
	if (step->range) {
		struct gathering gathering = {
			plan_window, position,
			plan_window_is_leading(plan_window, position) ? MERGE_NEAR_STEPS : MERGE_FAR_STEPS};
		struct file_range span = plan_ranges_gather(plan_window->ranges, step->range, room_bytes / 16,
							    gathering_accepts, &gathering);
		*ret = (struct plan_window_choice){span.ino, span.offset_bytes, span.bytes, true};
	} else {
		*ret = (struct plan_window_choice){step->visits->ino, 0,
						   MIN(step->bytes, room_bytes / FILE_SHARE)};
	}
	return plan_window->staged_bytes + plan_window_cost(ret->bytes) <= limit_bytes;
}

bool plan_window_choose(struct plan_window *plan_window, uint64_t room_bytes, struct plan_window_choice *ret)
{
	plan_window->batch_reads = 0;
	plan_window->batch_bytes = 0;
	if (plan_window->reads - plan_window->swept_at >= SWEEP_READS)
		plan_window_sweep(plan_window);
	plan_window_sweep_ranges(plan_window, room_bytes / 8);
	if (plan_window->blind)
		return false;
	uint64_t in_order_bytes = room_bytes / 4 * 3;
	if (plan_window->staged_bytes > room_bytes / 2 * 3)
		plan_window_shrink(plan_window, in_order_bytes);

	for (; plan_window->hints_head < plan_window->hints_tail; plan_window->hints_head++) {
		uint64_t from = plan_window->hints[plan_window->hints_head % HINTS],
			 end = MIN(from + NEAR_STEPS, plan_window->tail);
		uint64_t position = plan_window_find_waiting(plan_window, from, end);
		if (position < end && plan_window_offer(plan_window, position, room_bytes, room_bytes, ret))
			return true;
	}
	plan_window->cursor = plan_window_find_waiting(plan_window, plan_window->cursor, plan_window->tail);
	if (plan_window->cursor == plan_window->tail)
		return false;
	if (STEP_AT(plan_window, plan_window->cursor)->range)
		in_order_bytes = room_bytes / 16 *
				 (plan_window_is_leading(plan_window, plan_window->cursor) ? 15 : 14);
	return plan_window_offer(plan_window, plan_window->cursor, room_bytes, in_order_bytes, ret);
}

void plan_window_staged(struct plan_window *plan_window, const struct plan_window_choice *choice, void *hold)
{
	const uint64_t *chosen = &g_array_index(plan_window->chosen, uint64_t, 0);
	struct staging *staging = g_new(struct staging, 1);
	*staging = (struct staging){hold, plan_window_cost(choice->bytes), .steps = 1};
	for (unsigned i = 0; i < plan_window->chosen->len; i++) {
		struct step *step = STEP_AT(plan_window, chosen[i]);
		if (chosen[i] < plan_window->head || step->state != STEP_WAITING)
			continue;
		step->state = STEP_STAGED;
		step->staging = staging;
		if (!step->range)
			step->bytes = (uint32_t)choice->bytes;
		step->staged_at = plan_window->reads;
		staging->steps++;
		plan_window->staged_count++;
	}
	plan_window->staged_count_max = MAX(plan_window->staged_count_max, plan_window->staged_count);
	plan_window->staged_bytes += staging->cost_bytes;
	staging_put(plan_window, staging);
}

uint32_t plan_window_distance(const struct plan_window *plan_window, uint64_t ino)
{
	const struct visits *visits = g_hash_table_lookup(plan_window->visits, &ino);
	if (!visits)
		return PLAN_WINDOW_ABSENT;
	uint32_t distance = 0;
	for (uint64_t position = visits->first; distance < PLAN_WINDOW_FAR &&
						position-- > plan_window->head &&
						STEP_AT(plan_window, position)->visits;)
		distance++;
	return distance;
}

/* Gives up the steps before `position`, which were left out. */
static void plan_window_give_up(struct plan_window *plan_window, uint64_t position)
{
	while (plan_window->head < position)
		plan_window_finish(plan_window, plan_window->head);
}

/* Notes a read of this step, which is not finished yet. Returns whether it is time to choose again. */
static bool plan_window_note_read(struct plan_window *plan_window, uint64_t position)
{
	const struct step *step = STEP_AT(plan_window, position);
	plan_window->blind = false;
	plan_window->reads++;
	plan_window->batch_reads++;
	plan_window->batch_bytes += step->bytes;
	plan_window->latest = position + 1;
	plan_window->hints[plan_window->hints_tail++ % HINTS] = plan_window->latest;
	if (plan_window->hints_tail - plan_window->hints_head > HINTS)
		plan_window->hints_head++;
	return step->state != STEP_STAGED || plan_window->batch_reads >= BATCH_READS ||
	       plan_window->batch_bytes >= BATCH_BYTES;
}

bool plan_window_read(struct plan_window *plan_window, uint64_t ino)
{
	uint64_t position = ((struct visits *)g_hash_table_lookup(plan_window->visits, &ino))->first;
	bool due = plan_window_note_read(plan_window, position);
	plan_window->mark = STEP_AT(plan_window, position)->mark;
	plan_window->furthest = MAX(plan_window->furthest, plan_window->latest);
	plan_window_finish(plan_window, position);
	if (plan_window->furthest >
	    plan_window->head + PLAN_WINDOW_STEPS / 4 * 3) { /* They are in the way. */
		plan_window_give_up(plan_window, plan_window->furthest - PLAN_WINDOW_STEPS / 4 * 3);
		plan_window->cursor = MAX(plan_window->cursor, plan_window->latest);
	}
	return due || plan_window_is_empty(plan_window);
}

uint32_t plan_window_range_distance(const struct plan_window *plan_window, const struct file_range *read)
{
	return plan_ranges_match(plan_window->ranges, read).distance;
}

/* The slowest reader has got to `passed`. */
static void plan_window_follow(struct plan_window *plan_window, uint64_t passed)
{
	if (passed <= plan_window->furthest)
		return;
	plan_window->furthest = passed;
	plan_window->cursor = MAX(plan_window->cursor, passed);
	if (passed + PLAN_WINDOW_STEPS > plan_window->tail)
		plan_window->mark = MAX(plan_window->mark, STEP_AT(plan_window, passed - 1)->mark);
	plan_window_give_up(plan_window, passed - MIN(passed, BEHIND_STEPS));
}

bool plan_window_read_range(struct plan_window *plan_window, const struct file_range *read)
{
	struct plan_match match = plan_ranges_match(plan_window->ranges, read);
	const struct plan_range *first = match.range, *last = first;
	if (!match.likely) {
		plan_ranges_note_stray(plan_window->ranges, first->position);
		return false;
	}
	for (const struct plan_range *next; last->position + 1 < plan_window->tail &&
					    (next = STEP_AT(plan_window, last->position + 1)->range) &&
					    file_ranges_overlap(&next->range, read);)
		last = next;

	uint64_t from = first->position, to = last->position;
	if (plan_window->blind)
		plan_ranges_move_to(plan_window->ranges, from);
	plan_ranges_note_read(plan_window->ranges, to);
	plan_window->furthest_range = MAX(plan_window->furthest_range, to + 1);
	if (match.likely == 1 && plan_ranges_learn_margins(plan_window->ranges, &first->range, read))
		plan_window_unstage(plan_window);
	bool due = plan_window_note_read(plan_window, to);
	for (uint64_t position = from; position <= to; position++)
		if (file_range_end(&STEP_AT(plan_window, position)->range->range) <= file_range_end(read))
			plan_window_finish(plan_window, position);
	plan_window_follow(plan_window, plan_ranges_passed(plan_window->ranges));
	return due || plan_window_is_empty(plan_window);
}

bool plan_window_pass(struct plan_window *plan_window, uint64_t mark)
{
	uint64_t head = plan_window->head;
	while (plan_window->head + PLAN_WINDOW_STEPS / 2 < plan_window->tail &&
	       STEP_AT(plan_window, plan_window->head + PLAN_WINDOW_STEPS / 2)->mark <= mark) {
		plan_window->mark = MAX(plan_window->mark, STEP_AT(plan_window, plan_window->head)->mark);
		plan_window_finish(plan_window, plan_window->head);
	}
	if (plan_window->head > head && plan_window->head > plan_window->latest && !plan_window->blind) {
		plan_window->blind = true;
		plan_window_unstage(plan_window);
	}
	return plan_window->head > head;
}

void plan_window_clear(struct plan_window *plan_window)
{
	plan_window_give_up(plan_window, plan_window->tail);
	plan_ranges_move_to(plan_window->ranges, plan_window->tail);
	plan_window->blind = false;
}
