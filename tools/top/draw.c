/* The mount's texts come escaped, so they are drawn as they are. */
#include "draw.h"

#include "top.h"

#include "base/clock.h"
#include "base/units.h"

#include <stdio.h>

#define LABEL "%-11s"
#define TIER_ROW "%-6s %9s %7s %8s %10s %10s %10s %5s %7s\n"
#define DATASET_ROW " %8s %10s %9s %10s %7s\n"
#define JOB_ROW " %10s %9s %10s\n"
#define ELLIPSIS "..."
/* Two lists' gaps and headings, and the notes. */
#define FRAME_LINES 7

static G_GNUC_PRINTF(1, 2) struct units_text cell(const char *format, ...)
{
	struct units_text out;
	va_list args;
	va_start(args, format);
	g_vsnprintf(out.text, sizeof(out.text), format, args);
	va_end(args);
	return out;
}

static struct units_text size_of(const json_t *object, const char *field)
{
	return json_object_get(object, field) ? units_size((uint64_t)top_number(object, field)) : cell("-");
}

static struct units_text count_of(const json_t *object, const char *field)
{
	double count = top_number(object, field);
	return !json_object_get(object, field) ? cell("-")
	       : count >= 1e10                 ? cell("%.0fG", count / 1e9)
	       : count >= 1e7                  ? cell("%.0fM", count / 1e6)
					       : cell("%.*f", count > 0 && count < 1, count);
}

static struct units_text share_of(const json_t *object, const char *field, int decimals)
{
	return json_is_number(json_object_get(object, field))
		       ? cell("%.*f%%", decimals, 100 * top_number(object, field))
		       : cell("-");
}

static struct units_text time_of(const json_t *object, const char *field)
{
	double seconds = top_number(object, field);
	return seconds <= 0     ? cell("0s")
	       : seconds < 0.01 ? cell("%.1fms", seconds * 1000)
	       : seconds < 1    ? cell("%.0fms", seconds * 1000)
	       : seconds < 60   ? cell("%.1fs", seconds)
				: units_duration((int64_t)MIN(seconds, INT32_MAX) * NS_PER_S);
}

static int draw_width(const char *character)
{
	gunichar c = g_utf8_get_char(character);
	return g_unichar_iszerowidth(c) ? 0 : g_unichar_iswide(c) ? 2 : 1;
}

/* Takes exactly `columns`. A long name keeps its end, where names tend to differ. */
static void draw_name(GString *out, const char *text, int columns)
{
	int width = 0;
	for (const char *at = text; *at; at = g_utf8_next_char(at))
		width += draw_width(at);
	if (width > columns) {
		g_string_append(out, ELLIPSIS);
		columns -= (int)strlen(ELLIPSIS);
	}
	for (; width > columns; text = g_utf8_next_char(text))
		width -= draw_width(text);
	g_string_append_printf(out, "%s%*s", text, columns - width, "");
}

static void draw_hit_ratios(GString *out, const json_t *view)
{
	g_string_append_printf(out, LABEL, "Hit ratio");
	if (json_is_number(json_object_get(view, "byte_hit_ratio")))
		g_string_append_printf(out, "~%s of bytes, ", share_of(view, "byte_hit_ratio", 1).text);
	if (json_is_number(json_object_get(view, "hit_ratio")))
		g_string_append_printf(out, "%s of opens", share_of(view, "hit_ratio", 1).text);
	else
		g_string_append(out, "no opens");
	if (json_is_number(json_object_get(view, "total_byte_hit_ratio")) ||
	    json_is_number(json_object_get(view, "total_hit_ratio")))
		g_string_append_printf(out, " (%s and %s since the start)",
				       share_of(view, "total_byte_hit_ratio", 0).text,
				       share_of(view, "total_hit_ratio", 0).text);
}

static void draw_pack_advice(GString *out, const json_t *advice)
{
	if (!advice)
		return;
	g_string_append_printf(out, LABEL "%s of small files hold a job back, in ", "Hint",
			       client_text(advice, "cause"));
	draw_name(out, *client_text(advice, "dataset") ? client_text(advice, "dataset") : "one tree", 20);
	g_string_append_printf(
		out, "\n" LABEL "it does not change, so try 'tierfs dataset create --pack TREE NAME'\n", "");
}

static void draw_summary(GString *out, const json_t *view)
{
	const json_t *wait = json_object_get(view, "cold_wait");
	g_autofree char *about = g_strdup_printf(
		" up %s, passthrough %s, last %s", time_of(view, "uptime_s").text,
		client_flag(view, "passthrough") ? "on" : "OFF", time_of(view, "interval_s").text);
	draw_name(out, client_text(view, "mountpoint"), 80 - (int)strlen(about));
	g_string_append_printf(out, "%s\n", about);
	g_string_append_printf(out, LABEL "%s of the time, a request waited for the cold tier (%s in all)\n",
			       "Waiting", share_of(wait, "wait_share", 0).text,
			       time_of(wait, "waited_s").text);
	draw_hit_ratios(out, view);
	g_string_append_printf(out, "\n" LABEL "%s/s up, %s/s down", "Migration",
			       size_of(view, "promoted_bytes_per_s").text,
			       size_of(view, "demoted_bytes_per_s").text);
	if (json_is_number(json_object_get(view, "efficiency")))
		g_string_append_printf(out, "; ~%s of promoted bytes read again",
				       share_of(view, "efficiency", 0).text);

	g_string_append_printf(out, "\n" LABEL, "Write-back");
	if (!client_number(view, "queued_changes") && !client_number(view, "unflushed_files"))
		g_string_append(out, "nothing queued");
	else
		g_string_append_printf(
			out, "%s unflushed, %s queued, oldest %s", size_of(view, "unflushed_bytes").text,
			count_of(view, "queued_changes").text, time_of(view, "unflushed_age_s").text);
	if (client_number(view, "failing_count"))
		g_string_append_printf(out, ", %s FAILING", count_of(view, "failing_count").text);
	g_string_append_c(out, '\n');
	draw_pack_advice(out, json_object_get(view, "pack_advice"));
}

static void draw_store(GString *out, const json_t *tier)
{
	g_autofree char *label = g_strdup(client_text(tier, "name"));
	label[0] = g_ascii_toupper(label[0]);
	g_string_append_printf(out, LABEL "%s requests/s", label, count_of(tier, "requests_per_s").text);
	if (json_is_number(json_object_get(tier, "p50_s")))
		g_string_append_printf(out, "; reads p50 ~%s, p99 ~%s", time_of(tier, "p50_s").text,
				       time_of(tier, "p99_s").text);
	else if (json_is_number(json_object_get(tier, "total_p50_s")))
		g_string_append_printf(out, "; past reads p50 ~%s, p99 ~%s",
				       time_of(tier, "total_p50_s").text, time_of(tier, "total_p99_s").text);
	if (json_is_number(json_object_get(tier, "hit_ratio")))
		g_string_append_printf(out, "; %s hits", share_of(tier, "hit_ratio", 0).text);
	double cost = top_number(tier, "estimated_cost");
	if (json_object_get(tier, "estimated_cost"))
		g_string_append_printf(out, "; cost ~%.*f", cost < 1 ? 4 : 2, cost);
	g_string_append_c(out, '\n');
}

static struct units_text fill_of(const json_t *tier)
{
	double capacity = top_number(tier, "capacity_bytes");
	return !client_flag(tier, "healthy") ? cell("FAILING")
	       : client_flag(tier, "full")   ? cell("FULL")
	       : capacity > 0 && json_object_get(tier, "used_bytes")
		       ? cell("%.0f%%", 100 * top_number(tier, "used_bytes") / capacity)
		       : cell("-");
}

static void draw_tiers(GString *out, const json_t *tiers)
{
	size_t i;
	const json_t *tier;
	json_array_foreach (tiers, i, tier) {
		if (json_object_get(tier, "requests_per_s"))
			draw_store(out, tier);
	}
	g_string_append_printf(out, "\n" TIER_ROW, "TIER", "USED", "FILL", "OPENS/s", "~SERVED/s", "READ/s",
			       "WRITTEN/s", "BUSY", "ERRORS");
	json_array_foreach (tiers, i, tier) {
		g_string_append_printf(
			out, TIER_ROW, client_text(tier, "name"), size_of(tier, "used_bytes").text,
			fill_of(tier).text, count_of(tier, "opens_per_s").text,
			size_of(tier, "served_bytes_per_s").text, size_of(tier, "read_bytes_per_s").text,
			size_of(tier, "written_bytes_per_s").text, share_of(tier, "device_busy", 0).text,
			count_of(tier, "errors").text);
	}
}

static void draw_datasets(GString *out, const json_t *datasets, size_t rows)
{
	g_string_append_printf(out, "\n%-31s" DATASET_ROW, "DATASET", "OPENS/s", "~SERVED/s", "OPEN HITS",
			       "~BYTE HITS", "OPENS");
	if (!json_array_size(datasets))
		g_string_append(out,
				datasets ? "(none read yet)\n" : "(only for root and the mount's owner)\n");
	for (size_t i = 0; i < MIN(rows, json_array_size(datasets)); i++) {
		const json_t *dataset = json_array_get(datasets, i);
		draw_name(out, client_text(dataset, "name"), 31);
		g_string_append_printf(
			out, DATASET_ROW, count_of(dataset, "opens_per_s").text,
			size_of(dataset, "served_bytes_per_s").text, share_of(dataset, "hit_ratio", 1).text,
			share_of(dataset, "byte_hit_ratio", 1).text, count_of(dataset, "opens").text);
	}
}

static void draw_jobs(GString *out, const json_t *jobs, size_t rows)
{
	g_string_append_printf(out, "\n%-32s%-16s" JOB_ROW, "JOB", "COMMAND", "UID", "~WAITING", "~IN ALL");
	if (!json_array_size(jobs))
		g_string_append(out, "(none has waited lately)\n");
	for (size_t i = 0; i < MIN(rows, json_array_size(jobs)); i++) {
		const json_t *job = json_array_get(jobs, i);
		draw_name(out, client_text(job, "name"), 31);
		g_string_append_c(out, ' ');
		draw_name(out, client_text(job, "command"), 16);
		g_string_append_printf(out, JOB_ROW, cell("%lld", client_number(job, "uid")).text,
				       share_of(job, "wait_share", 0).text, time_of(job, "waited_s").text);
	}
}

char *top_draw(const json_t *view, unsigned lines)
{
	GString *out = g_string_new(NULL);
	draw_summary(out, view);
	draw_tiers(out, json_object_get(view, "tiers"));
	unsigned used = FRAME_LINES;
	for (const char *at = out->str; *at; at++)
		used += *at == '\n';
	const json_t *jobs = json_object_get(view, "jobs");
	size_t rows = MAX(lines, used + 2) - used, job_rows = CLAMP(json_array_size(jobs), 1, rows / 2);
	draw_datasets(out, json_object_get(view, "datasets"), rows - job_rows);
	draw_jobs(out, jobs, job_rows);
	g_string_append(out,
			"\n~ is estimated. SERVED is what jobs read, and takes a passthrough file as read\n"
			"whole. READ and WRITTEN are the daemon's own. BUSY is the whole device.");
	return g_string_free(out, FALSE);
}
