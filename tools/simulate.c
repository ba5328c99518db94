/* tierfs policy simulate. */

#include "simulate.h"

#include "base/config_file.h"
#include "base/config_rules.h"
#include "command.h"
#include "simulate_report.h"

#include <fcntl.h>
#include <math.h>
#include <string.h>

/* Each has its own copy of every file's state. */
#define THREADS_MAX 8

/* Of the size of all that the trace uses. */
static const unsigned curve_percents[] = {1, 2, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100};

struct choices {
	char *config, *skip, *get_price, *put_price, *egress_price;
	gboolean json, no_curve;
};

static void choices_clear(struct choices *choices)
{
	g_free(choices->config);
	g_free(choices->skip);
	g_free(choices->get_price);
	g_free(choices->put_price);
	g_free(choices->egress_price);
}

static int price_parse(const char *option, const char *text, double *ret)
{
	struct error err;
	if (text && units_parse_price(text, ret, &err) < 0)
		return command_misused(&policy_simulate, "--%s: %s", option, err.text);
	return 0;
}

static int skip_parse(const char *text, struct simulated *findings)
{
	if (!text)
		return 0;
	char *end;
	double number = g_ascii_strtod(text, &end);
	bool share = g_str_equal(end, "%");
	if (!g_ascii_isdigit(*text) || (!share && (*end || number != floor(number))))
		return command_misused(
			&policy_simulate,
			"--skip takes a number of opens or a share of the reads such as 25%%, not '%s'",
			text);
	const struct replay *replay = findings->replay;
	uint64_t reads = replay_count_reads(replay);
	findings->skip = share ? (uint64_t)(MIN(number, 100) * (double)reads / 100)
			       : replay_reads_in_opens(replay, (uint64_t)MIN(number, 0x1p62));
	if (findings->skip < reads)
		return 0;
	return command_fail("--skip %s leaves none of the trace's %" G_GUINT64_FORMAT " %s", text,
			    share ? reads : replay->reads,
			    share ? "reads; skip fewer" : "opens; skip fewer, or a share such as 25%");
}

static int trace_load(const char *path, struct trace **ret)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return command_fail("cannot read %s: %s", path, g_strerror(errno));
	/* Piece by piece, so that a pipe works, and a huge file that is no trace is refused at once. */
	g_autoptr(GString) data = g_string_new(NULL);
	static char piece[1 << 16];
	ssize_t bytes;
	while ((data->len < strlen(TRACE_MAGIC) || g_str_has_prefix(data->str, TRACE_MAGIC)) &&
	       (bytes = read(fd, piece, sizeof(piece))) != 0) {
		if (bytes < 0)
			return command_fail("cannot read %s: %s", path, g_strerror(errno));
		g_string_append_len(data, piece, bytes);
	}
	struct error err;
	if (trace_parse((const uint8_t *)data->str, data->len, ret, &err) < 0)
		return command_fail("%s %s", path, err.text);
	if ((*ret)->cut_short)
		command_say("%s is cut short; using what it has", path);
	if ((*ret)->lost)
		command_say("%s lacks %" G_GUINT64_FORMAT " accesses that its recorder was too slow for",
			    path, (*ret)->lost);
	return 0;
}

static int policy_assign(struct config *config, const char *assignment)
{
	const char *equals = strchr(assignment, '=');
	if (!equals)
		return command_misused(&policy_simulate, "'%s' is not a change such as hot.capacity=1T",
				       assignment);
	g_autofree char *name = g_strndup(assignment, (size_t)(equals - assignment));
	g_autofree char *value = g_strdup(equals + 1);
	struct error err;
	return config_set(config, g_strstrip(name), g_strstrip(value), &err) < 0
		       ? command_fail("%s", err.text)
		       : 0;
}

/* The traced capacity, unless the config gives another. */
static int policy_capacity(const struct config *config, const struct trace *trace, enum tier tier,
			   uint64_t *ret)
{
	g_auto(GStrv) assignments = config_export(config);
	g_autofree char *prefix = g_strconcat(tier_name(tier), ".capacity=", NULL);
	bool given = false;
	for (char **line = assignments; *line; line++)
		given |= g_str_has_prefix(*line, prefix);
	const struct config_local *local = &config->local[tier];
	*ret = given ? 0 : trace->capacity_bytes[tier];
	for (unsigned i = 0; given && i < local->capacity_count; i++) {
		if (local->capacities[i].percent > 0 && !trace->disk_bytes[tier])
			return command_fail(
				"the traced mount had no %s disk to take a share of; give %s as a size",
				tier_name(tier), prefix);
		/* A trace has only the sum of the disks. */
		uint64_t bytes = units_amount_bytes(local->capacities[i],
						    trace->disk_bytes[tier] / local->capacity_count);
		*ret += MIN(bytes, INT64_MAX / 2 - *ret);
	}
	return 0;
}

/* A change that is valid, but that the figures will not show, must not pass for one that makes no difference.
 */
static void policy_warn_of_last(const struct config *config)
{
	g_auto(GStrv) assignments = config_export(config);
	const char *last = assignments[g_strv_length(assignments) - 1];
	if (!(trace_keeps(last) || g_pattern_match_simple("*.capacity=*", last)) ||
	    g_regex_match_simple(
		    "^[^=]*[.](compress|prefetch|storage_class|refresh|refresh_rate|consistency)=", last,
		    G_REGEX_RAW, 0))
		command_say("%s is not simulated", last);
}

static int policy_build(struct config *config, const struct trace *trace, const char *path, char **changes,
			uint64_t ret_capacity_bytes[LOCAL_TIERS])
{
	struct error err;
	if (path && config_load(config, path, &err) < 0)
		return command_fail("%s", err.text);
	for (unsigned i = 0; !path && i < trace->rules->len; i++)
		STEP(policy_assign(config, trace->rules->pdata[i]));
	bool no_warm = false; /* A mount cannot be told that, so the config refuses it. */
	for (; *changes; changes++) {
		if (g_ascii_strcasecmp(*changes, "warm.capacity=0") == 0) {
			no_warm = true;
			continue;
		}
		STEP(policy_assign(config, *changes));
		policy_warn_of_last(config);
	}
	if (config_check_rules(config, &err) < 0)
		return command_fail("%s", err.text);
	STEP(policy_capacity(config, trace, TIER_HOT, &ret_capacity_bytes[TIER_HOT]));
	return no_warm ? 0 : policy_capacity(config, trace, TIER_WARM, &ret_capacity_bytes[TIER_WARM]);
}

/* Hot and warm keep their proportions. */
static void findings_add_curve(struct simulated *findings)
{
	const uint64_t *asked_bytes = findings->points[0].capacity_bytes;
	double warm_share = (double)asked_bytes[TIER_WARM] /
			    (double)MAX(asked_bytes[TIER_HOT] + asked_bytes[TIER_WARM], 1);
	G_STATIC_ASSERT(G_N_ELEMENTS(curve_percents) < G_N_ELEMENTS(findings->points));
	for (size_t i = 0; i < G_N_ELEMENTS(curve_percents); i++) {
		uint64_t all_bytes = (uint64_t)MIN(
			ceil((double)findings->replay->disk_bytes / findings->replay->filled_share), 0x1p62);
		uint64_t bytes =
			all_bytes / 100 * curve_percents[i] + all_bytes % 100 * curve_percents[i] / 100;
		uint64_t warm_bytes = MIN((uint64_t)((double)bytes * warm_share), bytes);
		findings->points[findings->point_count++] = (struct point){{bytes - warm_bytes, warm_bytes}};
	}
}

static void point_run(void *task, void *arg)
{
	struct point *point = task;
	const struct simulated *findings = arg;
	for (int method = 0; method < REPLAY_METHODS; method++)
		point->counts[method] =
			replay_run(findings->replay, method, point->capacity_bytes, findings->skip);
}

static void findings_run(struct simulated *findings)
{
	for (int tier = 0; tier < LOCAL_TIERS; tier++) {
		uint64_t pinned_bytes = findings->replay->pinned_bytes[tier];
		if (pinned_bytes > findings->points[0].capacity_bytes[tier])
			command_say("the %s of pinned files do not fit on %s; the rest compete as usual",
				    units_size(pinned_bytes).text, tier_name(tier));
	}
	GThreadPool *pool = g_thread_pool_new(point_run, findings,
					      (int)MIN(g_get_num_processors(), THREADS_MAX), TRUE, NULL);
	for (unsigned i = 0; i < findings->point_count; i++)
		g_thread_pool_push(pool, &findings->points[i], NULL);
	g_thread_pool_free(pool, FALSE, TRUE);
}

static int simulate_run(char **arguments)
{
	AUTO(choices_clear) struct choices chosen = {0};
	const GOptionEntry options[] = {
		{"config", 0, 0, G_OPTION_ARG_FILENAME, &chosen.config,
		 "Take the rules, and any capacities, from this file", "FILE"},
		{"skip", 0, 0, G_OPTION_ARG_FILENAME, &chosen.skip,
		 "Only warm flash up with the first 10000 opens, or 25% of reads", "READS"},
		{"get-price", 0, 0, G_OPTION_ARG_FILENAME, &chosen.get_price,
		 "Of 1000 GETs (default: 0.0004)", "PRICE"},
		{"put-price", 0, 0, G_OPTION_ARG_FILENAME, &chosen.put_price, "Of 1000 PUTs (default: 0.005)",
		 "PRICE"},
		{"egress-price", 0, 0, G_OPTION_ARG_FILENAME, &chosen.egress_price,
		 "Of each GiB fetched (default: 0)", "PRICE"},
		{"no-curve", 0, 0, G_OPTION_ARG_NONE, &chosen.no_curve, "Simulate only the one size of flash",
		 NULL},
		{"json", 0, 0, G_OPTION_ARG_NONE, &chosen.json, "Print one JSON object", NULL},
		{0},
	};
	g_auto(GStrv) operands = NULL;
	STEP(command_parse(&policy_simulate, arguments, options, &operands));
	AUTO_CONFIG struct config *defaults = config_new();
	struct simulated findings = {.prices = defaults->cold.prices, .point_count = 1};
	STEP(price_parse("get-price", chosen.get_price, &findings.prices.get));
	STEP(price_parse("put-price", chosen.put_price, &findings.prices.put));
	STEP(price_parse("egress-price", chosen.egress_price, &findings.prices.egress));

	g_autoptr(trace_t) trace = NULL;
	STEP(trace_load(operands[0], &trace));
	g_assert(trace);
	AUTO_CONFIG struct config *config = config_new();
	STEP(policy_build(config, trace, chosen.config, operands + 1, findings.points[0].capacity_bytes));
	g_autoptr(replay_t) replay = replay_new(trace, config);
	if (!replay_count_reads(replay))
		return command_fail("%s has no reads; record it while a job is running", operands[0]);
	findings.replay = replay;
	STEP(skip_parse(chosen.skip, &findings));
	findings.rules = config->rule_count;
	if (!chosen.no_curve)
		findings_add_curve(&findings);
	findings_run(&findings);
	if (chosen.json)
		simulated_print_json(&findings);
	else
		simulated_print(&findings);
	return 0;
}

const struct command policy_simulate = {
	.name = "policy simulate",
	.operands = "TRACE [KEY=VALUE]...",
	.summary = "Replay a trace under other rules or sizes, with no mount",
	.details = "It starts from the capacities and rules that the traced mount had. For example:\n"
		   "  tierfs policy simulate job.trace hot.capacity=2T warm.capacity=0",
	.run = simulate_run,
};
