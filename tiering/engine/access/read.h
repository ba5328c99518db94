/* read: the reads that the daemon serves, from a stream or a local copy. */
#pragma once

#include "engine/call.h"
#include "engine/files/file.h"

/* Gives all of the range that lies in the file to `deliver`, or returns PARKED or a failure (I5). */
int file_read(struct file *file, uint64_t offset_bytes, size_t bytes, struct waiter *waiter,
	      deliver_fn *deliver, void *arg, struct error *err);
/* The same from the pages of a large plain copy, if it returns true. */
bool file_splice(struct file *file, uint64_t offset_bytes, size_t bytes, splice_fn *splice, void *arg);
