/* writable: getting a file the plain copy of its own, marked WRITING, that a change needs (I3).
 *
 * An open for writing does that at once if it takes no fetch. Otherwise the open is lazy: the content stays
 * sealed, and the daemon serves the handle as a reader's until its first change. That change waits for the
 * whole file, since a WRITING content has no other bytes than its copy's.
 */
#pragma once

#include "engine/call.h"
#include "engine/files/file.h"

/* All of these need the file's lock. */

/* Whether an open for writing that keeps the file's bytes is to be lazy. */
bool writable_can_wait(const struct file *file);
/* For any other open for writing. It may be PARKED. */
int writable_open(struct file *file, bool truncate, struct waiter *waiter, struct error *err);

/* For the first change after a lazy open. It may be PARKED. `mapped` says that the bytes were stored to a
 * mapping, so that nobody can send them again: they wait out any outage, and their loss is reported. */
int writable_begin(struct file *file, bool mapped, struct waiter *waiter, struct error *err);
