#include "plan_ranges.h"

#include "policy/plan_window.h"

#define PAGE_BYTES 4096
#define RECENT_READS 32
#define STRAY_READS 16
/* A margin is the widest of at least this many reads, and at most twice as many. */
#define MARGIN_READS 128
#define MARGIN_GROWTH_BYTES (32 << 10)
/* Fetching this much for nothing takes a small part of a request's round trip. */
#define GAP_BYTES_MAX (128 << 10)
/* A request is for the ranges in one such stretch of the file. So a dense run of them is fetched in whole
 * chunks. */
#define STRETCH_BYTES (2 << 20)

struct margins {
	uint64_t before_bytes, after_bytes;
};

struct plan_ranges {
	GSequence *sorted;
	uint64_t longest_bytes;
	/* Each is the position just after a read. */
	uint64_t recent[RECENT_READS], strays[STRAY_READS], latest;
	uint64_t recent_count, stray_count, margin_count;
	struct margins margins[2];
};

struct plan_ranges *plan_ranges_new(void)
{
	struct plan_ranges *ranges = g_new0(struct plan_ranges, 1);
	ranges->sorted = g_sequence_new(g_free);
	return ranges;
}

void plan_ranges_free(struct plan_ranges *ranges)
{
	g_sequence_free(ranges->sorted);
	g_free(ranges);
}

static int plan_range_compare(const void *a, const void *b, void *unused)
{
	const struct file_range *one = a, *other = b;
	if (one->ino != other->ino)
		return one->ino < other->ino ? -1 : 1;
	return (one->offset_bytes > other->offset_bytes) - (one->offset_bytes < other->offset_bytes);
}

struct plan_range *plan_ranges_add(struct plan_ranges *ranges, const struct file_range *range,
				   uint64_t position)
{
	struct plan_range *added = g_new(struct plan_range, 1);
	*added = (struct plan_range){*range, position};
	added->place = g_sequence_insert_sorted(ranges->sorted, added, plan_range_compare, NULL);
	ranges->longest_bytes = MAX(ranges->longest_bytes, range->bytes);
	return added;
}

void plan_range_remove(struct plan_range *range)
{
	g_sequence_remove(range->place);
}

/* The range just before `place`, or with `forward` just after it, if that is of this file. */
static const struct plan_range *plan_range_beside(GSequenceIter *place, bool forward, uint64_t ino)
{
	GSequenceIter *other = forward ? g_sequence_iter_next(place) : g_sequence_iter_prev(place);
	const struct plan_range *found =
		other == place || g_sequence_iter_is_end(other) ? NULL : g_sequence_get(other);
	return found && found->range.ino == ino ? found : NULL;
}

/* A read may come again for the position that it had, since a range can take several. */
static uint32_t distance_after(const uint64_t *reads, size_t count, uint64_t position)
{
	uint64_t distance = PLAN_WINDOW_FAR;
	for (size_t i = 0; i < count; i++)
		if (position + 1 >= reads[i])
			distance = MIN(distance, position - MIN(position, reads[i]));
	return (uint32_t)distance;
}

struct plan_match plan_ranges_match(const struct plan_ranges *ranges, const struct file_range *read)
{
	struct plan_match best = {.distance = PLAN_WINDOW_ABSENT};
	uint64_t best_rank = UINT64_MAX;
	struct file_range last_byte = {read->ino, file_range_end(read) - 1};
	GSequenceIter *after = g_sequence_search(ranges->sorted, &last_byte, plan_range_compare, NULL);
	for (const struct plan_range *each = plan_range_beside(after, false, read->ino);
	     each && each->range.offset_bytes + ranges->longest_bytes > read->offset_bytes;
	     each = plan_range_beside(each->place, false, read->ino)) {
		if (!file_ranges_overlap(&each->range, read))
			continue;
		uint32_t distance = MIN(distance_after(ranges->recent, RECENT_READS, each->position),
					distance_after(ranges->strays, STRAY_READS, each->position));
		best.likely += distance < PLAN_WINDOW_FAR;
		/* What follows the very last read comes first. */
		uint64_t rank = distance_after(&ranges->latest, 1, each->position);
		if (rank == PLAN_WINDOW_FAR)
			rank += distance;
		if (rank < best_rank || (rank == best_rank && each->position < best.range->position)) {
			best.range = each;
			best.distance = distance;
			best_rank = rank;
		}
	}
	return best;
}

void plan_ranges_note_stray(struct plan_ranges *ranges, uint64_t position)
{
	/* Not position + 1, or the rest of a read that came in pieces would seem to follow it. */
	ranges->strays[ranges->stray_count++ % STRAY_READS] = position + 2;
}

static struct margins plan_ranges_margins(const struct plan_ranges *ranges)
{
	return (struct margins){MAX(ranges->margins[0].before_bytes, ranges->margins[1].before_bytes),
				MAX(ranges->margins[0].after_bytes, ranges->margins[1].after_bytes)};
}

static uint64_t page_start(uint64_t offset_bytes)
{
	return offset_bytes - offset_bytes % PAGE_BYTES;
}

static uint64_t page_end(uint64_t offset_bytes)
{
	return page_start(offset_bytes + PAGE_BYTES - 1);
}

void plan_ranges_note_read(struct plan_ranges *ranges, uint64_t position)
{
	ranges->recent[ranges->recent_count++ % RECENT_READS] = ranges->latest = position + 1;
}

bool plan_ranges_learn_margins(struct plan_ranges *ranges, const struct file_range *range,
			       const struct file_range *read)
{
	struct margins was = plan_ranges_margins(ranges);
	struct margins *margins = &ranges->margins[ranges->margin_count / MARGIN_READS % 2];
	if (ranges->margin_count++ % MARGIN_READS == 0)
		*margins = (struct margins){0};
	uint64_t start_bytes = page_start(range->offset_bytes), end_bytes = page_end(file_range_end(range));
	margins->before_bytes =
		MAX(margins->before_bytes, start_bytes - MIN(start_bytes, read->offset_bytes));
	margins->after_bytes = MAX(margins->after_bytes, MAX(end_bytes, file_range_end(read)) - end_bytes);
	return margins->before_bytes + margins->after_bytes >
	       2 * (was.before_bytes + was.after_bytes) + MARGIN_GROWTH_BYTES;
}

void plan_ranges_move_to(struct plan_ranges *ranges, uint64_t position)
{
	for (size_t i = 0; i < RECENT_READS; i++)
		ranges->recent[i] = ranges->latest = position;
}

uint64_t plan_ranges_passed(const struct plan_ranges *ranges)
{
	uint64_t passed = UINT64_MAX;
	for (size_t i = 0; i < RECENT_READS; i++)
		passed = MIN(passed, ranges->recent[i]);
	return passed;
}

/* What the kernel is expected to ask for when `range` is read. It may go past the end of the file. */
static struct file_range plan_ranges_widen(const struct plan_ranges *ranges, const struct file_range *range)
{
	struct margins margins = plan_ranges_margins(ranges);
	uint64_t start_bytes =
		page_start(range->offset_bytes - MIN(range->offset_bytes, margins.before_bytes));
	return (struct file_range){range->ino, start_bytes,
				   page_end(page_end(file_range_end(range)) + margins.after_bytes) -
					   start_bytes};
}

struct file_range plan_ranges_gather(const struct plan_ranges *ranges, const struct plan_range *first,
				     uint64_t bytes_max, bool (*accepts)(void *arg, uint64_t position),
				     void *arg)
{
	struct file_range span = plan_ranges_widen(ranges, &first->range);
	for (int forward = 1; forward >= 0; forward--)
		for (const struct plan_range *each = first;
		     (each = plan_range_beside(each->place, forward, span.ino));) {
			struct file_range more = plan_ranges_widen(ranges, &each->range);
			uint64_t start_bytes = MIN(span.offset_bytes, more.offset_bytes),
				 bytes = MAX(file_range_end(&span), file_range_end(&more)) - start_bytes;
			if (each->range.offset_bytes / STRETCH_BYTES !=
				    first->range.offset_bytes / STRETCH_BYTES ||
			    bytes > MIN(MAX(bytes_max, span.bytes), span.bytes + more.bytes + GAP_BYTES_MAX))
				break;
			if (accepts(arg, each->position))
				span = (struct file_range){span.ino, start_bytes, bytes};
		}
	return span;
}
