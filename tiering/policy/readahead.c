#include "policy/readahead.h"

#include <glib.h>

#define MIB (UINT64_C(1) << 20)
/* The kernel's own readahead and page faults arrive a little out of order. */
#define SLACK_BEHIND_BYTES (4 * MIB)
#define SLACK_AHEAD_BYTES (2 * MIB)
/* What the kernel reads around a page fault, twice: records may happen to be neighbours. */
#define RECORDS_BYTES (MIB / 4)

bool readahead_is_sequential(const struct run *run)
{
	return run->start_bytes == 0 || run->read_bytes > RECORDS_BYTES;
}

static bool run_takes(const struct run *run, uint64_t offset_bytes, uint64_t bytes)
{
	uint64_t end_bytes = offset_bytes + bytes;
	if (!run->read_bytes || !readahead_is_sequential(run))
		return run->read_bytes && (offset_bytes == run->next_bytes || end_bytes == run->start_bytes);
	/* A read behind its end fills a gap. If there is none, the reader has gone back. */
	bool rereads = end_bytes <= run->next_bytes && offset_bytes >= run->start_bytes &&
		       run->read_bytes + bytes > run->next_bytes - run->start_bytes;
	uint64_t slack_bytes = 4 * run->read_bytes;
	return !rereads && offset_bytes + MIN(SLACK_BEHIND_BYTES, slack_bytes) >= run->next_bytes &&
	       offset_bytes <= run->next_bytes + MIN(SLACK_AHEAD_BYTES, slack_bytes);
}

struct run *readahead_note(struct readahead *readahead, uint64_t offset_bytes, uint64_t bytes)
{
	struct run *run = NULL, *oldest = &readahead->runs[0];
	for (struct run *each = readahead->runs; each < readahead->runs + READAHEAD_RUNS; each++) {
		if (run_takes(each, offset_bytes, bytes) && (!run || each->read_bytes > run->read_bytes))
			run = each;
		if (each->last_read < oldest->last_read)
			oldest = each;
	}
	if (!run) {
		run = oldest;
		*run = (struct run){.start_bytes = offset_bytes};
	}
	run->next_bytes = MAX(run->next_bytes, offset_bytes + bytes);
	run->start_bytes = MIN(run->start_bytes, offset_bytes);
	run->read_bytes = MIN(run->read_bytes + bytes, run->next_bytes - run->start_bytes);
	run->last_read = ++readahead->reads;
	return run;
}

uint64_t readahead_bytes(const struct run *run)
{
	if (run->read_bytes < MIB / 2)
		return 0;
	/* From the start of the file, or this long, it is most likely a load of the whole. */
	if (run->start_bytes == 0 || run->read_bytes >= 16 * MIB)
		return run->read_bytes * (run->read_bytes < 3 * MIB ? 4 : 16);
	return run->read_bytes < 4 * MIB ? 0 : run->read_bytes;
}
