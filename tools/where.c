#include "where.h"

#include "client.h"

#include "base/text.h"
#include "base/units.h"
#include "fs/protocol.h"

#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static void print_line(const char *path, const json_t *answer)
{
	printf("%-4s  %9s  %s", client_text(answer, "tier"),
	       units_size(client_number(answer, "size_bytes")).text, path);
	if (client_number(answer, "hot_bytes") && client_number(answer, "warm_bytes"))
		printf("  (%s on hot, %s on warm)", units_size(client_number(answer, "hot_bytes")).text,
		       units_size(client_number(answer, "warm_bytes")).text);
	else if (*client_text(answer, "partial_tier"))
		printf("  (%s on %s)", units_size(client_number(answer, "local_bytes")).text,
		       client_text(answer, "partial_tier"));
	if (client_number(answer, "compressed_bytes"))
		printf("  (compressed to %s)", units_size(client_number(answer, "compressed_bytes")).text);
	puts(client_flag(answer, "flushed") ? "" : "  (unflushed)");
}

/* `shown` is the name that the user knows the file by. Returns a negative errno. */
static int where_file(const char *path, const char *shown, bool json)
{
	g_autoptr(json_t) answer = NULL;
	TRY(client_ask(path, PROTOCOL_WHERE, &answer));
	g_autofree char *text = text_escape(shown);
	if (!json) {
		print_line(text, answer);
		return 0;
	}
	g_autoptr(json_t) line = json_pack("{ss}", "path", text);
	json_object_update(line, answer);
	command_print_json(line);
	return 0;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

static int where_entry(const FTSENT *entry, bool json)
{
	if (entry->fts_info == FTS_F)
		return where_file(entry->fts_accpath, entry->fts_path, json);
	bool failed = entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS;
	return failed ? -entry->fts_errno : 0;
}

static int where_tree(char *path, bool json)
{
	FTS *walk = fts_open((char *[]){path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_XDEV, by_name);
	if (!walk)
		return client_fail(path, -errno);
	int status = 0;
	while (!ferror(stdout)) {
		errno = 0;
		const FTSENT *entry = fts_read(walk);
		if (!entry) {
			status |= errno ? client_fail(path, -errno) : 0;
			break;
		}
		int r = where_entry(entry, json);
		/* A file may be removed during the walk. */
		if (r < 0 && r != -ENOENT)
			status = client_fail(entry->fts_path, r);
	}
	fts_close(walk);
	return status;
}

static int where_path(char *given, bool recursive, bool json)
{
	g_autofree char *path = client_resolve(given);
	struct stat st;
	if (lstat(path, &st) < 0)
		return client_fail(given, -errno);
	g_autoptr(json_t) status = NULL;
	int r = S_ISREG(st.st_mode) ? where_file(path, given, json)
				    : client_ask(path, PROTOCOL_STATUS, &status);
	if (r < 0)
		return client_fail(given, r);
	if (S_ISDIR(st.st_mode))
		return recursive
			       ? where_tree(given, json)
			       : command_fail("%s is a directory; add -r to list the files under it", given);
	return S_ISREG(st.st_mode) || recursive
		       ? 0
		       : command_fail("%s is not a regular file, so it is on no tier", given);
}

static int where_run(char **arguments)
{
	gboolean recursive = FALSE, json = FALSE;
	const GOptionEntry options[] = {
		{"recursive", 'r', 0, G_OPTION_ARG_NONE, &recursive, "List every file under a directory",
		 NULL},
		{"json", 0, 0, G_OPTION_ARG_NONE, &json, "Print one JSON object a line", NULL},
		{0},
	};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_where, arguments, options, &paths));
	int status = 0;
	for (char **path = paths; *path; path++)
		status |= where_path(*path, recursive, json);
	return status;
}

const struct command command_where = {
	.name = "where",
	.operands = "PATH...",
	.summary = "Show which tier each file is on, and whether it is flushed",
	.run = where_run,
};
