#include "engine/control.h"

#include "rpc_dataset.h"
#include "rpc_policy.h"
#include "rpc_tiers.h"

static const struct {
	const char *name;
	int (*run)(struct rpc *rpc);
} commands[] = {
	{"promote", rpc_promote},
	{"demote", rpc_demote},
	{"pin", rpc_pin},
	{"unpin", rpc_unpin},
	{"explain", rpc_explain},
	{"policy show", rpc_policy_show},
	{"policy set", rpc_policy_set},
	{"policy reset", rpc_policy_reset},
	{"policy reload", rpc_policy_reload},
	{"refresh", rpc_refresh},
	{"flush", rpc_flush},
	{"trace", rpc_trace},
	{"scrub", rpc_scrub},
	{"fsck", rpc_fsck},
	{"backup", rpc_backup},
	{"doctor", rpc_doctor},
	{"dataset create", rpc_dataset_create},
	{"dataset list", rpc_dataset_list},
	{"dataset show", rpc_dataset_show},
	{"dataset locate", rpc_dataset_locate},
	{"dataset verify", rpc_dataset_verify},
	{"dataset delete", rpc_dataset_delete},
	{"dataset request", rpc_dataset_request},
	{"dataset stage", rpc_dataset_stage},
	{"dataset release", rpc_dataset_release},
	{"dataset import", rpc_dataset_import},
};

int engine_run_command(struct rpc *rpc, const char *name)
{
	for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
		if (g_str_equal(name, commands[i].name))
			return commands[i].run(rpc);
	return error_set(&rpc->err, -EINVAL,
			 "the daemon knows no order '%s'; 'tierfs restart' brings it up to date", name);
}
