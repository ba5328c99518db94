/* The orders that move files, and that question or change the policy. */
#include "fs/order.h"
#include "mover/placement/patrol.h"
#include "mover/placement/pins.h"
#include "mover/placement/rulebook.h"
#include "mover/placement/tuning.h"
#include "mover/versions/holder.h"

int order_shard(struct order *order, struct shard *ret)
{
	json_int_t number = json_integer_value(json_object_get(order->request, "shard"));
	json_int_t count = json_integer_value(json_object_get(order->request, "shards"));
	*ret = (struct shard){(uint32_t)number, (uint32_t)count};
	bool valid = count ? number >= 0 && number < count && count <= UINT32_MAX : !number;
	return valid ? 0 : error_set(&order->err, -EINVAL, "the order names no shard that there could be");
}

static int order_run_move(struct order *order, enum order_kind kind, enum tier senseless)
{
	const char *name = json_string_value(json_object_get(order->request, "to"));
	bool shares = kind == ORDER_PROMOTE && g_strcmp0(name, "shared") == 0;
	int tier = shares ? TIER_HOT : tier_from_name(name ? name : "");
	json_int_t for_ns = json_integer_value(json_object_get(order->request, "for_ns"));
	if (tier < 0 || tier == (int)senseless || for_ns < 0 || for_ns > INT64_MAX - clock_wall_ns())
		return error_set(&order->err, -EINVAL, "the order names no tier or time that it could have");
	struct order_request request = {kind, tier, for_ns, order_flag(order, "dry_run")};
	if (kind == ORDER_PROMOTE)
		TRY(order_shard(order, &request.shard));
	return (shares ? order_share : order_move)(order->fs->tiers, order->inodes, &request,
						   &order->progress, &order->err);
}

int order_run_promote(struct order *order)
{
	return order_run_move(order, ORDER_PROMOTE, TIER_COLD);
}

int order_run_demote(struct order *order)
{
	return order_run_move(order, ORDER_DEMOTE, TIER_HOT);
}

int order_run_pin(struct order *order)
{
	for (unsigned i = 0; i < order->inodes->len; i++)
		if (ino_is_frozen(g_array_index(order->inodes, uint64_t, i)))
			return error_set(&order->err, -EINVAL,
					 "a version is kept on flash with 'tierfs dataset request'");
	return order_run_move(order, ORDER_PIN, TIER_COLD);
}

int order_run_unpin(struct order *order)
{
	return order_unpin(order->fs->tiers, order->inodes, &order->progress, &order->err);
}

int order_run_explain(struct order *order)
{
	for (unsigned i = 0; i < order->inodes->len; i++)
		TRY(explain_describe(order->fs->tiers, g_array_index(order->inodes, uint64_t, i), order->rows,
				     &order->progress, &order->err));
	return 0;
}

int order_run_policy_show(struct order *order)
{
	struct error trouble;
	tuning_describe(order->fs->tiers, order->rows);
	unsigned unshown = pins_describe(order->fs->tiers, order->rows);
	if (unshown)
		error_set(&order->progress.note, 0, "%u more pins are not shown", unshown);
	if (patrol_pin_trouble(order->fs->tiers, &trouble))
		error_set(&order->progress.note, 0, "some pinned files are not in place: %s", trouble.text);
	return 0;
}

static int order_end_tuning(struct order *order)
{
	POLICY(policy, order->fs->tiers);
	if (!order->progress.note.text[0])
		config_doubt_patterns(policy->config, order->fs->mountpoint, &order->progress.note);
	return 0;
}

typedef int tune_fn(struct tiers *tiers, char *const *words, struct progress *progress, struct error *err);

static int order_run_tuning(struct order *order, tune_fn *tune)
{
	const json_t *list = json_object_get(order->request, "words");
	g_auto(GStrv) words = g_new0(char *, json_array_size(list) + 1);
	for (size_t i = 0; i < json_array_size(list); i++)
		if (!(words[i] = g_uri_unescape_string(json_string_value(json_array_get(list, i)), NULL)))
			return error_set(&order->err, -EINVAL, "a word of the order is not URI-escaped text");
	TRY(tune(order->fs->tiers, words, &order->progress, &order->err));
	return order_end_tuning(order);
}

int order_run_policy_set(struct order *order)
{
	return order_run_tuning(order, tuning_set);
}

int order_run_policy_reset(struct order *order)
{
	return order_run_tuning(order, tuning_reset);
}

int order_run_policy_reload(struct order *order)
{
	TRY(tuning_reload(order->fs->tiers, &order->progress, &order->err));
	return order_end_tuning(order);
}
