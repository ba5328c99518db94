/* The orders about dataset versions. */
#include "base/text.h"
#include "fs/order.h"
#include "mover/namespace/names.h"
#include "mover/versions/datasets.h"

/* The caller frees it. NULL if it is missing or malformed. */
static char *order_bytes(const struct order *order, const char *field)
{
	return g_uri_unescape_string(json_string_value(json_object_get(order->request, field)), NULL);
}

static int order_directory_key(struct order *order, char **ret)
{
	if (!order->inodes->len ||
	    names_key_of(order->fs->tiers->index, g_array_index(order->inodes, uint64_t, 0), ret) < 0)
		return error_set(&order->err, -ENOENT,
				 "that path is inside a version, or has just been removed");
	return 0;
}

/* Fills in the dataset and the name. */
static int order_title(struct order *order, struct title *ret)
{
	g_autofree char *above = NULL;
	g_autofree char *tree = order_bytes(order, "tree");
	g_autofree char *name = order_bytes(order, "version");
	TRY(order_directory_key(order, &above));
	*ret = (struct title){.created_s = clock_wall_ns() / NS_PER_S};
	if (!tree || !name || !title_name_is_valid(name) ||
	    (size_t)g_snprintf(ret->dataset, sizeof(ret->dataset), "%s%s", above, tree) >=
		    sizeof(ret->dataset) ||
	    !manifest_path_is_safe(ret->dataset))
		return error_set(&order->err, -EINVAL, "the order names no valid dataset and version");
	g_strlcpy(ret->name, name, sizeof(ret->name));
	return 0;
}

static int order_version(struct order *order, struct version **ret)
{
	struct title title;
	TRY(order_title(order, &title));
	return catalog_get(order->fs->tiers, title.dataset, title.name, ret, &order->err);
}

int order_run_dataset_create(struct order *order)
{
	struct tiers *tiers = order->fs->tiers;
	struct title title;
	g_autofree char *id = order_bytes(order, "id");
	g_autofree char *message = order_bytes(order, "message");
	TRY(order_title(order, &title));
	if (!id || !g_uuid_string_is_valid(id) || !message ||
	    g_strlcpy(title.message, message, sizeof(title.message)) >= sizeof(title.message))
		return error_set(&order->err, -EINVAL, "a message has at most %d bytes",
				 TITLE_MESSAGE_BYTES - 1);
	g_strlcpy(title.id, id, sizeof(title.id));
	title.copied = order_flag(order, "copy");
	int r = dataset_create(tiers, &title, &order->progress, &order->err);
	AUTO_VERSION struct version *version = NULL;
	TRY(r == -EALREADY ? 0 : r); /* An earlier worker had this very order. */
	TRY(order_version(order, &version));
	return json_array_append_new(order->rows, dataset_describe(tiers, &version->title, version));
}

int order_run_dataset_list(struct order *order)
{
	g_autofree char *key = NULL;
	TRY(order_directory_key(order, &key));
	return dataset_list(order->fs->tiers, key, order->rows, &order->err);
}

int order_run_dataset_show(struct order *order)
{
	AUTO_VERSION struct version *version = NULL;
	TRY(order_version(order, &version));
	return dataset_show(order->fs->tiers, version, order->rows, &order->progress, &order->err);
}

int order_run_dataset_locate(struct order *order)
{
	struct tiers *tiers = order->fs->tiers;
	AUTO_VERSION struct version *version = NULL;
	TRY(order_version(order, &version));
	g_autofree char *stem = shelf_stem(tiers->catalog, version->slot);
	g_autofree char *escaped = g_uri_escape_string(stem, "/", FALSE);
	return json_array_append_new(
		order->rows, json_pack("{ss,so,so}", "stem", escaped, "title", title_encode(&version->title),
				       "shown", dataset_describe(tiers, &version->title, version)));
}

static void order_report_verdict(struct progress *progress, const char *path, enum verdict_kind kind,
				 const char *fault)
{
	static const char *const ways[] = {
		[VERIFIED_BY_CHECKSUM] = "checksum", [VERIFIED_BY_ETAG] = "etag", NULL};
	g_autofree char *text = text_escape(path);
	g_autoptr(json_t) verdict =
		json_pack("{ss,ss?,ss*}", "path", text, "checked_by", ways[kind], "error", fault);
	progress->found(progress, verdict);
}

int order_run_dataset_verify(struct order *order)
{
	AUTO_VERSION struct version *version = NULL;
	TRY(order_version(order, &version));
	return dataset_verify(order->fs->tiers, version, order_report_verdict, &order->progress, &order->err);
}

int order_run_dataset_delete(struct order *order)
{
	struct title title;
	TRY(order_title(order, &title));
	return dataset_delete(order->fs->tiers, title.dataset, title.name, &order->progress, &order->err);
}

static int order_request_id(struct order *order, const char **ret)
{
	*ret = json_string_value(json_object_get(order->request, "id"));
	return *ret && title_name_is_valid(*ret)
		       ? 0
		       : error_set(&order->err, -EINVAL, "a request's id is " TITLE_NAME_RULE);
}

int order_run_dataset_request(struct order *order)
{
	struct tiers *tiers = order->fs->tiers;
	AUTO_VERSION struct version *version = NULL;
	const char *id;
	TRY(order_request_id(order, &id));
	TRY(order_version(order, &version));
	json_int_t for_s = json_integer_value(json_object_get(order->request, "for_s"));
	int64_t until_s =
		for_s > 0 ? clock_wall_ns() / NS_PER_S + MIN(for_s, INT32_MAX) + 1 : REQUEST_FOR_GOOD;
	struct shard shard;
	TRY(order_shard(order, &shard));
	TRY(request_add(tiers, version, id, until_s, shard, &order->progress, &order->err));
	if (order_flag(order, "background"))
		request_stage_soon(tiers, version);
	return 0;
}

int order_run_dataset_stage(struct order *order)
{
	AUTO_VERSION struct version *version = NULL;
	TRY(order_version(order, &version));
	return request_stage(order->fs->tiers, version, &order->progress, &order->err);
}

int order_run_dataset_release(struct order *order)
{
	AUTO_VERSION struct version *version = NULL;
	const char *id;
	TRY(order_request_id(order, &id));
	TRY(order_version(order, &version));
	return request_remove(order->fs->tiers, version, id, &order->err);
}

int order_run_dataset_import(struct order *order)
{
	g_autofree char *key = NULL;
	g_autofree char *path = order_bytes(order, "path");
	TRY(order_directory_key(order, &key));
	if (!key || key[0] || !path)
		return error_set(&order->err, -EINVAL, "a bundle is imported at the mount's root");
	int r = dataset_import(order->fs->tiers, path, &order->progress, &order->err);
	if (r == -EALREADY)
		error_set(&order->progress.note, 0, "that version is here already");
	return r == -EALREADY ? 0 : r;
}
