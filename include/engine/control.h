/* control: carrying out the commands that reach a mount. */
#pragma once

#include "engine/rpc.h"

/* Blocks, and reports progress on the caller's thread. */
int engine_run_command(struct rpc *rpc, const char *name);
