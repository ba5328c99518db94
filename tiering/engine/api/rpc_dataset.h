/* rpc_dataset: the commands about dataset versions. */
#pragma once

#include "engine/rpc.h"

int rpc_dataset_create(struct rpc *rpc);
int rpc_dataset_pack(struct rpc *rpc);
int rpc_dataset_list(struct rpc *rpc);
int rpc_dataset_show(struct rpc *rpc);
int rpc_dataset_requests(struct rpc *rpc);
int rpc_dataset_manifest(struct rpc *rpc);
int rpc_dataset_verify(struct rpc *rpc);
int rpc_dataset_delete(struct rpc *rpc);
int rpc_dataset_request(struct rpc *rpc);
int rpc_dataset_stage(struct rpc *rpc);
int rpc_dataset_release(struct rpc *rpc);
int rpc_dataset_import(struct rpc *rpc);
