/* transfer: reads a local file chunk by chunk, to checksum it and perhaps to copy it. */
#pragma once

#include "base/budget.h"
#include "base/error.h"
#include "base/object.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct transfer {
	int from_fd;
	int to_fd; /* -1 only to checksum. Ends up size_bytes long; chunks of zeros are left as holes. */
	uint64_t size_bytes; /* A shorter source is -EIO. */
	struct budget *budget;
	/* May be NULL. Called after each chunk, with 0 for holes, and may sleep. False ends the transfer with
	 * -ECANCELED. */
	bool (*proceed)(void *arg, uint64_t chunk_bytes);
	void *arg;
	bool write_failed; /* Out: the failure was the destination's. */
};

int transfer_run(struct transfer *transfer, struct checksum *ret_sum, struct error *err);
/* All that a transfer does with a chunk once it has read it. */
int transfer_pass_on(struct transfer *transfer, struct checksum *sum, const void *chunk, size_t bytes,
		     uint64_t offset_bytes);
/* Describes how a transfer ended, given the errno of the step that failed, and returns its result. */
int transfer_explain(const struct transfer *transfer, int code, struct error *err);

/* All of the bytes or a negative errno; reading past the end is -ENODATA. */
int transfer_read(int fd, void *buf, size_t bytes, uint64_t offset_bytes);
int transfer_write(int fd, const void *buf, size_t bytes, uint64_t offset_bytes);
/* The pages leave the page cache once they are on disk, where the kernel and the filesystem can do that. */
int transfer_write_uncached(int fd, const void *buf, size_t bytes, uint64_t offset_bytes);
/* Whether the bytes are all zeros, so that a hole can stand for them. */
bool transfer_is_hole(const void *data, size_t bytes);
