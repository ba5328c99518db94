/* write: the changes that the daemon makes to a plain copy on a writer's behalf, and finding its holes. */
#pragma once

#include "engine/call.h"
#include "engine/change.h"
#include "engine/files/file.h"

/* These three need a handle for writing, and may be PARKED until the file has a copy, and that has room. */
int file_write(struct file *file, uint64_t offset_bytes, const char *data, size_t bytes, unsigned flags,
	       acknowledge_fn *acknowledge, void *arg, struct waiter *waiter, struct error *err);
int file_truncate(struct file *file, off_t size_bytes, struct waiter *waiter, struct error *err);
int file_allocate(struct file *file, int mode, off_t offset, off_t bytes, struct waiter *waiter,
		  struct error *err);

/* Leaves *ret alone if the file has no plain copy. */
int file_seek(struct file *file, off_t offset, int whence, off_t *ret, struct error *err);
/* -EFBIG if the cold tier could not take the file at this size. */
int file_check_size(const struct file *file, uint64_t size_bytes);
