/* journal: what the index keeps on the kernel's behalf, so that it outlasts a worker: what the kernel has
 * cached that is no longer true, and the receipts of calls that the kernel may send again.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct engine;

/* A name in the directory `ino`; or with "", the inode itself. */
struct stale_entry {
	uint64_t ino;
	const char *name;
	bool is_directory; /* The name is now a directory's, which a job may have entered already. */
};

int engine_add_stale(struct engine *engine, const struct stale_entry *entries, size_t count,
		     struct error *err);
/* Gives each to `send`, holding no lock, and then forgets it. If that says false, the rest stay. */
void engine_drain_stale(struct engine *engine, bool (*send)(void *arg, struct stale_entry entry), void *arg);

/* `ino` is what the call changed. */
int engine_scan_receipts(struct engine *engine,
			 void (*visit)(void *arg, uint64_t connection, uint64_t unique, uint64_t ino),
			 void *arg);
