/* prefetch_fill: the files that prefetch has chosen, on their way to flash. */
#pragma once

#include "prefetch_state.h"
#include "tree_cursor.h"

/* Counts a file as prefetched, and has its first read reported. */
void prefetch_mark(struct prefetch *prefetch, struct tree_cursor_file file);

bool prefetch_is_filling(struct prefetch *prefetch);

/* Whether so much is queued that no more should be. */
bool prefetch_has_backlog(struct prefetch *prefetch);

/* Queues a file for flash, if that has free or colder room. With no dataset, it goes first. */
void prefetch_fill(struct prefetch *prefetch, struct tree_cursor_file file, uint64_t dataset,
		   double next_read_s);

void prefetch_drop_fills(struct prefetch *prefetch);
