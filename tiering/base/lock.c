#include "base/lock.h"

#include <assert.h>
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef TIERFS_CRASH_POINTS

static _Thread_local unsigned held[RANK_COUNT];

void rank_check(enum rank rank)
{
	for (enum rank later = rank; rank != RANK_NONE && later < RANK_COUNT; later++) {
		if (!held[later])
			continue;
		void *frames[32];
		dprintf(STDERR_FILENO,
			"lock order: waiting for rank %d while holding rank %d; see base/lock.h\n", rank,
			later);
		backtrace_symbols_fd(frames, backtrace(frames, 32), STDERR_FILENO);
		abort();
	}
}

void rank_enter(enum rank rank)
{
	held[rank]++;
}

void rank_leave(enum rank rank)
{
	assert(held[rank]);
	held[rank]--;
}

#endif
