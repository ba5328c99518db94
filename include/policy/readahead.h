/* readahead: how far to fetch ahead of the readers of one file. Pure.
 *
 * Reads that follow one another form a run, and a run earns a window in proportion to its length. So a
 * sequential or mapped load soon has the widest, while a footer or a random record earns none.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define READAHEAD_RUNS 16

struct readahead {
	uint64_t reads;
	struct run {
		uint64_t start_bytes, next_bytes, read_bytes, last_read;
		/* The caller's: how far it has fetched ahead of this run, and has counted its reads. */
		uint64_t fetched_to_bytes, counted_to_bytes;
	} runs[READAHEAD_RUNS];
};

/* Notes a read, and returns its run. */
struct run *readahead_note(struct readahead *readahead, uint64_t offset_bytes, uint64_t bytes);
uint64_t readahead_bytes(const struct run *run);
/* Whether it is more than a record, so that whole chunks are worth fetching for it. */
bool readahead_is_sequential(const struct run *run);
