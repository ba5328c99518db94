#include "versions.h"

#include "address.h"
#include "base/units.h"
#include "dataset.h"
#include "fs/protocol.h"

#include <stdio.h>
#include <sys/stat.h>

/* The caller frees it. */
static char *format_time(const json_t *seconds, const char *none)
{
	g_autoptr(GDateTime) time = json_is_integer(seconds)
					    ? g_date_time_new_from_unix_local(json_integer_value(seconds))
					    : NULL;
	return time ? g_date_time_format(time, "%F %R") : g_strdup(none);
}

static int version_pack(const struct address *address, json_t **ret_row)
{
	struct progress_bar progress = progress_bar_begin();
	g_autoptr(json_t) rows = progress.rows = json_array();
	STEP(address_order(address, json_pack("{ss}", "order", "dataset pack"), &progress));
	*ret_row = json_incref(json_array_get(rows, 0));
	progress_bar_conclude(&progress, "packed");
	return 0;
}

static int create_run(char **arguments)
{
	g_autofree char *message = NULL;
	gboolean copy = FALSE, pack = FALSE, json = FALSE;
	const GOptionEntry options[] = {
		{"message", 'm', 0, G_OPTION_ARG_FILENAME, &message, "Say what this version is", "TEXT"},
		{"copy", 0, 0, G_OPTION_ARG_NONE, &copy,
		 "Copy every file within the cold tier, against changes from outside", NULL},
		{"pack", 0, 0, G_OPTION_ARG_NONE, &pack, "Also pack it, as 'tierfs dataset pack' does", NULL},
		DATASET_JSON_OPTION(json),
		{0},
	};
	g_auto(GStrv) operands = NULL;
	AUTO(address_clear) struct address address = {0};
	STEP(command_parse(&dataset_create_command, arguments, options, &operands));
	if (copy && pack)
		return command_misused(&dataset_create_command,
				       "a pack is a copy of every file; leave out --copy");
	STEP(address_parse(&dataset_create_command, operands[0], operands[1], &address));
	struct stat tree, above;
	if (stat(operands[0], &tree) < 0 || stat(address.directory, &above) < 0)
		return client_fail(operands[0], -errno);
	if (tree.st_dev != above.st_dev)
		return command_fail("%s is a mount's root; a dataset is a directory inside one", operands[0]);
	if (message && strlen(message) >= VERSION_HEADER_MESSAGE_BYTES)
		return command_misused(&dataset_create_command, "a message has at most %d bytes",
				       VERSION_HEADER_MESSAGE_BYTES - 1);

	g_autofree char *id = g_uuid_string_random();
	g_autoptr(json_t) row = NULL;
	STEP(address_ask(&address,
			 json_pack("{ss,ss,so,sb}", "order", "dataset create", "id", id, "message",
				   dataset_bytes(message ? message : ""), "copy", copy),
			 &row));
	command_say("created %s: %lld file%s, %s", address.path, client_number(row, "files"),
		    command_plural(client_number(row, "files")),
		    units_size(client_number(row, "bytes")).text);
	g_autoptr(json_t) packed = NULL;
	if (pack && version_pack(&address, &packed))
		return command_fail("it is not packed yet; 'tierfs dataset pack %s' goes on from there",
				    address.path);
	if (json)
		command_print_json(packed ? packed : row);
	return 0;
}

const struct command dataset_create_command = {
	.name = "dataset create",
	.operands = "TREE NAME",
	.summary = "Freeze a tree, which then appears read-only as TREE@NAME",
	.details = "Example:\n  tierfs dataset create /data/imagenet v2 -m 'Duplicates removed'",
	.run = create_run,
};

static int pack_run(char **arguments)
{
	gboolean json = FALSE;
	g_auto(GStrv) operands = NULL;
	AUTO(address_clear) struct address address = {0};
	g_autoptr(json_t) row = NULL;
	STEP(command_parse(&dataset_pack_command, arguments, (GOptionEntry[]){DATASET_JSON_OPTION(json), {0}},
			   &operands));
	STEP(address_parse(&dataset_pack_command, operands[0], NULL, &address));
	STEP(version_pack(&address, &row));
	if (json)
		command_print_json(row);
	return 0;
}

const struct command dataset_pack_command = {
	.name = "dataset pack",
	.operands = "TREE@NAME",
	.summary = "Store a version as one image, so that small files read like a large one",
	.details = "If it is interrupted, run it again: it goes on from where it stopped.",
	.run = pack_run,
};

static int list_compare(const void *left, const void *right)
{
	const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
	int order = strcmp(client_text(a, "dataset"), client_text(b, "dataset"));
	long long a_s = client_number(a, "created_s"), b_s = client_number(b, "created_s");
	return order ? order : (a_s > b_s) - (a_s < b_s);
}

static int list_run(char **arguments)
{
	gboolean json = FALSE;
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&dataset_list_command, arguments, (GOptionEntry[]){DATASET_JSON_OPTION(json), {0}},
			   &paths));
	struct progress_bar progress = progress_bar_begin();
	g_autoptr(json_t) rows = progress.rows = json_array();
	g_autoptr(json_t) order = json_pack("{ss}", "order", "dataset list");
	STEP(client_order(order, paths, &progress));
	g_autoptr(GPtrArray) sorted = g_ptr_array_new();
	for (size_t i = 0; i < json_array_size(rows); i++)
		g_ptr_array_add(sorted, json_array_get(rows, i));
	g_ptr_array_sort(sorted, list_compare);

	if (!json && sorted->len)
		printf("%-16s %10s %10s %8s  %s\n", "CREATED", "FILES", "SIZE", "REQUESTS", "VERSION");
	for (unsigned i = 0; i < sorted->len; i++) {
		const json_t *row = sorted->pdata[i];
		g_autofree char *created = format_time(json_object_get(row, "created_s"), "");
		if (json)
			command_print_json(row);
		else
			printf("%-16s %10lld %10s %8zu  %s@%s%s%s%s\n", created, client_number(row, "files"),
			       units_size(client_number(row, "bytes")).text,
			       json_array_size(json_object_get(row, "requests")), client_text(row, "dataset"),
			       client_text(row, "version"),
			       !client_flag(row, "complete") ? "  (incomplete)"
			       : client_flag(row, "packed")  ? "  (packed)"
							     : "",
			       *client_text(row, "message") ? "  " : "", client_text(row, "message"));
	}
	return 0;
}

const struct command dataset_list_command = {
	.name = "dataset list",
	.operands = "PATH",
	.summary = "List the versions of the datasets at or below a path",
	.run = list_run,
};

static void show_print(const json_t *row)
{
	g_autofree char *created = format_time(json_object_get(row, "created_s"), "");
	g_autofree char *used = format_time(json_object_get(row, "last_used_s"), "never on this node");
	long long bytes = client_number(row, "bytes");
	printf("Version    %s@%s\n", client_text(row, "dataset"), client_text(row, "version"));
	if (*client_text(row, "message"))
		printf("Message    %s\n", client_text(row, "message"));
	printf("Created    %s%s\nContents   %s in %lld file%s\nLast used  %s\n", created,
	       client_flag(row, "copied") ? ", with copies of its own" : "", units_size(bytes).text,
	       client_number(row, "files"), command_plural(client_number(row, "files")), used);
	if (*client_text(row, "pack"))
		printf("Pack       %s, in %s\n", units_size(client_number(row, "pack_bytes")).text,
		       client_text(row, "pack"));
	if (*client_text(row, "served_by_reason"))
		printf("Served by  FUSE, because %s\n", client_text(row, "served_by_reason"));
	else
		puts("Served by  the kernel, from its pack");
	static const char *const shares[][2] = {
		{"On hot", "hot_bytes"}, {"On warm", "warm_bytes"}, {"Only cold", "cold_bytes"}};
	for (size_t i = 0; i < G_N_ELEMENTS(shares); i++) {
		long long part = client_number(row, shares[i][1]);
		printf("%-10s %s (%.0f%%)\n", shares[i][0], units_size(part).text,
		       100.0 * (double)part / (double)MAX(bytes, 1));
	}
	const json_t *requests = json_object_get(row, "requests");
	for (size_t i = 0; i < json_array_size(requests); i++) {
		const json_t *request = json_array_get(requests, i);
		g_autofree char *until = format_time(json_object_get(request, "until_s"), "it is released");
		g_autofree char *holder = client_holder(request);
		const char *id = client_text(request, "id");
		printf("Request    %s%s, until %s\n", *id ? id : "made",
		       *id && !json_object_get(request, "uid") ? "" : holder, until);
	}
}

static int show_run(char **arguments)
{
	gboolean json = FALSE;
	g_auto(GStrv) operands = NULL;
	AUTO(address_clear) struct address address = {0};
	g_autoptr(json_t) row = NULL;
	STEP(command_parse(&dataset_show_command, arguments, (GOptionEntry[]){DATASET_JSON_OPTION(json), {0}},
			   &operands));
	STEP(address_parse(&dataset_show_command, operands[0], NULL, &address));
	STEP(address_ask(&address, json_pack("{ss}", "order", "dataset show"), &row));
	if (json)
		command_print_json(row);
	else
		show_print(row);
	return 0;
}

const struct command dataset_show_command = {
	.name = "dataset show",
	.operands = "TREE@NAME",
	.summary = "Show a version's size, its share on each tier, and its requests",
	.run = show_run,
};

static int delete_run(char **arguments)
{
	gboolean json = FALSE;
	g_auto(GStrv) operands = NULL;
	AUTO(address_clear) struct address address = {0};
	STEP(command_parse(&dataset_delete_command, arguments,
			   (GOptionEntry[]){DATASET_JSON_OPTION(json), {0}}, &operands));
	STEP(address_parse(&dataset_delete_command, operands[0], NULL, &address));
	struct progress_bar progress = progress_bar_begin();
	STEP(address_order(&address, json_pack("{ss}", "order", "dataset delete"), &progress));
	g_autoptr(json_t) row =
		json_pack("{sI,sI}", "freed_files", progress.removed, "freed_bytes", progress.bytes);
	if (json)
		command_print_json(row);
	command_say("deleted %s, and freed %lld file%s (%s) that nothing else needs", address.path,
		    progress.removed, command_plural(progress.removed), units_size(progress.bytes).text);
	return 0;
}

const struct command dataset_delete_command = {
	.name = "dataset delete",
	.operands = "TREE@NAME",
	.summary = "Delete a version on every node, and free what only it needed",
	.run = delete_run,
};
