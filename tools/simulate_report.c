#include "simulate_report.h"

#include "simulate.h"

#include "client.h"

#include "base/clock.h"
#include "policy/counts.h"

#include <inttypes.h>
#include <stdio.h>

#define BAR_COLUMNS 40
#define ROW "%-26s %12s %12s %12s\n"
#define CURVE_ROW "%10s  %-*s %7s %7s %8s\n"

static const char *const method_names[REPLAY_METHODS] = {"tierfs", "lru", "optimum"};

enum unit {
	UNIT_RATIO,
	UNIT_BYTES,
	UNIT_COUNT,
	UNIT_MONEY
};

/* A negative value is one that does not exist. */
struct figure {
	const char *field, *label;
	enum unit unit;
	double value;
};

#define FIGURES 14
struct figures {
	struct figure all[FIGURES];
};

static double ratio(uint64_t part, uint64_t whole)
{
	return whole ? (double)part / (double)whole : -1;
}

static struct figures figures_of(const struct simulated *findings, const struct point *point,
				 enum replay_method method)
{
	const struct simulated_counts *counts = &point->counts[method];
	double cost = prices_cost(&findings->prices, counts->gets, counts->puts, counts->fetched_bytes);
	bool tiered = method == REPLAY_TIERFS;
	uint64_t reads = counts->reads[TIER_HOT] + counts->reads[TIER_WARM] + counts->reads[TIER_COLD];
	uint64_t hit_bytes = counts->read_bytes[TIER_HOT] + counts->read_bytes[TIER_WARM],
		 read_bytes = hit_bytes + counts->read_bytes[TIER_COLD];
	return (struct figures){{
		{"hit_ratio", "Hit ratio of opens", UNIT_RATIO, reads ? simulated_hit_ratio(counts) : -1},
		{"hot_hit_ratio", "  on hot", UNIT_RATIO,
		 tiered ? ratio(counts->reads[TIER_HOT], reads) : -1},
		{"warm_hit_ratio", "  on warm", UNIT_RATIO,
		 tiered ? ratio(counts->reads[TIER_WARM], reads) : -1},
		{"reread_hit_ratio", "  of rereads", UNIT_RATIO, ratio(counts->reread_hits, counts->rereads)},
		{"byte_hit_ratio", "Hit ratio of bytes", UNIT_RATIO, ratio(hit_bytes, read_bytes)},
		{"hot_byte_hit_ratio", "  on hot", UNIT_RATIO,
		 tiered ? ratio(counts->read_bytes[TIER_HOT], read_bytes) : -1},
		{"reread_byte_hit_ratio", "  of rereads", UNIT_RATIO,
		 ratio(counts->reread_hit_bytes, counts->reread_bytes)},
		{"written_bytes", "Written to flash", UNIT_BYTES,
		 (double)(counts->written_bytes[TIER_HOT] + counts->written_bytes[TIER_WARM])},
		{"moved_bytes", "  between hot and warm", UNIT_BYTES,
		 tiered ? (double)counts->moved_bytes : -1},
		{"fetched_bytes", "Fetched from cold", UNIT_BYTES, (double)counts->fetched_bytes},
		{"uploaded_bytes", "Uploaded to cold", UNIT_BYTES, (double)counts->uploaded_bytes},
		{"gets", "GET requests", UNIT_COUNT, (double)counts->gets},
		{"puts", "PUT requests", UNIT_COUNT, (double)counts->puts},
		{"cost", "Cost", UNIT_MONEY, cost},
	}};
}

static struct units_text figure_text(enum unit unit, double value)
{
	struct units_text out = {"-"};
	if (value < 0)
		return out;
	if (unit == UNIT_BYTES)
		return units_size((uint64_t)MIN(value, 0x1p63));
	if (unit == UNIT_RATIO)
		snprintf(out.text, sizeof(out.text), "%.1f%%", 100 * value);
	else
		g_snprintf(out.text, sizeof(out.text), "%.*f",
			   unit == UNIT_COUNT ? 0
			   : value < 10       ? 4
					      : 2,
			   value);
	return out;
}

static double trace_seconds(const struct trace *trace)
{
	const struct trace_access *all = &g_array_index(trace->accesses, struct trace_access, 0);
	return all[trace->accesses->len - 1].time_s - all[0].time_s;
}

static uint64_t point_bytes(const struct point *point)
{
	return point->capacity_bytes[TIER_HOT] + point->capacity_bytes[TIER_WARM];
}

static void print_heading(const struct simulated *findings)
{
	const struct replay *replay = findings->replay;
	const uint64_t *capacity_bytes = findings->points[0].capacity_bytes;
	printf("Trace   %" PRIu64 " open%s and %" PRIu64 " write%s of %u file%s in %s, which use %s\n",
	       replay->reads, command_plural((long long)replay->reads), replay->writes,
	       command_plural((long long)replay->writes), replay->trace->files->len,
	       command_plural(replay->trace->files->len),
	       units_duration((int64_t)(MIN(trace_seconds(replay->trace), 9e9) * NS_PER_S)).text,
	       units_size(replay->disk_bytes).text);
	printf("Mount   hit %s of the opens, and %s of the %s read\n",
	       figure_text(UNIT_RATIO, ratio(replay->recorded_hits, replay->reads)).text,
	       figure_text(UNIT_RATIO, ratio(replay->recorded_hit_bytes, replay->read_bytes)).text,
	       units_size(replay->read_bytes).text);
	printf("Policy  hot %s, warm %s, %u rule%s. Flash starts empty",
	       units_size(capacity_bytes[TIER_HOT]).text,
	       capacity_bytes[TIER_WARM] ? units_size(capacity_bytes[TIER_WARM]).text : "none",
	       findings->rules, command_plural(findings->rules));
	if (findings->skip)
		printf(", and the first %" PRIu64 " reads are not counted", findings->skip);
	printf("\nPrices  %g for 1000 GETs, %g for 1000 PUTs, %g for each GiB fetched\n\n",
	       findings->prices.get, findings->prices.put, findings->prices.egress);
}

static void print_curve(const struct simulated *findings)
{
	printf("\n" CURVE_ROW, "FLASH", BAR_COLUMNS + 2, "HIT RATIO OF BYTES READ AGAIN", "TIERFS", "LRU",
	       "OPTIMUM");
	for (const struct point *point = findings->points + 1;
	     point < findings->points + findings->point_count; point++) {
		double hits[REPLAY_METHODS];
		for (int method = 0; method < REPLAY_METHODS; method++)
			hits[method] = ratio(point->counts[method].reread_hit_bytes,
					     point->counts[method].reread_bytes);
		char bar[BAR_COLUMNS + 3] = "|";
		for (int column = 0; column < BAR_COLUMNS; column++)
			bar[1 + column] = (column + 0.5) / BAR_COLUMNS < hits[REPLAY_TIERFS] ? '#' : ' ';
		bar[BAR_COLUMNS + 1] = '|';
		printf(CURVE_ROW, units_size(point_bytes(point)).text, BAR_COLUMNS + 2, bar,
		       figure_text(UNIT_RATIO, hits[REPLAY_TIERFS]).text,
		       figure_text(UNIT_RATIO, hits[REPLAY_LRU]).text,
		       figure_text(UNIT_RATIO, hits[REPLAY_OPTIMAL]).text);
	}
}

void simulated_print(const struct simulated *findings)
{
	print_heading(findings);
	printf(ROW, "", "TIERFS", "LRU", "OPTIMUM");
	for (int i = 0; i < FIGURES; i++) {
		struct figure figure;
		struct units_text texts[REPLAY_METHODS];
		for (int method = 0; method < REPLAY_METHODS; method++) {
			figure = figures_of(findings, &findings->points[0], method).all[i];
			texts[method] = figure_text(figure.unit, figure.value);
		}
		printf(ROW, figure.label, texts[REPLAY_TIERFS].text, texts[REPLAY_LRU].text,
		       texts[REPLAY_OPTIMAL].text);
	}
	if (!findings->points[0].counts[REPLAY_TIERFS].reread_bytes)
		puts("\nNothing was read twice, so more flash would not help. Trace two epochs or more.");
	else if (findings->point_count > 1)
		print_curve(findings);
	puts("\nAn open that was passed through counts as reading the whole file.\nPrefetch and compression "
	     "are not simulated.");
}

static json_t *figure_json(const struct figure *figure)
{
	if (figure->value < 0)
		return json_null();
	bool whole = figure->unit == UNIT_BYTES || figure->unit == UNIT_COUNT;
	return whole ? json_integer((json_int_t)MIN(figure->value, 0x1p62)) : json_real(figure->value);
}

static json_t *ratio_json(uint64_t part, uint64_t whole)
{
	return figure_json(&(struct figure){.unit = UNIT_RATIO, .value = ratio(part, whole)});
}

static json_t *point_json(const struct simulated *findings, const struct point *point)
{
	json_t *object = json_pack("{sI,sI}", "hot_bytes", (json_int_t)point->capacity_bytes[TIER_HOT],
				   "warm_bytes", (json_int_t)point->capacity_bytes[TIER_WARM]);
	for (int method = 0; method < REPLAY_METHODS; method++) {
		struct figures figures = figures_of(findings, point, method);
		json_t *fields = json_object();
		for (int i = 0; i < FIGURES; i++)
			json_object_set_new(fields, figures.all[i].field, figure_json(&figures.all[i]));
		json_object_set_new(object, method_names[method], fields);
	}
	return object;
}

void simulated_print_json(const struct simulated *findings)
{
	const struct replay *replay = findings->replay;
	g_autoptr(json_t) object = point_json(findings, &findings->points[0]);
	json_object_set_new(object, "trace",
			    json_pack("{sI,sI,sI,sI,sI,sf,so,sI,sI,so}", "reads", (json_int_t)replay->reads,
				      "writes", (json_int_t)replay->writes, "files",
				      (json_int_t)replay->trace->files->len, "bytes",
				      (json_int_t)replay->disk_bytes, "lost", (json_int_t)replay->trace->lost,
				      "seconds", trace_seconds(replay->trace), "hit_ratio",
				      ratio_json(replay->recorded_hits, replay->reads), "ranges",
				      (json_int_t)replay->ranges, "read_bytes",
				      (json_int_t)(replay->read_bytes & INT64_MAX), "byte_hit_ratio",
				      ratio_json(replay->recorded_hit_bytes, replay->read_bytes)));
	json_t *curve = json_array();
	for (unsigned i = 1; i < findings->point_count; i++)
		json_array_append_new(curve, point_json(findings, &findings->points[i]));
	json_object_set_new(object, "curve", curve);
	json_dumpf(object, stdout, JSON_REAL_PRECISION(9));
	putchar('\n');
}
