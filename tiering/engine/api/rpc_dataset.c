#include "rpc_dataset.h"

#include "base/text.h"
#include "engine/commands/freeze.h"
#include "engine/commands/import.h"
#include "engine/commands/verify.h"
#include "engine/commands/version_report.h"
#include "engine/commands/version_staging.h"
#include "engine/commands/walk.h"
#include "engine/state/names.h"
#include "engine/versions/catalog.h"
#include "engine/versions/manifest_cache.h"
#include "engine/versions/version.h"
#include "engine/versions/version_requests.h"
#include "manifest/line.h"
#include "rpc_policy.h"

/* The caller frees it. NULL if it is missing or malformed. */
static char *rpc_bytes(const struct rpc *rpc, const char *field)
{
	return g_uri_unescape_string(json_string_value(json_object_get(rpc->request, field)), NULL);
}

static int rpc_directory_key(struct rpc *rpc, char **ret)
{
	if (!rpc->inodes->len ||
	    names_key_of(rpc->engine->index, g_array_index(rpc->inodes, uint64_t, 0), ret) < 0)
		return error_set(&rpc->err, -ENOENT,
				 "that path is inside a version, or has just been removed");
	return 0;
}

/* Fills in the dataset and the name. */
static int rpc_version_header(struct rpc *rpc, struct version_header *ret)
{
	g_autofree char *above = NULL;
	g_autofree char *tree = rpc_bytes(rpc, "tree");
	g_autofree char *name = rpc_bytes(rpc, "version");
	TRY(rpc_directory_key(rpc, &above));
	*ret = (struct version_header){.created_s = clock_wall_ns() / NS_PER_S};
	if (!tree || !name || !version_header_name_is_valid(name) ||
	    (size_t)g_snprintf(ret->dataset, sizeof(ret->dataset), "%s%s", above, tree) >=
		    sizeof(ret->dataset) ||
	    !manifest_path_is_safe(ret->dataset))
		return error_set(&rpc->err, -EINVAL, "the command names no valid dataset and version");
	g_strlcpy(ret->name, name, sizeof(ret->name));
	return 0;
}

static int rpc_find_version(struct rpc *rpc, struct version **ret)
{
	struct version_header header;
	TRY(rpc_version_header(rpc, &header));
	return catalog_get(rpc->engine, header.dataset, header.name, ret, &rpc->err);
}

int rpc_dataset_create(struct rpc *rpc)
{
	struct engine *engine = rpc->engine;
	struct version_header header;
	g_autofree char *id = rpc_bytes(rpc, "id");
	g_autofree char *message = rpc_bytes(rpc, "message");
	TRY(rpc_version_header(rpc, &header));
	if (!id || !g_uuid_string_is_valid(id) || !message ||
	    g_strlcpy(header.message, message, sizeof(header.message)) >= sizeof(header.message))
		return error_set(&rpc->err, -EINVAL, "a message has at most %d bytes",
				 VERSION_HEADER_MESSAGE_BYTES - 1);
	g_strlcpy(header.id, id, sizeof(header.id));
	header.copied = rpc_flag(rpc, "copy");
	int r = dataset_create(engine, &header, &rpc->progress, &rpc->err);
	AUTO_VERSION struct version *version = NULL;
	TRY(r == -EALREADY ? 0 : r); /* An earlier worker had this very command. */
	TRY(rpc_find_version(rpc, &version));
	return json_array_append_new(rpc->rows, dataset_describe(engine, &version->header, version));
}

int rpc_dataset_list(struct rpc *rpc)
{
	g_autofree char *key = NULL;
	TRY(rpc_directory_key(rpc, &key));
	return dataset_list(rpc->engine, key, rpc->rows, &rpc->err);
}

int rpc_dataset_show(struct rpc *rpc)
{
	AUTO_VERSION struct version *version = NULL;
	TRY(rpc_find_version(rpc, &version));
	return dataset_show(rpc->engine, version, rpc->rows, &rpc->progress, &rpc->err);
}

int rpc_dataset_locate(struct rpc *rpc)
{
	struct engine *engine = rpc->engine;
	AUTO_VERSION struct version *version = NULL;
	TRY(rpc_find_version(rpc, &version));
	g_autofree char *stem = manifest_cache_stem(engine->catalog, version->slot);
	g_autofree char *escaped = g_uri_escape_string(stem, "/", FALSE);
	return json_array_append_new(rpc->rows,
				     json_pack("{ss,so,so}", "stem", escaped, "title",
					       version_header_encode(&version->header), "shown",
					       dataset_describe(engine, &version->header, version)));
}

static void rpc_report_verdict(struct progress *progress, const char *path, enum verdict_kind kind,
			       const char *fault)
{
	static const char *const ways[] = {
		[VERIFIED_BY_CHECKSUM] = "checksum", [VERIFIED_BY_ETAG] = "etag", NULL};
	g_autofree char *text = text_escape(path);
	g_autoptr(json_t) verdict =
		json_pack("{ss,ss?,ss*}", "path", text, "checked_by", ways[kind], "error", fault);
	progress->found(progress, verdict);
}

int rpc_dataset_verify(struct rpc *rpc)
{
	AUTO_VERSION struct version *version = NULL;
	TRY(rpc_find_version(rpc, &version));
	return dataset_verify(rpc->engine, version, rpc_report_verdict, &rpc->progress, &rpc->err);
}

int rpc_dataset_delete(struct rpc *rpc)
{
	struct version_header header;
	TRY(rpc_version_header(rpc, &header));
	return dataset_delete(rpc->engine, header.dataset, header.name, &rpc->progress, &rpc->err);
}

static int rpc_request_id(struct rpc *rpc, const char **ret)
{
	*ret = json_string_value(json_object_get(rpc->request, "id"));
	return *ret && version_header_name_is_valid(*ret)
		       ? 0
		       : error_set(&rpc->err, -EINVAL, "a request's id is " VERSION_HEADER_NAME_RULE);
}

int rpc_dataset_request(struct rpc *rpc)
{
	struct engine *engine = rpc->engine;
	AUTO_VERSION struct version *version = NULL;
	const char *id;
	TRY(rpc_request_id(rpc, &id));
	TRY(rpc_find_version(rpc, &version));
	json_int_t for_s = json_integer_value(json_object_get(rpc->request, "for_s"));
	int64_t until_s =
		for_s > 0 ? clock_wall_ns() / NS_PER_S + MIN(for_s, INT32_MAX) + 1 : REQUEST_FOR_GOOD;
	struct shard shard;
	TRY(rpc_shard(rpc, &shard));
	TRY(version_request(engine, version, id, until_s, shard, &rpc->progress, &rpc->err));
	if (rpc_flag(rpc, "background"))
		version_stage_soon(engine, version);
	return 0;
}

int rpc_dataset_stage(struct rpc *rpc)
{
	AUTO_VERSION struct version *version = NULL;
	TRY(rpc_find_version(rpc, &version));
	return version_stage(rpc->engine, version, &rpc->progress, &rpc->err);
}

int rpc_dataset_release(struct rpc *rpc)
{
	AUTO_VERSION struct version *version = NULL;
	const char *id;
	TRY(rpc_request_id(rpc, &id));
	TRY(rpc_find_version(rpc, &version));
	return version_release(rpc->engine, version, id, &rpc->err);
}

int rpc_dataset_import(struct rpc *rpc)
{
	g_autofree char *key = NULL;
	g_autofree char *path = rpc_bytes(rpc, "path");
	TRY(rpc_directory_key(rpc, &key));
	if (!key || key[0] || !path)
		return error_set(&rpc->err, -EINVAL, "a bundle is imported at the mount's root");
	int r = dataset_import(rpc->engine, path, &rpc->progress, &rpc->err);
	if (r == -EALREADY)
		error_set(&rpc->progress.note, 0, "that version is here already");
	return r == -EALREADY ? 0 : r;
}
