/* shorten: cutting a cold file down to a small part of it, with no fetch of the rest. */
#pragma once

#include "engine/call.h"
#include "engine/files/file.h"

/* Returns 0 if the file is better fetched whole, or needs no fetch. Otherwise PARKED, until it is WRITING at
 * that size or has changed in some other way. Needs the file's lock. */
int shorten_await(struct file *file, uint64_t size_bytes, struct waiter *waiter);
