#include "compare.h"

#include "../findings.h"
#include "address.h"
#include "base/text.h"
#include "dataset.h"
#include "manifest/line.h"

#include <stdio.h>
#include <sys/stat.h>

struct diff {
	gboolean json;
	long long added, removed, changed;
};

static int diff_pair(void *arg, const struct manifest_entry *old, const struct manifest_entry *now)
{
	struct diff *diff = arg;
	const char *change = !old ? "added" : !now ? "removed" : "changed";
	if (old && now && manifest_same_bytes(old, now)) {
		if (attributes_grant_alike(&old->attributes, &now->attributes))
			return 0;
		change = "mode";
	}
	++*(!old ? &diff->added : !now ? &diff->removed : &diff->changed);
	const struct manifest_entry *entry = now ? now : old;
	g_assert(entry);
	g_autofree char *path = text_escape(entry->path[0] ? entry->path : ".");
	bool is_directory = S_ISDIR(entry->attributes.mode);
	if (!diff->json)
		return printf("%-8s %s%s\n", change, path, is_directory ? "/" : "") < 0 ? -errno : 0;
	g_autoptr(json_t) row = json_pack("{ss,ss,sb,sI}", "change", change, "path", path, "directory",
					  is_directory, "size_bytes", (json_int_t)entry->size_bytes);
	command_print_json(row);
	return 0;
}

static int diff_run(char **arguments)
{
	struct diff diff = {0};
	g_auto(GStrv) operands = NULL;
	AUTO(address_clear) struct address old = {0};
	AUTO(address_clear) struct address now = {0};
	STEP(command_parse(&dataset_diff_command, arguments,
			   (GOptionEntry[]){DATASET_JSON_OPTION(diff.json), {0}}, &operands));
	STEP(address_parse(&dataset_diff_command, operands[0], NULL, &old));
	STEP(address_parse_beside(&dataset_diff_command, operands[1], &old, &now));

	struct version_header header;
	AUTO_MANIFEST struct manifest *before = NULL;
	AUTO_MANIFEST struct manifest *after = NULL;
	STEP(address_open(&old, &header, &before));
	STEP(address_open(&now, &header, &after));
	int r = manifest_merge(before, after, diff_pair, &diff);
	if (r < 0)
		return command_fail("cannot compare the manifests: %s", g_strerror(-r));
	command_say("%lld added, %lld changed, %lld removed", diff.added, diff.changed, diff.removed);
	return 0;
}

const struct command dataset_diff_command = {
	.name = "dataset diff",
	.operands = "TREE@OLD NEW",
	.summary = "List what differs between two versions, without reading their files",
	.details = "NEW is another TREE@NAME, or only the name of another version of the same tree.",
	.run = diff_run,
};

struct tally {
	struct findings findings;
	gboolean verbose;
	long long by_checksum, by_etag, failed;
};

static void verify_take(struct findings *findings, const json_t *verdict)
{
	struct tally *tally = (struct tally *)findings;
	const char *way = client_text(verdict, "checked_by");
	++*(!*way ? &tally->failed : g_str_equal(way, "etag") ? &tally->by_etag : &tally->by_checksum);
	if (findings->json)
		command_print_json(verdict);
	else if (!*way)
		printf("FAILED    %s: %s\n", client_text(verdict, "path"), client_text(verdict, "error"));
	else if (tally->verbose)
		printf("%-9s %s\n", way, client_text(verdict, "path"));
}

static int verify_run(char **arguments)
{
	struct tally tally = {.findings.take = verify_take};
	const GOptionEntry options[] = {
		{"verbose", 'v', 0, G_OPTION_ARG_NONE, &tally.verbose, "Say how each file was checked", NULL},
		DATASET_JSON_OPTION(tally.findings.json),
		{0},
	};
	g_auto(GStrv) operands = NULL;
	AUTO(address_clear) struct address address = {0};
	STEP(command_parse(&dataset_verify_command, arguments, options, &operands));
	STEP(address_parse(&dataset_verify_command, operands[0], NULL, &address));
	struct progress_bar progress = progress_bar_begin();
	progress.findings = &tally.findings;
	STEP(address_order(&address, json_pack("{ss}", "order", "dataset verify"), &progress));
	command_say("%s: %lld checked by checksum, %lld only by ETag, %lld failed", address.path,
		    tally.by_checksum, tally.by_etag, tally.failed);
	return tally.failed ? EXIT_FAILURE : 0;
}

const struct command dataset_verify_command = {
	.name = "dataset verify",
	.operands = "TREE@NAME",
	.summary = "Check that the cold tier still has every file of a version",
	.details = "A file whose checksum was known when the version was made is read in full.\n"
		   "For any other, only the ETag (in a directory: inode, size and mtime) is checked.",
	.run = verify_run,
};
