/* prefetch_runs: readers that go through a tree in name order. */
#pragma once

#include "prefetch_state.h"

/* The run in name order that expected this file, or NULL. */
struct name_run *runs_follow(struct prefetch *prefetch, uint64_t ino);

/* Fetches ahead of it, or returns false if it is too short to be trusted. */
bool runs_extend(struct prefetch *prefetch, struct name_run *run, const struct sighting *sighting,
		 const struct trail *trail);

/* Watches whether the files after this one are read next. */
void runs_begin(struct prefetch *prefetch, const struct sighting *sighting, const struct trail *trail);

/* Ends those that nobody has followed for this long. */
void runs_expire(struct prefetch *prefetch, int64_t idle_ns);
