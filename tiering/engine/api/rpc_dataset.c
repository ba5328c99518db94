#include "rpc_dataset.h"

#include "base/text.h"
#include "engine/commands/allowance.h"
#include "engine/commands/freeze.h"
#include "engine/commands/import.h"
#include "engine/commands/verify.h"
#include "engine/commands/version_deletion.h"
#include "engine/commands/version_packing.h"
#include "engine/commands/version_report.h"
#include "engine/commands/version_reserving.h"
#include "engine/commands/version_staging.h"
#include "engine/commands/walk.h"
#include "engine/core/result.h"
#include "engine/state/names.h"
#include "engine/versions/catalog.h"
#include "engine/versions/imports.h"
#include "engine/versions/pack_mounts.h"
#include "engine/versions/version.h"
#include "engine/versions/version_requests.h"
#include "engine/versions/version_view.h"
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
		return rpc_refuse(rpc, -ENOENT, "that path is inside a version, or has just been removed");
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
		return rpc_refuse(rpc, -EINVAL, "the command names no valid dataset and version");
	/* The kernel has checked the way only as far as the inode. */
	if (rpc->progress.user && strchr(tree, '/'))
		return rpc_refuse(rpc, -ENOENT, "the directory of that version is not there");
	g_strlcpy(ret->name, name, sizeof(ret->name));
	return 0;
}

static int rpc_find_version(struct rpc *rpc, struct version **ret)
{
	struct version_header header;
	TRY(rpc_version_header(rpc, &header));
	int r = catalog_get(rpc->engine, header.dataset, header.name, ret, &rpc->err);
	rpc->progress.refused = r == -ENOENT || r == INCOMPLETE;
	TRY(r);
	if (!version_view_is_open(rpc->engine, *ret, rpc->progress.user))
		return rpc_refuse(rpc, -EACCES, "%s@%s: Permission denied; name only what you may read",
				  header.dataset, header.name);
	return 0;
}

/* After the catalog has changed. The command has succeeded, whatever comes of this. */
static int rpc_list_imports(struct rpc *rpc)
{
	imports_survey(rpc->engine, &(struct error){""});
	rpc->awaits_kernel = true;
	return 0;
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
		return rpc_refuse(rpc, -EINVAL, "a message has at most %d bytes",
				  VERSION_HEADER_MESSAGE_BYTES - 1);
	g_strlcpy(header.id, id, sizeof(header.id));
	header.copied = rpc_flag(rpc, "copy");
	header.by_user = rpc->progress.user;
	header.creator = caller_uid(rpc->progress.user);
	int r = dataset_create(engine, &header, &rpc->progress, &rpc->err);
	AUTO_VERSION struct version *version = NULL;
	TRY(r == -EALREADY ? 0 : r); /* An earlier worker had this very command. */
	TRY(rpc_find_version(rpc, &version));
	TRY(version_view_header(version, &rpc->progress, &header));
	return json_array_append_new(rpc->rows,
				     dataset_describe(engine, &header, version, rpc->progress.user));
}

int rpc_dataset_pack(struct rpc *rpc)
{
	AUTO_VERSION struct version *version = NULL;
	struct version_header header;
	TRY(rpc_find_version(rpc, &version));
	TRY(dataset_pack(rpc->engine, version, &rpc->progress, &rpc->err));
	pack_mounts_update(rpc->engine);
	TRY(version_view_header(version, &rpc->progress, &header));
	return json_array_append_new(rpc->rows,
				     dataset_describe(rpc->engine, &header, version, rpc->progress.user));
}

int rpc_dataset_list(struct rpc *rpc)
{
	g_autofree char *key = NULL;
	TRY(rpc_directory_key(rpc, &key));
	return dataset_list(rpc->engine, key, rpc->rows, &rpc->progress, &rpc->err);
}

int rpc_dataset_show(struct rpc *rpc)
{
	AUTO_VERSION struct version *version = NULL;
	TRY(rpc_find_version(rpc, &version));
	return dataset_show(rpc->engine, version, rpc->rows, &rpc->progress, &rpc->err);
}

int rpc_dataset_requests(struct rpc *rpc)
{
	AUTO_VERSION struct version *version = NULL;
	TRY(rpc_find_version(rpc, &version));
	g_autoptr(json_t) requests = version_requests_list(rpc->engine, version, rpc->progress.user);
	for (size_t i = 0; i < json_array_size(requests); i++) {
		json_t *row = json_array_get(requests, i), *uid = json_object_get(row, "uid");
		json_object_set_new(row, "own",
				    json_boolean((uid ? json_integer_value(uid) : CALLER_OPERATOR) ==
						 caller_uid(rpc->progress.user)));
	}
	return json_array_extend(rpc->rows, requests);
}

int rpc_dataset_manifest(struct rpc *rpc)
{
	AUTO_VERSION struct version *version = NULL;
	TRY(rpc_find_version(rpc, &version));
	return dataset_send_manifest(rpc->engine, version, rpc->rows, &rpc->progress);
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
	TRY(dataset_delete(rpc->engine, header.dataset, header.name, &rpc->progress, &rpc->err));
	pack_mounts_update(rpc->engine);
	return rpc_list_imports(rpc);
}

static int rpc_request_id(struct rpc *rpc, const char **ret)
{
	*ret = json_string_value(json_object_get(rpc->request, "id"));
	return *ret && version_header_name_is_valid(*ret)
		       ? 0
		       : rpc_refuse(rpc, -EINVAL, "a request's id is " VERSION_HEADER_NAME_RULE);
}

int rpc_dataset_request(struct rpc *rpc)
{
	struct engine *engine = rpc->engine;
	AUTO_VERSION struct version *version = NULL;
	const char *id;
	TRY(rpc_request_id(rpc, &id));
	TRY(rpc_find_version(rpc, &version));
	json_int_t for_s = json_integer_value(json_object_get(rpc->request, "for_s"));
	json_int_t wanted_s = for_s = CLAMP(for_s, 0, INT32_MAX);
	if (rpc->progress.user)
		for_s = allowance_lifetime_ns(engine, for_s * NS_PER_S) / NS_PER_S;
	int64_t until_s = for_s > 0 ? clock_wall_ns() / NS_PER_S + for_s + 1 : REQUEST_FOR_GOOD;
	struct shard shard;
	TRY(rpc_shard(rpc, &shard));
	pack_mounts_expect(version, !rpc_flag(rpc, "background"));
	TRY(version_request(engine, version, id, until_s, shard, &rpc->progress, &rpc->err));
	char *note = rpc->progress.note.text;
	if (for_s != wanted_s)
		g_snprintf(note + strlen(note), sizeof(rpc->progress.note.text) - strlen(note),
			   "%sa user's request expires after %s; give its id again to renew it",
			   *note ? "; " : "", units_duration(for_s * NS_PER_S).text);
	if (rpc_flag(rpc, "background")) {
		version_stage_soon(engine, version);
		version_staging_await_small_image(engine, version);
	}
	pack_mounts_update(engine);
	return 0;
}

int rpc_dataset_stage(struct rpc *rpc)
{
	AUTO_VERSION struct version *version = NULL;
	TRY(rpc_find_version(rpc, &version));
	pack_mounts_begin_staging(version);
	int r = version_stage(rpc->engine, version, &rpc->progress, &rpc->err);
	pack_mounts_end_staging(version);
	pack_mounts_update(rpc->engine);
	return r;
}

int rpc_dataset_release(struct rpc *rpc)
{
	AUTO_VERSION struct version *version = NULL;
	const char *id;
	TRY(rpc_request_id(rpc, &id));
	TRY(rpc_find_version(rpc, &version));
	const json_t *named = json_object_get(rpc->request, "uid");
	uint32_t uid = named ? (uint32_t)json_integer_value(named) : caller_uid(rpc->progress.user);
	if (rpc->progress.user && uid != rpc->progress.user->uid)
		return rpc_refuse(rpc, -EPERM,
				  "that request is someone else's; only they or root may release it");
	TRY(version_release(rpc->engine, version, uid, id, &rpc->err));
	pack_mounts_update(rpc->engine);
	return 0;
}

int rpc_dataset_import(struct rpc *rpc)
{
	g_autofree char *key = NULL;
	g_autofree char *path = rpc_bytes(rpc, "path");
	TRY(rpc_directory_key(rpc, &key));
	if (!key || key[0] || !path)
		return rpc_refuse(rpc, -EINVAL, "a bundle is imported at the mount's root");
	int r = dataset_import(rpc->engine, path, rpc_flag(rpc, "pack"), &rpc->progress, &rpc->err);
	if (r == -EALREADY)
		error_set(&rpc->progress.note, 0, "that version is here already");
	TRY(r == -EALREADY ? 0 : r);
	return rpc_list_imports(rpc);
}
