/* repin: bringing pinned files to their tier when no command is doing so: a rule's, new ones, lost copies. */
#pragma once

#include "engine/core/engine.h"

/* Brings every pinned file to its tier. -EBUSY if only files that are in use are left. */
int repin_run(struct engine *engine, struct error *err);
