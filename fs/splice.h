/* splice: answers a read with a file's own pages, so that the kernel makes the only copy. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* With its header, a reply of this size fits the largest pipe that any user may have. */
#define SPLICE_BYTES_MAX (512U << 10)

/* A reply that waits in a pipe. */
struct splicing {
	uint64_t unique; /* The request's. */
	struct reply_pipe *pipe;
	size_t bytes;
};

/* An engine's splice_fn, for a struct splicing. */
bool splice_load(void *splicing, int fd, uint64_t offset_bytes, size_t bytes);
/* Sends what has been loaded. */
void splice_send(struct splicing *splicing, int device);
