/* order: one order of protocol.h while it is carried out. fs/orders.c has the table of them. */
#pragma once

#include "base/json.h"
#include "fs/filesystem.h"
#include "mover/placement/orders.h"

struct order {
	struct progress progress;
	struct filesystem *fs;
	int client;
	int64_t reported_ns;
	const json_t *request;
	GArray *inodes;
	json_t *rows; /* Sent if it succeeds. */
	struct error err;
};

static inline bool order_flag(const struct order *order, const char *name)
{
	return json_is_true(json_object_get(order->request, name));
}

int order_shard(struct order *order, struct shard *ret);

typedef int order_fn(struct order *order);
order_fn order_run_promote, order_run_demote, order_run_pin, order_run_unpin, order_run_explain,
	order_run_policy_show, order_run_policy_set, order_run_policy_reset, order_run_policy_reload;
order_fn order_run_dataset_create, order_run_dataset_list, order_run_dataset_show, order_run_dataset_locate,
	order_run_dataset_verify, order_run_dataset_delete, order_run_dataset_request,
	order_run_dataset_stage, order_run_dataset_release, order_run_dataset_import;
