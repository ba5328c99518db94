/* move_command: promote, demote, pin and unpin. These block, and report progress on the caller's thread. */
#pragma once

#include "bulk_move.h"
#include "walk.h"

struct move_spec {
	enum move_kind kind;
	enum tier to;
	int64_t for_ns; /* How long a pin lasts; 0 for good. */
	bool dry_run;   /* Only checks, and reports as done what it would move. */
	struct shard shard;
	bool partial; /* If the files do not fit, it takes them in order as far as they do, and the start of
			 the next. */
};

/* Refuses, before moving any, if the files cannot all fit. Those that a rule or a pin holds elsewhere are
 * left, with a remark in progress->note; it fails if that is all of them. */
int move_command_run(struct engine *engine, const GArray *inodes, const struct move_spec *spec,
		     struct progress *progress, struct error *err);
int move_command_unpin(struct engine *engine, const GArray *inodes, struct progress *progress,
		       struct error *err);
