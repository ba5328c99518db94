/* share: bringing files to the shared tier. */
#pragma once

#include "move_command.h"

/* Brings the files to the shared tier, and not to this node. `to` is not used. */
int share_run(struct engine *engine, const GArray *inodes, const struct move_spec *spec,
	      struct progress *progress, struct error *err);
