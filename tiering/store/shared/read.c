/* Reading a range: each chunk is looked for at once, and those that this node has claimed come from cold. */
#include "store/shared/read.h"

#include "base/units.h"
#include "chunk.h"

#include <string.h>

#define PAUSE_NS_MIN (2 * NS_PER_MS)
#define PAUSE_NS_MAX (200 * NS_PER_MS)
#define STAGING_TIMEOUT_NS (60 * NS_PER_S)

struct piece {
	struct batch *batch;
	struct chunk chunk; /* A task's own, while one is under way. */
	enum chunk_state state;
};

/* Counted, as its tasks may outlive the read. */
struct batch {
	struct shared *shared;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	char *data;          /* NULL once the reader no longer waits for what is being looked for. */
	struct object noted; /* By the chunks that were found. */
	unsigned count;
	struct piece pieces[SHARED_READ_CHUNKS_MAX];
	bool staging;
	int64_t timeout_ns;
};

static void batch_release(struct batch *const *batch)
{
	g_atomic_rc_box_release(*batch);
}

static void piece_start(struct piece *piece, void (*run)(void *piece))
{
	struct batch *batch = g_atomic_rc_box_acquire(piece->batch);
	pool_submit(batch->shared->pool, URGENCY_DEMAND, run, piece);
}

/* Returns whether the reader heard of it. */
static bool piece_end(struct piece *piece, enum chunk_state state)
{
	struct batch *batch = piece->batch;
	LOCKED(&batch->lock);
	if (batch->data && state == CHUNK_FOUND) {
		memcpy(batch->data + (piece - batch->pieces) * CHUNK_BYTES, piece->chunk.buffer->data,
		       piece->chunk.bytes);
		chunk_read_note(&piece->chunk, &batch->noted);
		batch->shared->hits++;
		batch->shared->read_bytes += piece->chunk.bytes;
		state = CHUNK_DONE;
	}
	g_clear_pointer(&piece->chunk.buffer, budget_give);
	if (batch->data)
		piece->state = state;
	pthread_cond_signal(&batch->changed);
	return batch->data;
}

static void piece_look(void *arg)
{
	struct piece *piece = arg;
	AUTO(batch_release) struct batch *batch = piece->batch;
	chunk_hold(batch->shared, &piece->chunk, NULL);
	enum chunk_state state = chunk_look(batch->shared, &piece->chunk);
	if (!piece_end(piece, state) && state == CHUNK_CLAIMED)
		chunk_unclaim(batch->shared, &piece->chunk);
}

static void piece_store(void *arg)
{
	struct piece *piece = arg;
	AUTO(batch_release) struct batch *batch = piece->batch;
	struct shared *shared = batch->shared;
	/* If the claim was taken over, that node stores it. */
	int r = chunk_store(shared, &piece->chunk);
	piece_end(piece, r == 0 || !batch->staging ? CHUNK_DONE : r == -ESTALE ? CHUNK_COMING : CHUNK_ALONE);
	LOCKED(&shared->lock);
	shared->storing--;
	pthread_cond_signal(&shared->stored);
}

static void piece_unclaim(void *arg)
{
	struct piece *piece = arg;
	AUTO(batch_release) struct batch *batch = piece->batch;
	chunk_unclaim(batch->shared, &piece->chunk);
	piece_end(piece, CHUNK_DONE);
}

static void batch_fail_slow(struct batch *batch)
{
	g_autofree char *cause =
		g_strdup_printf("%s took over %s to answer; if it is only busy, raise timeout in [shared]",
				batch->shared->config->place.path, units_duration(batch->timeout_ns).text);
	shared_fail(batch->shared, cause);
}

static unsigned batch_count(const struct batch *batch, enum chunk_state state)
{
	unsigned count = 0;
	for (unsigned i = 0; i < batch->count; i++)
		count += batch->pieces[i].state == state;
	return count;
}

/* The rest need the batch's lock, and may let go of it meanwhile. */

static void batch_give_up_on(struct batch *batch, enum chunk_state state)
{
	for (struct piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++)
		if (piece->state == state)
			piece->state = CHUNK_ALONE;
}

/* No task reports its piece's state after this, so none may be waited for. */
static void batch_abandon(struct batch *batch)
{
	batch->data = NULL;
	batch_give_up_on(batch, CHUNK_UNKNOWN);
	batch_give_up_on(batch, CHUNK_COMING);
}

/* Waits until every piece's state is known, or the tier turns out to be failing. */
static void batch_await(struct batch *batch)
{
	struct shared *shared = batch->shared;
	int64_t until_ns = clock_steady_ns() + batch->timeout_ns;
	while (batch_count(batch, CHUNK_UNKNOWN) && !shared->failing && !shared->stopping) {
		int64_t left_ns = until_ns - clock_steady_ns();
		if (left_ns <= 0)
			batch_fail_slow(batch);
		else
			clock_wait(&batch->changed, &batch->lock, MIN(left_ns, PAUSE_NS_MAX));
	}
	if (batch_count(batch, CHUNK_UNKNOWN))
		batch_abandon(batch);
}

/* Bounds the memory that waits to be stored. */
static bool batch_take_turn(struct batch *batch)
{
	struct shared *shared = batch->shared;
	int64_t until_ns = clock_steady_ns() + batch->timeout_ns, left_ns;
	LOCKED(&shared->lock);
	while (shared->storing >= shared->config->place.connections) {
		if (shared->failing || shared->stopping || (left_ns = until_ns - clock_steady_ns()) <= 0)
			return false;
		clock_wait(&shared->stored, &shared->lock, MIN(left_ns, PAUSE_NS_MAX));
	}
	shared->storing++;
	return true;
}

static void batch_store(struct batch *batch, struct piece *piece, const char *data,
			const struct object *described)
{
	pthread_mutex_unlock(&batch->lock);
	bool turn = batch_take_turn(batch);
	if (turn) {
		chunk_hold(batch->shared, &piece->chunk, data);
		chunk_write_note(&piece->chunk, described);
	} else if (!batch->shared->failing) {
		batch_fail_slow(batch);
	}
	pthread_mutex_lock(&batch->lock);
	piece->state = !batch->staging ? CHUNK_DONE : turn && batch->data ? CHUNK_UNKNOWN : CHUNK_ALONE;
	if (turn)
		piece_start(piece, piece_store);
}

static bool piece_needs_cold(const struct piece *piece)
{
	return piece->state == CHUNK_CLAIMED || (piece->state == CHUNK_ALONE && !piece->batch->staging);
}

/* Neighbours share a request. */
static int batch_fetch(struct batch *batch, const struct shared_range *range, struct error *err)
{
	for (unsigned first = 0, end; first < batch->count; first = end + 1) {
		for (end = first; end < batch->count && piece_needs_cold(&batch->pieces[end]);)
			end++;
		if (end == first)
			continue;
		size_t at_bytes = first * CHUNK_BYTES;
		pthread_mutex_unlock(&batch->lock);
		int r = range->read_cold(range, range->offset_bytes + at_bytes, range->data + at_bytes,
					 MIN(end * CHUNK_BYTES, range->bytes) - at_bytes, err);
		pthread_mutex_lock(&batch->lock);
		TRY(r);
		batch->shared->misses += end - first;
		for (unsigned i = first; i < end; i++) {
			if (batch->pieces[i].state == CHUNK_CLAIMED)
				batch_store(batch, &batch->pieces[i], range->data + i * CHUNK_BYTES,
					    range->described);
			else
				batch->pieces[i].state = CHUNK_DONE;
		}
	}
	return 0;
}

static void batch_start_each(struct batch *batch, enum chunk_state state, void (*run)(void *piece))
{
	for (struct piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++) {
		if (piece->state != state)
			continue;
		piece->state = CHUNK_UNKNOWN;
		piece_start(piece, run);
	}
}

/* A node fetches all that it has claimed before it waits for another's claim, so no two wait for each other.
 */
static int batch_run(struct batch *batch, const struct shared_range *range, struct error *err)
{
	int64_t until_ns =
		clock_steady_ns() + MAX(2 * CHUNK_PATIENCE_NS, batch->staging ? batch->timeout_ns : 0);
	batch_start_each(batch, CHUNK_UNKNOWN, piece_look);
	for (int64_t pause_ns = PAUSE_NS_MIN;; pause_ns = MIN(2 * pause_ns, PAUSE_NS_MAX)) {
		batch_await(batch);
		bool late = clock_steady_ns() > until_ns;
		if (late)
			batch_give_up_on(batch, CHUNK_COMING);
		TRY(batch_fetch(batch, range, err));
		batch_await(batch);
		unsigned coming = batch_count(batch, CHUNK_COMING);
		if (!coming || late)
			return 0;
		batch->shared->waits += pause_ns == PAUSE_NS_MIN ? coming : 0;
		pthread_mutex_unlock(&batch->lock);
		g_usleep((gulong)pause_ns / 1000);
		pthread_mutex_lock(&batch->lock);
		batch_start_each(batch, CHUNK_COMING, piece_look);
	}
}

static int shared_refuse_staging(struct shared *shared, struct error *err)
{
	LOCKED(&shared->lock);
	bool troubled = shared->failing || shared->refused_ns;
	return error_set(err, shared->stopping ? -ECANCELED : -EIO, "cannot store in the shared tier: %s",
			 troubled ? shared->cause.text
				  : "other nodes keep claiming these bytes; check their clocks");
}

int shared_read(struct shared *shared, const struct shared_range *range, struct error *err)
{
	if (shared->failing && range->staging)
		return shared_refuse_staging(shared, err);
	if (shared->failing)
		return range->read_cold(range, range->offset_bytes, range->data, range->bytes, err);

	AUTO(batch_release) struct batch *batch = g_atomic_rc_box_new(struct batch);
	*batch = (struct batch){
		shared,
		PTHREAD_MUTEX_INITIALIZER,
		PTHREAD_COND_INITIALIZER,
		range->data,
		.noted.guessed = true,
		.staging = range->staging,
		.timeout_ns = MAX(shared->config->timeout_ns, range->staging ? STAGING_TIMEOUT_NS : 0),
	};
	g_assert(range->bytes <= SHARED_READ_CHUNKS_MAX * CHUNK_BYTES);
	for (size_t at_bytes = 0; at_bytes < range->bytes; at_bytes += CHUNK_BYTES) {
		struct piece *piece = &batch->pieces[batch->count++];
		piece->batch = batch;
		chunk_init(shared, &piece->chunk, range, at_bytes);
	}

	LOCKED(&batch->lock);
	int r = batch_run(batch, range, err);
	batch_start_each(batch, CHUNK_CLAIMED, piece_unclaim); /* Only a failure leaves any. */
	batch->data = NULL;
	if (range->described->guessed)
		*range->described = batch->noted;
	return r == 0 && batch_count(batch, CHUNK_DONE) < batch->count ? shared_refuse_staging(shared, err)
								       : r;
}
