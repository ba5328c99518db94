/* shared: a store that the nodes of a cluster look in before the cold tier, and leave their fetches in.
 * docs/formats.md has the layout.
 *
 * It holds nothing that the cold tier lacks, so whatever goes wrong there only sends a read to cold.
 *
 * Locking  Any thread may call. All I/O there is done on the tier's own threads, so that a caller can stop
 *          waiting for a server or a filesystem that hangs.
 */
#pragma once

#include "base/json.h"
#include "store/store.h"

#define SHARED_READ_CHUNKS_MAX 8

struct shared;

/* Does no I/O. `config` has a shared tier; it, `budget` and `node` outlive the result. */
struct shared *shared_new(const struct config *config, struct budget *budget, const char *node);
/* Call about once a second: finds out whether a failing tier works again. */
void shared_tick(struct shared *shared);
void shared_stop(struct shared *shared);
void shared_free(struct shared *shared);

/* Whole chunks of one version of a cold object; the last may be where it ends. */
struct shared_range {
	const char *key, *version;
	uint64_t offset_bytes;
	char *data;
	size_t bytes;
	int (*read_cold)(const struct shared_range *range, uint64_t offset_bytes, void *data, size_t bytes,
			 struct error *err);
	void *arg;
	bool staging; /* Also wait until the shared tier has all of it, and fail if that cannot be. */
	/* Starts as guessed. Either `read_cold` describes the object here, or else the chunks that were found
	 * do, as the latest of those who stored them saw it. */
	struct object *described;
};

/* Its part of `tierfs status`. */
json_t *shared_describe(struct shared *shared);
/* A store's message, whose advice is worded for the cold tier, as it applies to this one. */
struct error shared_reword(const char *cause);
