/* Each chunk has a count of its reads, which fades as the file is read. The square root of such a count
 * varies by a half at most, whatever its mean, so doubt is a fixed distance between square roots. */
#include "policy/chunk_heat.h"

#include <glib.h>
#include <math.h>

#define CELLS_MAX (UINT64_C(1) << 20)
/* How many reads are remembered for each chunk that flash could hold. */
#define MEMORY_READS 24
/* Fewer reads of a chunk may be one record that was read in pieces, as may reads closer together than that.
 */
#define QUORUM_READS 3.5
#define REPEAT_READS 16
/* The variance of the roots of the counts that reads find: what chance explains, and what it cannot. */
#define SPREAD_EVEN 0.4
#define SPREAD_SKEWED 0.6
#define SPREAD_READS 128
/* The doubt in either case. */
#define DOUBT_EVEN 1.6
#define DOUBT_SKEWED 0.35
/* Chance is ruled out at odds of one in e to this power. */
#define SURPRISE 13

/* One chunk, or a few neighbours. */
struct cell {
	float count;
	uint32_t read; /* The low bits of the number of its last read, in the file's reads; 0 if it has had
			  none. */
};

struct chunk_heat {
	uint64_t chunks;
	unsigned shift; /* From a chunk to its cell. */
	double window_reads;
	uint64_t reads, last_tick;
	double watched_reads, watched_ticks; /* They fade as the counts do. */
	double pause_ticks;                  /* The longest recent one. */
	double spread, last_root;
	uint64_t held_chunks;
	uint64_t held_read; /* The last read of a chunk that is on flash. */
	/* Residents that were last read before the first of these have been left behind, until the second. */
	uint64_t lapped_read, lapped_until;
	unsigned laps; /* Misses in a row whose chunks had been read since held_read. */
	struct cell cells[];
};

static size_t size_for(uint64_t chunks, unsigned shift)
{
	return sizeof(struct chunk_heat) + ((chunks >> shift) + 1) * sizeof(struct cell);
}

struct chunk_heat *chunk_heat_new(uint64_t chunks, uint64_t flash_chunks)
{
	unsigned shift = 0;
	while (chunks >> shift > CELLS_MAX)
		shift++;
	struct chunk_heat *heat = g_malloc0(size_for(chunks, shift));
	heat->chunks = chunks;
	heat->shift = shift;
	heat->window_reads = MEMORY_READS * (double)MAX(MIN(chunks, flash_chunks), REPEAT_READS);
	return heat;
}

void chunk_heat_free(struct chunk_heat *heat)
{
	g_free(heat);
}

size_t chunk_heat_memory_bytes(const struct chunk_heat *heat)
{
	return size_for(heat->chunks, heat->shift);
}

/* The number of the cell's last read, or 0. */
static uint64_t cell_read(const struct chunk_heat *heat, const struct cell *cell)
{
	return cell->read ? heat->reads - (uint32_t)((uint32_t)heat->reads - cell->read) : 0;
}

static double cell_count(const struct chunk_heat *heat, const struct cell *cell)
{
	return cell->count * exp(-(double)(heat->reads - cell_read(heat, cell)) / heat->window_reads);
}

static double silence_ticks(const struct chunk_heat *heat, uint64_t tick)
{
	return tick > heat->last_tick ? (double)(tick - heat->last_tick) : 0;
}

/* The time between the file's reads, counting the silence that it is in now. */
static double pace_ticks(const struct chunk_heat *heat, uint64_t tick)
{
	return fmax((heat->watched_ticks + silence_ticks(heat, tick)) / heat->watched_reads, 1);
}

/* Where the chunks are all alike, no exchange can gain anything, so it takes much more to bring one about. */
static double doubt(const struct chunk_heat *heat)
{
	double skew = CLAMP((heat->spread - SPREAD_EVEN) / (SPREAD_SKEWED - SPREAD_EVEN), 0, 1);
	return DOUBT_EVEN + skew * (DOUBT_SKEWED - DOUBT_EVEN);
}

/* The file's reads from one read of a chunk to the next, if the root of its cell's count were this. */
static double interval_reads(const struct chunk_heat *heat, double root)
{
	return ldexp(heat->watched_reads, (int)heat->shift) / (root * root);
}

static void file_read(struct chunk_heat *heat, uint64_t tick)
{
	double kept = 1 - 1 / heat->window_reads, gap_ticks = heat->reads ? silence_ticks(heat, tick) : 1;
	heat->watched_reads = heat->watched_reads * kept + 1;
	heat->watched_ticks = heat->watched_ticks * kept + gap_ticks;
	heat->pause_ticks = fmax(heat->pause_ticks * kept, gap_ticks);
	heat->last_tick = tick;
	heat->reads++;
}

/* Counts take many passes to tell. A job that has moved on to another region shows sooner: it comes round
 * again while nothing on flash is read at all. A scan never does that, as it passes the residents on its way
 * round. */
static void note_lap(struct chunk_heat *heat, uint64_t previous_read)
{
	heat->laps = previous_read > heat->held_read ? heat->laps + 1 : 0;
	double passes = (double)(heat->reads - heat->held_read) / (double)heat->chunks;
	double lap_odds = -log(fmin(ldexp(passes, (int)heat->shift), 1));
	/* A mistake lasts until a resident is read, so the fewer they are, the more it costs. */
	double cost = log((double)heat->chunks / (double)MAX(heat->held_chunks, 1));
	if (!heat->laps || heat->reads < heat->lapped_until ||
	    passes * (double)heat->held_chunks + heat->laps * lap_odds < SURPRISE + cost)
		return;
	heat->lapped_read = heat->held_read + 1;
	heat->lapped_until = heat->reads + 4 * heat->held_chunks;
}

/* From the difference between one read and the next, which a trend in all the counts does not widen. */
static void note_spread(struct chunk_heat *heat, double count)
{
	double root = sqrt(count + 0.375), step = root - heat->last_root;
	heat->spread += (fmin(step * step / 2, 4) - heat->spread) / SPREAD_READS;
	heat->last_root = root;
}

double chunk_heat_read(struct chunk_heat *heat, const struct chunk_read *read)
{
	g_assert(read->chunk < heat->chunks);
	struct cell *cell = &heat->cells[read->chunk >> heat->shift];
	file_read(heat, read->tick);
	uint64_t previous_read = cell_read(heat, cell);
	double count = cell_count(heat, cell);
	heat->held_chunks = read->held_chunks;
	if (read->hit) {
		heat->held_read = heat->reads;
		if (previous_read < heat->lapped_read)
			heat->lapped_until = 0;
	} else {
		note_lap(heat, previous_read);
	}
	note_spread(heat, count);
	*cell = (struct cell){(float)++count, (uint32_t)heat->reads};

	bool reread = previous_read && heat->reads - previous_read >= MIN(REPEAT_READS, heat->chunks);
	if (!reread && count < QUORUM_READS)
		return INFINITY;
	double reads = interval_reads(heat, fmax(sqrt(count) - doubt(heat), 0));
	if (reread) /* The file speaks for it: it is as hot as the average. */
		reads = fmin(reads, (double)heat->chunks);
	return reads * pace_ticks(heat, read->tick);
}

void chunk_heat_keep(struct chunk_heat *heat, uint64_t chunk)
{
	heat->held_read = MAX(heat->held_read, cell_read(heat, &heat->cells[chunk >> heat->shift]));
}

/* How far the file's silence is beyond what its habits explain; above 1, it looks abandoned. */
static double overdue(const struct chunk_heat *heat, uint64_t tick)
{
	double usual_ticks = pace_ticks(heat, 0) * fmax((double)heat->held_chunks / 5, 32);
	return silence_ticks(heat, tick) / fmax(usual_ticks, 2 * heat->pause_ticks);
}

bool chunk_heat_is_silent(const struct chunk_heat *heat, uint64_t tick)
{
	return overdue(heat, tick) > 1;
}

double chunk_heat_next_read_ticks(const struct chunk_heat *heat, uint64_t chunk, uint64_t tick)
{
	const struct cell *cell = &heat->cells[chunk >> heat->shift];
	if (!heat->reads || (heat->reads < heat->lapped_until && cell_read(heat, cell) < heat->lapped_read))
		return INFINITY;
	double ticks =
		interval_reads(heat, sqrt(cell_count(heat, cell)) + doubt(heat)) * pace_ticks(heat, tick);

	/* A file falls silent as a tree does (heat.c), and cools as steeply. */
	return chunk_heat_is_silent(heat, tick) ? ticks * pow(overdue(heat, tick), 8) : ticks;
}

double chunk_heat_mean_ticks(const struct chunk_heat *heat, uint64_t tick)
{
	return (double)heat->chunks * pace_ticks(heat, tick);
}
