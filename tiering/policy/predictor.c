#include "policy/predictor.h"

#define SPOTS_MAX 32768
/* Fewer files than this are a look at some samples. */
#define QUORUM_READS 32
/* Fewer subdirectories than this are taken for datasets or splits, and not for classes. */
#define MIN_CLASSES 5
/* Directories with fewer reads each than this are taken for samples, which cannot earn their own fetch. */
#define SAMPLE_READS_MAX 16
/* A reader that has been through this many subdirectories will go on to the next. */
#define MIN_CROSSINGS 3
/* Misses where nothing was left to fetch: files have gone cold again, or had no room the first time. */
#define REWIND_MISSES 8
#define OUTSIZE_FACTOR 16
#define OUTSIZE_BYTES_MIN (1 << 20)
#define ORDER_MAX 8
/* Where few files are cold, a shuffled job often reads one that some run expects. */
#define ORDER_MIN (-24)
#define CREDIT_FILES_MAX 1024
#define CREDIT_BYTES_MAX (UINT64_C(1) << 30)

struct predictor {
	GHashTable *spots;
	GQueue recent; /* A directory comes after all of those below it. */
	GDestroyNotify free_cursor;
};

static void credit_add(struct credit *credit, struct credit more)
{
	credit->files = MIN(credit->files + more.files, CREDIT_FILES_MAX);
	credit->bytes = MIN(credit->bytes + more.bytes, CREDIT_BYTES_MAX);
}

void credit_earn(struct credit *credit, unsigned multiple, uint64_t read_bytes)
{
	credit_add(credit, (struct credit){multiple, multiple * MIN(read_bytes, CREDIT_BYTES_MAX)});
}

bool credit_spend(struct credit *credit, uint64_t bytes)
{
	if (!credit->files || credit->bytes < bytes)
		return false;
	credit->files--;
	credit->bytes -= bytes;
	return true;
}

struct predictor *predictor_new(GDestroyNotify free_cursor)
{
	struct predictor *predictor = g_new0(struct predictor, 1);
	predictor->spots = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	predictor->free_cursor = free_cursor;
	return predictor;
}

static void predictor_forget_oldest(struct predictor *predictor)
{
	struct spot *spot = g_queue_pop_head_link(&predictor->recent)->data;
	g_clear_pointer(&spot->cursor, predictor->free_cursor);
	g_hash_table_remove(predictor->spots, spot);
}

void predictor_free(struct predictor *predictor)
{
	while (predictor->recent.length)
		predictor_forget_oldest(predictor);
	g_hash_table_unref(predictor->spots);
	g_free(predictor);
}

struct spot *predictor_find(struct predictor *predictor, uint64_t directory)
{
	return g_hash_table_lookup(predictor->spots, &directory);
}

static struct spot *predictor_touch(struct predictor *predictor, uint64_t directory)
{
	struct spot *spot = predictor_find(predictor, directory);
	if (spot) {
		g_queue_unlink(&predictor->recent, &spot->link);
	} else {
		spot = g_new(struct spot, 1);
		*spot = (struct spot){directory, .link.data = spot};
		g_hash_table_add(predictor->spots, spot);
	}
	g_queue_push_tail_link(&predictor->recent, &spot->link);
	return spot;
}

static uint64_t predictor_usual_read_bytes(const struct trail *trail, uint64_t size_bytes)
{
	for (unsigned i = 0; i < trail->depth; i++) {
		const struct spot *spot = trail->spots[i];
		if (spot->seen_size_bytes)
			return (uint64_t)((double)spot->seen_read_bytes / (double)spot->seen_size_bytes *
					  (double)size_bytes);
	}
	return 0;
}

struct trail predictor_note(struct predictor *predictor, struct predictor_read *read)
{
	while (predictor->recent.length > SPOTS_MAX)
		predictor_forget_oldest(predictor);
	struct trail trail = {read->depth};
	for (unsigned i = 0; i < read->depth; i++) {
		struct spot *spot = trail.spots[i] = predictor_touch(predictor, read->directories[i]);
		spot->reads++;
		spot->largest_bytes = MAX(spot->largest_bytes, read->size_bytes);
		if (read->seen) {
			spot->seen_read_bytes += read->read_bytes;
			spot->seen_size_bytes += read->size_bytes;
		}
		spot->order = CLAMP(spot->order + (read->in_order ? 1 : -2), ORDER_MIN, ORDER_MAX);
		if (i > 0) {
			spot->children += trail.spots[i - 1]->reads == 1;
			spot->busiest_child_reads = MAX(spot->busiest_child_reads, trail.spots[i - 1]->reads);
		}
	}
	if (!read->seen)
		read->read_bytes = predictor_usual_read_bytes(&trail, read->size_bytes);
	return trail;
}

void predictor_note_late_miss(struct predictor *predictor, const struct trail *trail)
{
	for (unsigned i = 0; i < trail->depth; i++) {
		struct spot *spot = trail->spots[i];
		if (!spot->exhausted || ++spot->late_misses < REWIND_MISSES)
			continue;
		g_clear_pointer(&spot->cursor, predictor->free_cursor);
		spot->exhausted = false;
		spot->late_misses = 0;
		spot->credit = (struct credit){0};
	}
}

/* One busy subdirectory says nothing about the others. */
static bool spot_has_classes(const struct spot *spot)
{
	return spot->reads >= QUORUM_READS && spot->children >= MIN_CLASSES &&
	       spot->busiest_child_reads <= spot->reads / 2;
}

struct spot *predictor_dataset(const struct trail *trail)
{
	const struct spot *own = trail->spots[0];
	if (own->reads >= QUORUM_READS && own->busiest_child_reads <= own->reads / 2)
		return trail->spots[0];
	for (unsigned i = 1; i < trail->depth; i++)
		if (spot_has_classes(trail->spots[i]))
			return trail->spots[i];
	return NULL;
}

struct spot *predictor_where(const struct trail *trail)
{
	struct spot *own = trail->spots[0];
	if (!own->exhausted)
		return own;
	for (unsigned i = 1; i < trail->depth; i++) {
		struct spot *spot = trail->spots[i];
		if (!spot->exhausted && spot_has_classes(spot) &&
		    spot->reads <= spot->children * SAMPLE_READS_MAX) {
			credit_add(&spot->credit, own->credit);
			own->credit = (struct credit){0};
			return spot;
		}
	}
	return NULL;
}

bool predictor_is_outsize(const struct spot *spot, uint64_t size_bytes)
{
	return size_bytes > OUTSIZE_BYTES_MIN && size_bytes / OUTSIZE_FACTOR > spot->largest_bytes;
}

bool predictor_is_ordered(const struct trail *trail)
{
	const struct spot *dataset = predictor_dataset(trail);
	return (dataset ? dataset : trail->spots[0])->order > 0;
}

unsigned predictor_run_depth(const struct trail *trail)
{
	unsigned depth = 1;
	while (depth < trail->depth && trail->spots[depth]->children >= MIN_CROSSINGS)
		depth++;
	return depth;
}
