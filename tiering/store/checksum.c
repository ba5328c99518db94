#include "store/checksum.h"

#include "store/transfer.h"

#include <assert.h>
#include <glib.h>
#include <xxhash.h>

void checksum_add(struct checksum *sum, uint64_t offset_bytes, const void *data, size_t bytes)
{
	assert(offset_bytes % CHUNK_BYTES == 0);
	for (size_t done = 0; done < bytes; done += CHUNK_BYTES) {
		XXH128_hash_t hash =
			XXH3_128bits_withSeed((const char *)data + done, MIN(bytes - done, CHUNK_BYTES),
					      (offset_bytes + done) / CHUNK_BYTES);
		checksum_merge(sum, &(struct checksum){hash.low64, hash.high64});
	}
}

void checksum_set_chunks(struct checksum *chunk_sums, uint64_t offset_bytes, const void *data, size_t bytes)
{
	for (size_t done = 0; chunk_sums && done < bytes; done += CHUNK_BYTES) {
		struct checksum *sum = &chunk_sums[(offset_bytes + done) / CHUNK_BYTES];
		*sum = (struct checksum){0};
		checksum_add(sum, offset_bytes + done, (const char *)data + done,
			     MIN(bytes - done, CHUNK_BYTES));
	}
}

void checksum_merge(struct checksum *sum, const struct checksum *part)
{
	sum->low += part->low;
	sum->high += part->high;
}

bool checksum_equal(const struct checksum *a, const struct checksum *b)
{
	return a->low == b->low && a->high == b->high;
}
