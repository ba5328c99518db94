#include "address.h"

#include "../findings.h"
#include "dataset.h"

void address_clear(struct address *address)
{
	g_free(address->directory);
	g_free(address->tree);
	g_free(address->name);
	g_free(address->path);
}

int address_parse(const struct command *command, const char *given, const char *name, struct address *ret)
{
	g_autofree char *real = realpath(given, NULL);
	g_autofree char *path = real ? g_steal_pointer(&real) : g_canonicalize_filename(given, NULL);
	char *mark = name ? NULL : strrchr(strrchr(path, '/'), '@');
	if (!name && (!mark || mark[-1] == '/'))
		return command_misused(command, "'%s' names no version; write it like /data/imagenet@v2",
				       given);
	ret->name = g_strdup(name ? name : mark + 1);
	if (!version_header_name_is_valid(ret->name))
		return command_misused(command,
				       "'%s' cannot name a version, which takes " VERSION_HEADER_NAME_RULE,
				       ret->name);
	if (mark)
		*mark = '\0';
	ret->path = g_strconcat(path, "@", ret->name, NULL);
	if (strlen(strrchr(ret->path, '/') + 1) > NAME_MAX)
		return command_misused(command, "with its version, that name would be over %d bytes",
				       NAME_MAX);

	ret->directory = g_path_get_dirname(path);
	while (access(ret->directory, F_OK) < 0 && errno == ENOENT) {
		g_autofree char *below = ret->directory;
		ret->directory = g_path_get_dirname(below);
	}
	ret->tree = g_strdup(path + strlen(ret->directory) + !g_str_equal(ret->directory, "/"));
	return 0;
}

int address_parse_beside(const struct command *command, const char *given, const struct address *beside,
			 struct address *ret)
{
	if (!version_header_name_is_valid(given))
		return address_parse(command, given, NULL, ret);
	g_autofree char *tree = g_build_filename(beside->directory, beside->tree, NULL);
	return address_parse(command, tree, given, ret);
}

json_t *dataset_bytes(const char *bytes)
{
	g_autofree char *escaped = g_uri_escape_string(bytes, "/", FALSE);
	return json_string(escaped);
}

int address_order(const struct address *address, json_t *order, struct progress_bar *progress)
{
	g_autoptr(json_t) taken = order;
	json_object_set_new(taken, "tree", dataset_bytes(address->tree));
	json_object_set_new(taken, "version", json_string(address->name));
	return client_order(taken, (char *[]){address->directory, NULL}, progress);
}

int address_ask(const struct address *address, json_t *order, json_t **ret)
{
	struct progress_bar progress = progress_bar_begin();
	g_autoptr(json_t) rows = progress.rows = json_array();
	STEP(address_order(address, order, &progress));
	*ret = json_incref(json_array_get(rows, 0));
	return 0;
}

struct download {
	struct findings findings;
	struct manifest *manifest;
	long long bytes;
	int result;
	struct error err;
};

/* A new worker sends the same pieces again. */
static void download_take(struct findings *findings, const json_t *piece)
{
	struct download *download = (struct download *)findings;
	if (download->result < 0 || client_number(piece, "at") != download->bytes)
		return;
	gsize bytes;
	g_autofree guchar *lines = g_base64_decode(client_text(piece, "lines"), &bytes);
	download->result = manifest_feed(download->manifest, (const char *)lines, bytes, &download->err);
	download->bytes += (long long)bytes;
}

int address_open(const struct address *address, struct version_header *ret_version_header,
		 struct manifest **ret)
{
	struct download download = {.findings.take = download_take};
	if (manifest_create(g_get_tmp_dir(), true, ret, &download.err) < 0)
		return command_fail("%s; set TMPDIR to a directory that you may write", download.err.text);
	download.manifest = *ret;
	struct progress_bar progress = progress_bar_begin();
	g_autoptr(json_t) rows = progress.rows = json_array();
	progress.findings = &download.findings;
	STEP(address_order(address, json_pack("{ss}", "order", "dataset manifest"), &progress));
	const json_t *row = json_array_get(rows, 0);
	if (download.result < 0 || manifest_finish(*ret, &download.err) < 0 ||
	    version_header_decode(json_object_get(row, "title"), ret_version_header, &download.err) < 0)
		return command_fail("%s: %s", address->path, download.err.text);
	if ((*ret)->entries != ret_version_header->entries)
		return command_fail("%s has just been replaced; try again", address->path);
	if (client_flag(row, "partial"))
		command_say("what you may not read of %s is left out", address->path);
	return 0;
}
