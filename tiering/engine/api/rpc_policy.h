/* rpc_policy: the commands that move files, and that question or change the policy. */
#pragma once

#include "engine/commands/walk.h"
#include "engine/rpc.h"

int rpc_shard(struct rpc *rpc, struct shard *ret);
int rpc_promote(struct rpc *rpc);
int rpc_demote(struct rpc *rpc);
int rpc_pin(struct rpc *rpc);
int rpc_unpin(struct rpc *rpc);
int rpc_explain(struct rpc *rpc);
int rpc_policy_show(struct rpc *rpc);
int rpc_policy_set(struct rpc *rpc);
int rpc_policy_reset(struct rpc *rpc);
int rpc_policy_reload(struct rpc *rpc);
