/* rpc_tiers: the commands that bring the tiers into agreement, or check them. */
#pragma once

#include "engine/rpc.h"

int rpc_refresh(struct rpc *rpc);
int rpc_flush(struct rpc *rpc);
int rpc_trace(struct rpc *rpc);
int rpc_scrub(struct rpc *rpc);
int rpc_fsck(struct rpc *rpc);
int rpc_backup(struct rpc *rpc);
int rpc_drain(struct rpc *rpc);
int rpc_doctor(struct rpc *rpc);
