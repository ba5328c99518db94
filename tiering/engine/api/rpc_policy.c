#include "rpc_policy.h"

#include "base/config_rules.h"
#include "engine/commands/bulk_move.h"
#include "engine/commands/enforce.h"
#include "engine/commands/explain.h"
#include "engine/commands/holders.h"
#include "engine/commands/move_command.h"
#include "engine/commands/share.h"
#include "engine/commands/tuning.h"
#include "engine/state/live_policy.h"

int rpc_shard(struct rpc *rpc, struct shard *ret)
{
	json_int_t number = json_integer_value(json_object_get(rpc->request, "shard"));
	json_int_t count = json_integer_value(json_object_get(rpc->request, "shards"));
	*ret = (struct shard){(uint32_t)number, (uint32_t)count};
	bool valid = count ? number >= 0 && number < count && count <= UINT32_MAX : !number;
	return valid ? 0 : rpc_refuse(rpc, -EINVAL, "the command names no shard that there could be");
}

static int rpc_move(struct rpc *rpc, enum move_kind kind, enum tier senseless)
{
	const char *name = json_string_value(json_object_get(rpc->request, "to"));
	bool shares = kind == MOVE_PROMOTE && g_strcmp0(name, "shared") == 0;
	int tier = shares ? TIER_HOT : tier_from_name(name ? name : "");
	json_int_t for_ns = json_integer_value(json_object_get(rpc->request, "for_ns"));
	if (tier < 0 || tier == (int)senseless || for_ns < 0 || for_ns > INT64_MAX - clock_wall_ns())
		return rpc_refuse(rpc, -EINVAL, "the command names no tier or time that it could have");
	struct move_spec request = {kind, tier, for_ns, rpc_flag(rpc, "dry_run"),
				    .partial = kind != MOVE_DEMOTE && rpc_flag(rpc, "partial")};
	if (kind == MOVE_PROMOTE)
		TRY(rpc_shard(rpc, &request.shard));
	return (shares ? share_run : move_command_run)(rpc->engine, rpc->inodes, &request, &rpc->progress,
						       &rpc->err);
}

int rpc_promote(struct rpc *rpc)
{
	return rpc_move(rpc, MOVE_PROMOTE, TIER_COLD);
}

int rpc_demote(struct rpc *rpc)
{
	return rpc_move(rpc, MOVE_DEMOTE, TIER_HOT);
}

int rpc_pin(struct rpc *rpc)
{
	for (unsigned i = 0; i < rpc->inodes->len; i++)
		if (ino_is_version(g_array_index(rpc->inodes, uint64_t, i)))
			return rpc_refuse(rpc, -EINVAL,
					  "a version is kept on flash with 'tierfs dataset request'");
	return rpc_move(rpc, MOVE_PIN, TIER_COLD);
}

int rpc_unpin(struct rpc *rpc)
{
	return move_command_unpin(rpc->engine, rpc->inodes, &rpc->progress, &rpc->err);
}

int rpc_explain(struct rpc *rpc)
{
	if (rpc->progress.user && rpc->inodes->len > 1) /* Rows wait in memory. */
		return rpc_refuse(rpc, -E2BIG, "explain one path at a time");
	for (unsigned i = 0; i < rpc->inodes->len; i++)
		TRY(explain_describe(rpc->engine, g_array_index(rpc->inodes, uint64_t, i), rpc->rows,
				     &rpc->progress, &rpc->err));
	return 0;
}

int rpc_policy_show(struct rpc *rpc)
{
	struct error trouble;
	tuning_describe(rpc->engine, rpc->rows);
	for (size_t i = json_array_size(rpc->rows);
	     rpc->progress.user && i--;) /* A rule may name any path. */
		if (g_str_has_prefix(json_string_value(json_object_get(json_array_get(rpc->rows, i), "name")),
				     "rule."))
			json_array_remove(rpc->rows, i);
	holders_describe(rpc->engine, rpc->rows, &rpc->progress);
	if (!rpc->progress.user && enforce_pin_trouble(rpc->engine, &trouble))
		error_set(&rpc->progress.note, 0, "some pinned files are not in place: %s", trouble.text);
	return 0;
}

static int rpc_end_tuning(struct rpc *rpc)
{
	rpc->awaits_kernel = true;
	POLICY(policy, rpc->engine);
	if (!rpc->progress.note.text[0])
		config_doubt_patterns(policy->config, rpc->mountpoint, &rpc->progress.note);
	return 0;
}

typedef int tune_fn(struct engine *engine, char *const *words, struct progress *progress, struct error *err);

static int rpc_tuning(struct rpc *rpc, tune_fn *tune)
{
	const json_t *list = json_object_get(rpc->request, "words");
	g_auto(GStrv) words = g_new0(char *, json_array_size(list) + 1);
	for (size_t i = 0; i < json_array_size(list); i++)
		if (!(words[i] = g_uri_unescape_string(json_string_value(json_array_get(list, i)), NULL)))
			return rpc_refuse(rpc, -EINVAL, "a word of the command is not URI-escaped text");
	TRY(tune(rpc->engine, words, &rpc->progress, &rpc->err));
	return rpc_end_tuning(rpc);
}

int rpc_policy_set(struct rpc *rpc)
{
	return rpc_tuning(rpc, tuning_set);
}

int rpc_policy_reset(struct rpc *rpc)
{
	return rpc_tuning(rpc, tuning_reset);
}

int rpc_policy_reload(struct rpc *rpc)
{
	TRY(tuning_reload(rpc->engine, &rpc->progress, &rpc->err));
	return rpc_end_tuning(rpc);
}
