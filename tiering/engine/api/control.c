#include "engine/control.h"

#include "base/log.h"
#include "engine/core/result.h"
#include "engine/state/names.h"
#include "engine/state/rights.h"
#include "engine/versions/version_inode.h"
#include "rpc_dataset.h"
#include "rpc_policy.h"
#include "rpc_tiers.h"

/* Who may give a command besides operators, and what they must be able to do to each of its inodes. */
enum audience {
	OPERATORS,
	USERS,
	USERS_WHO_READ,
	USERS_WHO_ENTER,
};

static const struct command {
	const char *name;
	int (*run)(struct rpc *rpc);
	enum audience audience;
} commands[] = {
	{"promote", rpc_promote, USERS_WHO_READ},
	{"demote", rpc_demote, USERS_WHO_READ},
	{"pin", rpc_pin, USERS_WHO_READ},
	{"unpin", rpc_unpin, USERS},
	{"explain", rpc_explain, USERS_WHO_READ},
	{"policy show", rpc_policy_show, USERS},
	{"policy set", rpc_policy_set},
	{"policy reset", rpc_policy_reset},
	{"policy reload", rpc_policy_reload},
	{"refresh", rpc_refresh, USERS_WHO_READ},
	{"flush", rpc_flush, USERS_WHO_READ},
	{"trace", rpc_trace},
	{"scrub", rpc_scrub},
	{"fsck", rpc_fsck},
	{"backup", rpc_backup},
	{"drain", rpc_drain},
	{"doctor", rpc_doctor},
	{"dataset create", rpc_dataset_create, USERS_WHO_ENTER},
	{"dataset list", rpc_dataset_list, USERS_WHO_READ},
	{"dataset show", rpc_dataset_show, USERS_WHO_ENTER},
	{"dataset requests", rpc_dataset_requests, USERS_WHO_ENTER},
	{"dataset manifest", rpc_dataset_manifest, USERS_WHO_ENTER},
	{"dataset verify", rpc_dataset_verify, USERS_WHO_ENTER},
	{"dataset delete", rpc_dataset_delete, USERS_WHO_ENTER},
	{"dataset pack", rpc_dataset_pack, USERS_WHO_ENTER},
	{"dataset request", rpc_dataset_request, USERS_WHO_ENTER},
	{"dataset stage", rpc_dataset_stage, USERS_WHO_ENTER},
	{"dataset release", rpc_dataset_release, USERS_WHO_ENTER},
	{"dataset import", rpc_dataset_import},
};

static int command_check_inode(struct rpc *rpc, enum audience audience, uint64_t ino)
{
	struct engine *engine = rpc->engine;
	const struct caller *user = rpc->progress.user;
	struct attributes attributes;
	if (version_inode_attributes(engine, ino, &attributes) < 0)
		return rpc_refuse(rpc, -ENOENT, "a path has just been removed or replaced");
	if (audience == USERS_WHO_ENTER
		    ? rights_allow(user, &attributes, S_IXOTH)
		    : rights_may_read(user, &attributes) ||
			      (S_ISREG(attributes.mode) && rights_owns(user, attributes.uid)))
		return 0;
	g_autofree char *key = NULL;
	names_key_of(engine->index, ino, &key);
	return rpc_refuse(rpc, -EACCES, "%s: Permission denied; name only what you may read",
			  key && !*key ? "the mount's root" : rights_name(engine->index, user, key));
}

static int command_run_for_user(struct rpc *rpc, const struct command *command)
{
	if (command->audience == OPERATORS)
		return error_set(
			&rpc->err, -EPERM,
			"only root and the mount's owner may do this; try sudo, outside any container");
	int r = 0;
	for (unsigned i = 0; r == 0 && command->audience != USERS && i < rpc->inodes->len; i++)
		r = command_check_inode(rpc, command->audience, g_array_index(rpc->inodes, uint64_t, i));
	r = r < 0 ? r : command->run(rpc);
	if (r == 0 || r == -ECANCELED || rpc->progress.refused)
		return r == -ECANCELED ? error_set(&rpc->err, r, "it was cancelled") : r;
	/* A fault of a tier may be told in the name of anyone's file. */
	log_warning("%s, for uid %" PRIu32 ": %s", command->name, rpc->progress.user->uid, rpc->err.text);
	return error_set(&rpc->err, r, "%s failed%s: %s; the mount's log has the cause, so ask its owner",
			 command->name, r == -EACCES || r == -ENOSPC || r == -EROFS ? " in a tier" : "",
			 g_strerror(r > OUTDATED ? -r : EAGAIN));
}

int engine_run_command(struct rpc *rpc, const char *name)
{
	for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
		if (g_str_equal(name, commands[i].name))
			return rpc->progress.user ? command_run_for_user(rpc, &commands[i])
						  : commands[i].run(rpc);
	return error_set(&rpc->err, -EINVAL,
			 "the daemon knows no command '%s'; 'tierfs restart' brings it up to date", name);
}
