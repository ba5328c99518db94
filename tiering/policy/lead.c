#include "policy/lead.h"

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

struct lead {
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
	struct step steps[LEAD_STEPS];
};

#define STEP_AT(lead, position) (&(lead)->steps[(position) % LEAD_STEPS])

struct lead *lead_new(void (*release)(void *hold))
{
	struct lead *lead = g_new0(struct lead, 1);
	lead->release = release;
	lead->visits = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	return lead;
}

void lead_free(struct lead *lead)
{
	lead_unstage(lead);
	g_hash_table_unref(lead->visits);
	g_free(lead);
}

bool lead_is_full(const struct lead *lead)
{
	return lead->tail - lead->head == LEAD_STEPS;
}

bool lead_is_empty(const struct lead *lead)
{
	return lead->tail == lead->head;
}

uint64_t lead_mark(const struct lead *lead)
{
	return lead->mark;
}

bool lead_reached_end(const struct lead *lead)
{
	return lead->furthest == lead->tail;
}

void lead_add(struct lead *lead, uint64_t ino, uint64_t size_bytes, uint64_t mark)
{
	struct visits *visits = g_hash_table_lookup(lead->visits, &ino);
	if (visits) {
		STEP_AT(lead, visits->last)->again = (uint16_t)(lead->tail - visits->last);
	} else {
		visits = g_new(struct visits, 1);
		*visits = (struct visits){ino, lead->tail};
		g_hash_table_add(lead->visits, visits);
	}
	visits->last = lead->tail++;
	*STEP_AT(lead, visits->last) = (struct step){mark, visits, .bytes = MIN(size_bytes, UINT32_MAX)};
}

static uint64_t lead_cost(uint64_t bytes)
{
	return MAX(bytes, COST_BYTES_MIN);
}

static void step_unstage(struct lead *lead, struct step *step)
{
	if (step->state != STEP_STAGED)
		return;
	step->state = STEP_WAITING;
	lead->staged_count--;
	lead->staged_bytes -= lead_cost(step->bytes);
	g_clear_pointer(&step->hold, lead->release);
}

void lead_unstage(struct lead *lead)
{
	for (uint64_t position = lead->head; position < lead->tail; position++) {
		if (STEP_AT(lead, position)->state == STEP_STAGED)
			lead->cursor = MIN(lead->cursor, position);
		step_unstage(lead, STEP_AT(lead, position));
	}
}

/* Ends the first unread step of a file. */
static void lead_finish(struct lead *lead, struct visits *visits)
{
	struct step *step = STEP_AT(lead, visits->first);
	step_unstage(lead, step);
	step->state = STEP_READ;
	step->visits = NULL;
	if (step->again)
		visits->first += step->again;
	else
		g_hash_table_remove(lead->visits, visits);
	while (lead->head < lead->tail && STEP_AT(lead, lead->head)->state == STEP_READ)
		lead->head++;
}

/* Takes back the room of files that the readers left out. */
static void lead_sweep(struct lead *lead)
{
	lead->swept_at = lead->reads;
	uint64_t patience = PATIENCE * lead->staged_count_max + SWEEP_READS;
	for (uint64_t position = lead->head; position < lead->furthest; position++) {
		struct step *step = STEP_AT(lead, position);
		if (step->state == STEP_STAGED && lead->reads - step->staged_at > patience) {
			step_unstage(lead, step);
			lead->cursor = MAX(lead->cursor, lead->latest);
		}
	}
}

/* The room has become much smaller. What was staged last is needed last, and may not have been fetched yet.
 */
static void lead_shrink(struct lead *lead, uint64_t limit_bytes)
{
	while (lead->staged_bytes > limit_bytes && lead->cursor > lead->head) {
		lead->cursor--;
		step_unstage(lead, STEP_AT(lead, lead->cursor));
	}
}

/* The first position in the range that is waiting, or else `end`. */
static uint64_t lead_find_waiting(const struct lead *lead, uint64_t position, uint64_t end)
{
	for (position = MAX(position, lead->head); position < end; position++)
		if (STEP_AT(lead, position)->state == STEP_WAITING)
			return position;
	return end;
}

static bool lead_offer(const struct lead *lead, uint64_t position, uint64_t room_bytes, uint64_t limit_bytes,
		       struct lead_choice *ret)
{
	const struct step *step = STEP_AT(lead, position);
	*ret = (struct lead_choice){position, step->visits->ino, MIN(step->bytes, room_bytes / FILE_SHARE)};
	return lead->staged_bytes + lead_cost(ret->bytes) <= limit_bytes;
}

bool lead_choose(struct lead *lead, uint64_t room_bytes, struct lead_choice *ret)
{
	lead->batch_reads = 0;
	lead->batch_bytes = 0;
	if (lead->reads - lead->swept_at >= SWEEP_READS)
		lead_sweep(lead);
	uint64_t in_order_bytes = room_bytes / 4 * 3;
	if (lead->staged_bytes > room_bytes / 2 * 3)
		lead_shrink(lead, in_order_bytes);

	for (; lead->hints_head < lead->hints_tail; lead->hints_head++) {
		uint64_t from = lead->hints[lead->hints_head % HINTS],
			 end = MIN(from + NEAR_STEPS, lead->tail);
		uint64_t position = lead_find_waiting(lead, from, end);
		if (position < end && lead_offer(lead, position, room_bytes, room_bytes, ret))
			return true;
	}
	lead->cursor = lead_find_waiting(lead, lead->cursor, lead->tail);
	return lead->cursor < lead->tail && lead_offer(lead, lead->cursor, room_bytes, in_order_bytes, ret);
}

void lead_staged(struct lead *lead, const struct lead_choice *choice, void *hold)
{
	struct step *step = STEP_AT(lead, choice->position);
	if (choice->position < lead->head || step->state != STEP_WAITING) {
		g_clear_pointer(&hold, lead->release);
		return;
	}
	step->state = STEP_STAGED;
	step->hold = hold;
	step->bytes = (uint32_t)choice->bytes;
	step->staged_at = lead->reads;
	lead->staged_count++;
	lead->staged_count_max = MAX(lead->staged_count_max, lead->staged_count);
	lead->staged_bytes += lead_cost(step->bytes);
}

uint32_t lead_distance(const struct lead *lead, uint64_t ino)
{
	const struct visits *visits = g_hash_table_lookup(lead->visits, &ino);
	if (!visits)
		return LEAD_ABSENT;
	uint32_t distance = 0;
	while (distance < LEAD_FAR && visits->first - distance > lead->head &&
	       STEP_AT(lead, visits->first - distance - 1)->state != STEP_READ)
		distance++;
	return distance;
}

bool lead_read(struct lead *lead, uint64_t ino)
{
	struct visits *visits = g_hash_table_lookup(lead->visits, &ino);
	const struct step *step = STEP_AT(lead, visits->first);
	bool missed = step->state != STEP_STAGED;
	lead->reads++;
	lead->batch_reads++;
	lead->batch_bytes += step->bytes;
	lead->mark = step->mark;
	lead->latest = visits->first + 1;
	lead->furthest = MAX(lead->furthest, lead->latest);
	lead_finish(lead, visits);
	while (lead->furthest > lead->head + LEAD_STEPS / 4 * 3) { /* Left out, and now in the way. */
		lead_finish(lead, STEP_AT(lead, lead->head)->visits);
		lead->cursor = MAX(lead->cursor, lead->latest);
	}

	lead->hints[lead->hints_tail++ % HINTS] = lead->latest;
	if (lead->hints_tail - lead->hints_head > HINTS)
		lead->hints_head++;
	return missed || lead->batch_reads >= BATCH_READS || lead->batch_bytes >= BATCH_BYTES ||
	       lead_is_empty(lead);
}
