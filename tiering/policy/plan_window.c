#include "policy/plan_window.h"

#include <glib.h>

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

enum state {
	STEP_WAITING,
	STEP_STAGED,
	STEP_READ,
};

struct step {
	uint64_t mark;
	struct visits *visits; /* NULL once it is read. */
	void *hold;
	uint32_t bytes;     /* Its size, or once it has been staged, how much of it was. */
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
	/* Positions count steps from the start of the plan. */
	uint64_t head, tail;
	uint64_t cursor;           /* Staging in order has got this far. */
	uint64_t latest, furthest; /* Each is just after a read. */
	uint64_t mark;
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
	return plan_window;
}

void plan_window_free(struct plan_window *plan_window)
{
	plan_window_unstage(plan_window);
	g_hash_table_unref(plan_window->visits);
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
	return plan_window->furthest == plan_window->tail;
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

static uint64_t plan_window_cost(uint64_t bytes)
{
	return MAX(bytes, COST_BYTES_MIN);
}

static void step_unstage(struct plan_window *plan_window, struct step *step)
{
	if (step->state != STEP_STAGED)
		return;
	step->state = STEP_WAITING;
	plan_window->staged_count--;
	plan_window->staged_bytes -= plan_window_cost(step->bytes);
	g_clear_pointer(&step->hold, plan_window->release);
}

void plan_window_unstage(struct plan_window *plan_window)
{
	for (uint64_t position = plan_window->head; position < plan_window->tail; position++) {
		if (STEP_AT(plan_window, position)->state == STEP_STAGED)
			plan_window->cursor = MIN(plan_window->cursor, position);
		step_unstage(plan_window, STEP_AT(plan_window, position));
	}
}

/* Ends the first unread step of a file. */
static void plan_window_finish(struct plan_window *plan_window, struct visits *visits)
{
	struct step *step = STEP_AT(plan_window, visits->first);
	step_unstage(plan_window, step);
	step->state = STEP_READ;
	step->visits = NULL;
	if (step->again)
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

/* The room has become much smaller. What was staged last is needed last, and may not have been fetched yet.
 */
static void plan_window_shrink(struct plan_window *plan_window, uint64_t limit_bytes)
{
	while (plan_window->staged_bytes > limit_bytes && plan_window->cursor > plan_window->head) {
		plan_window->cursor--;
		step_unstage(plan_window, STEP_AT(plan_window, plan_window->cursor));
	}
}

/* The first position in the range that is waiting, or else `end`. */
static uint64_t plan_window_find_waiting(const struct plan_window *plan_window, uint64_t position,
					 uint64_t end)
{
	for (position = MAX(position, plan_window->head); position < end; position++)
		if (STEP_AT(plan_window, position)->state == STEP_WAITING)
			return position;
	return end;
}

static bool plan_window_offer(const struct plan_window *plan_window, uint64_t position, uint64_t room_bytes,
			      uint64_t limit_bytes, struct plan_window_choice *ret)
{
	const struct step *step = STEP_AT(plan_window, position);
	*ret = (struct plan_window_choice){position, step->visits->ino,
					   MIN(step->bytes, room_bytes / FILE_SHARE)};
	return plan_window->staged_bytes + plan_window_cost(ret->bytes) <= limit_bytes;
}

bool plan_window_choose(struct plan_window *plan_window, uint64_t room_bytes, struct plan_window_choice *ret)
{
	plan_window->batch_reads = 0;
	plan_window->batch_bytes = 0;
	if (plan_window->reads - plan_window->swept_at >= SWEEP_READS)
		plan_window_sweep(plan_window);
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
	return plan_window->cursor < plan_window->tail &&
	       plan_window_offer(plan_window, plan_window->cursor, room_bytes, in_order_bytes, ret);
}

void plan_window_staged(struct plan_window *plan_window, const struct plan_window_choice *choice, void *hold)
{
	struct step *step = STEP_AT(plan_window, choice->position);
	if (choice->position < plan_window->head || step->state != STEP_WAITING) {
		g_clear_pointer(&hold, plan_window->release);
		return;
	}
	step->state = STEP_STAGED;
	step->hold = hold;
	step->bytes = (uint32_t)choice->bytes;
	step->staged_at = plan_window->reads;
	plan_window->staged_count++;
	plan_window->staged_count_max = MAX(plan_window->staged_count_max, plan_window->staged_count);
	plan_window->staged_bytes += plan_window_cost(step->bytes);
}

uint32_t plan_window_distance(const struct plan_window *plan_window, uint64_t ino)
{
	const struct visits *visits = g_hash_table_lookup(plan_window->visits, &ino);
	if (!visits)
		return PLAN_WINDOW_ABSENT;
	uint32_t distance = 0;
	while (distance < PLAN_WINDOW_FAR && visits->first - distance > plan_window->head &&
	       STEP_AT(plan_window, visits->first - distance - 1)->state != STEP_READ)
		distance++;
	return distance;
}

bool plan_window_read(struct plan_window *plan_window, uint64_t ino)
{
	struct visits *visits = g_hash_table_lookup(plan_window->visits, &ino);
	const struct step *step = STEP_AT(plan_window, visits->first);
	bool missed = step->state != STEP_STAGED;
	plan_window->reads++;
	plan_window->batch_reads++;
	plan_window->batch_bytes += step->bytes;
	plan_window->mark = step->mark;
	plan_window->latest = visits->first + 1;
	plan_window->furthest = MAX(plan_window->furthest, plan_window->latest);
	plan_window_finish(plan_window, visits);
	while (plan_window->furthest >
	       plan_window->head + PLAN_WINDOW_STEPS / 4 * 3) { /* Left out, and now in the way. */
		plan_window_finish(plan_window, STEP_AT(plan_window, plan_window->head)->visits);
		plan_window->cursor = MAX(plan_window->cursor, plan_window->latest);
	}

	plan_window->hints[plan_window->hints_tail++ % HINTS] = plan_window->latest;
	if (plan_window->hints_tail - plan_window->hints_head > HINTS)
		plan_window->hints_head++;
	return missed || plan_window->batch_reads >= BATCH_READS || plan_window->batch_bytes >= BATCH_BYTES ||
	       plan_window_is_empty(plan_window);
}
