/* findings: what scrub, fsck and recover tell the operator, one thing at a time. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* `key` is a path below the mount's root, or an absolute one. `remedy` is what was done, or unless
 * `repaired`, what could be. */
void finding_report(struct progress *progress, const char *key, bool repaired, const char *remedy,
		    const char *problem_format, ...) G_GNUC_PRINTF(5, 6);
/* A name for the inode in a finding, whether or not it has one. The caller frees it. */
char *finding_name(struct engine *engine, uint64_t ino);

struct fsck {
	struct engine *engine;
	bool repair;
	struct progress *progress;
	struct error *err;
};
