#include "explain.h"

#include "client.h"

#include "base/clock.h"
#include "base/config.h"
#include "base/text.h"

#include <stdio.h>

/* Prints the label, or blanks if it has been printed. */
static void explain_label(const char **label)
{
	printf("  %-8s", *label);
	*label = "";
}

static void explain_count(long long files, bool tree)
{
	if (tree)
		printf("%lld file%s: ", files, command_plural(files));
}

static void explain_where(const json_t *row, bool tree)
{
	const char *label = "Where";
	for (int tier = 0; tier < TIER_COUNT; tier++) {
		const json_t *part = json_object_get(json_object_get(row, "tiers"), tier_name(tier));
		if (!client_number(part, "files"))
			continue;
		explain_label(&label);
		explain_count(client_number(part, "files"), tree);
		printf("%s %s", units_size(client_number(part, "bytes")).text,
		       tier == TIER_COLD ? "in the" : "on the");
		printf(" %s tier", tier_name(tier));
		if (client_number(part, "partial_bytes"))
			printf(", with %s of that on flash",
			       units_size(client_number(part, "partial_bytes")).text);
		putchar('\n');
	}
	const json_t *tiers = json_object_get(row, "tiers");
	long long hot_bytes = client_number(json_object_get(tiers, "hot"), "chunk_bytes"),
		  warm_bytes = client_number(json_object_get(tiers, "warm"), "chunk_bytes");
	if (!hot_bytes && !warm_bytes)
		return;
	explain_label(&(const char *){"Chunks"});
	printf("%s on the hot tier, and %s on the warm tier\n", units_size(hot_bytes).text,
	       units_size(warm_bytes).text);
}

static struct units_text explain_time(const json_t *row, const char *field)
{
	return units_duration((int64_t)(MIN(json_number_value(json_object_get(row, field)), 1e9) * NS_PER_S));
}

static void explain_heat(const json_t *row, bool tree)
{
	explain_label(&(const char *){"Heat"});
	if (json_is_number(json_object_get(row, "last_read_s")))
		printf("last read %s ago; ", explain_time(row, "last_read_s").text);
	else
		printf("never read here; ");
	if (json_is_number(json_object_get(row, "next_read_s")))
		printf("%s is expected in about %s\n", tree ? "a typical file's next read" : "the next read",
		       explain_time(row, "next_read_s").text);
	else
		printf("no read%s is expected\n", tree ? " of a typical file" : "");
}

static void explain_hits(const json_t *row)
{
	long long bytes = client_number(row, "served_bytes");
	if (!bytes)
		return;
	explain_label(&(const char *){"Hits"});
	printf("flash served %.1f%% of the %s read lately\n",
	       100 * (double)(bytes - client_number(row, "cold_served_bytes")) / (double)bytes,
	       units_size(bytes).text);
}

static void explain_sentences(const char *label, const json_t *sentences, bool tree)
{
	for (size_t i = 0; i < json_array_size(sentences); i++) {
		const json_t *sentence = json_array_get(sentences, i);
		explain_label(&label);
		explain_count(client_number(sentence, "files"), tree);
		puts(client_text(sentence, "text"));
	}
}

static void explain_print(const char *path, const json_t *row)
{
	bool tree = client_flag(row, "tree");
	puts(path);
	if (!client_number(row, "files")) {
		puts("  holds no regular file, so it is on no tier");
		return;
	}
	explain_where(row, tree);
	explain_heat(row, tree);
	explain_hits(row);
	explain_sentences("Rules", json_object_get(row, "rules"), tree);
	explain_sentences("Next", json_object_get(row, "outlook"), tree);
}

static int explain_path(char *path, bool json)
{
	g_autoptr(json_t) order = json_pack("{ss}", "order", "explain");
	g_autoptr(json_t) rows = json_array();
	STEP(client_order(order, (char *[]){path, NULL}, &(struct progress_bar){.rows = rows}));
	g_autofree char *text = text_escape(path);
	g_autoptr(json_t) row = json_pack("{ss}", "path", text);
	json_object_update(row, json_array_get(rows, 0));
	if (json)
		command_print_json(row);
	else
		explain_print(text, row);
	return 0;
}

static int explain_run(char **arguments)
{
	gboolean json = FALSE;
	const GOptionEntry options[] = {
		{"json", 0, 0, G_OPTION_ARG_NONE, &json, "Print one JSON object a line", NULL},
		{0},
	};
	g_auto(GStrv) paths = NULL;
	STEP(command_parse(&command_explain, arguments, options, &paths));
	int status = 0;
	for (char **path = paths; *path; path++)
		status |= explain_path(*path, json);
	return status;
}

const struct command command_explain = {
	.name = "explain",
	.operands = "PATH...",
	.summary = "Say where a file or tree is, why, and what would move it",
	.run = explain_run,
};
