#include "checksum_hole.h"

#include "base/scope.h"
#include "store/checksum.h"

/* For XXH3's separate steps. tests/unit/test_transfer.c compares the result with the library's own. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#define RUNS_REMEMBERED 16384
#define SECRET_BYTES XXH_SECRET_DEFAULT_SIZE
#define STRIPES_PER_BLOCK ((SECRET_BYTES - XXH_STRIPE_LEN) / XXH_SECRET_CONSUME_RATE)
#define BLOCKS_PER_CHUNK (CHUNK_BYTES / XXH_STRIPE_LEN / STRIPES_PER_BLOCK)

/* Every block of zeros adds the same to the accumulators, which leaves only the scrambling between them. */
static struct checksum hole_chunk(uint64_t number)
{
	static const uint8_t zeros[XXH_STRIPE_LEN];
	_Alignas(64) uint8_t secret[SECRET_BYTES];
	_Alignas(64) uint64_t lanes[XXH_ACC_NB] = XXH3_INIT_ACC, block[XXH_ACC_NB] = {0};
	const uint8_t *last = secret + SECRET_BYTES - XXH_STRIPE_LEN;
	XXH3_initCustomSecret_scalar(secret, number);
	for (size_t stripe = 0; stripe < STRIPES_PER_BLOCK; stripe++)
		XXH3_accumulate_512_scalar(block, zeros, secret + stripe * XXH_SECRET_CONSUME_RATE);
	for (size_t done = 1; done < BLOCKS_PER_CHUNK; done++) {
		for (size_t lane = 0; lane < XXH_ACC_NB; lane++)
			lanes[lane] += block[lane];
		XXH3_scrambleAcc(lanes, last);
	}
	for (size_t stripe = 0; stripe < STRIPES_PER_BLOCK - 1; stripe++)
		XXH3_accumulate_512_scalar(lanes, zeros, secret + stripe * XXH_SECRET_CONSUME_RATE);
	XXH3_accumulate_512_scalar(lanes, zeros, last - XXH_SECRET_LASTACC_START);
	return (struct checksum){
		.low = XXH3_mergeAccs(lanes, secret + XXH_SECRET_MERGEACCS_START,
				      CHUNK_BYTES * XXH_PRIME64_1),
		.high = XXH3_mergeAccs(lanes, last - XXH_SECRET_MERGEACCS_START,
				       ~(CHUNK_BYTES * XXH_PRIME64_2)),
	};
}

static struct checksum hole_chunks(uint64_t first, uint64_t count)
{
	struct checksum sum = {0};
	for (uint64_t number = first; number < first + count; number++) {
		struct checksum chunk = hole_chunk(number);
		checksum_merge(&sum, &chunk);
	}
	return sum;
}

struct checksum checksum_hole(uint64_t first, uint64_t count)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct checksum runs[RUNS_REMEMBERED];
	if (count != HOLE_RUN_CHUNKS || first % HOLE_RUN_CHUNKS || first / HOLE_RUN_CHUNKS >= RUNS_REMEMBERED)
		return hole_chunks(first, count);
	LOCKED(&lock);
	struct checksum *run = &runs[first / HOLE_RUN_CHUNKS];
	if (!run->low)
		*run = hole_chunks(first, count);
	return *run;
}
