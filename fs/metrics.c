/* Which field of the status becomes which metric. docs/monitoring.md lists them. */
#include "metrics.h"

#include "base/clock.h"

#include <glib.h>
#include <inttypes.h>
#include <stdbool.h>

enum scope {
	OF_MOUNT,
	OF_TIER,
	OF_DRIVE,
	OF_DATASET,
	OF_JOB,
};

/* The array that has an object for each series, and its labels as pairs of a name and a field. */
static const struct {
	const char *array;
	const char *labels[7];
} scopes[] = {
	[OF_TIER] = {"tiers", {"tier", "name"}},
	[OF_DRIVE] = {"drives", {"drive", "path"}}, /* Of each tier. */
	[OF_DATASET] = {"datasets", {"dataset", "name"}},
	[OF_JOB] = {"jobs",
		    {"task", "name", "command", "command", "uid", "uid"}}, /* `job` is Prometheus's. */
};

struct metric {
	enum scope scope;
	const char *name;  /* After "tierfs_". A counter's ends with "_total". */
	const char *field; /* FIELD or OBJECT.FIELD. Where it is absent there is no series. */
	const char *help;
	const char *label; /* The field is an object, with a series for each key; or for "le", a histogram. */
};

static const struct metric metrics[] = {
	{OF_MOUNT, "uptime_seconds", "uptime_s", "Time since the worker started, when counters were zero"},
	{OF_MOUNT, "restarts_total", "restarts", "Times that the worker has been replaced"},
	{OF_MOUNT, "passthrough", "passthrough", "Whether the kernel serves local copies directly"},
	{OF_MOUNT, "open_handles", "open_handles", "Handles open on the mount"},
	{OF_MOUNT, "buffer_bytes", "buffer_bytes", "Memory in data buffers"},
	{OF_MOUNT, "index_damaged", "index_damaged", "Whether the index has met corruption"},
	{OF_MOUNT, "scrub_damaged_total", "scrub_damaged", "Damaged copies found by background scrubs"},
	{OF_MOUNT, "scrub_repaired_total", "scrub_repaired", "Damaged copies repaired by background scrubs"},
	{OF_MOUNT, "unflushed_bytes", "unflushed_bytes", "Data that the cold tier lacks"},
	{OF_MOUNT, "unflushed_files", "unflushed_files", "Files that the cold tier lacks"},
	{OF_MOUNT, "unflushed_age_seconds", "unflushed_age_s", "Age of the oldest queued change"},
	{OF_MOUNT, "queued_changes", "queued_changes", "Changes waiting for the cold tier"},
	{OF_MOUNT, "failing_changes", "failing_count", "Queued changes that keep failing"},
	{OF_MOUNT, "conflicts_total", "conflicts", "Files changed both here and outside"},
	{OF_MOUNT, "promoted_bytes_total", "migration.promoted_bytes", "Data copied to a faster tier"},
	{OF_MOUNT, "demoted_bytes_total", "migration.demoted_bytes", "Data moved down or evicted"},
	{OF_MOUNT, "reread_bytes_total", "migration.reread_bytes",
	 "Promoted data that was then opened (estimated)"},
	{OF_MOUNT, "prefetched_bytes_total", "prefetch.bytes", "Data fetched on a guess"},
	{OF_MOUNT, "cold_wait_seconds_total", "cold_wait.waited_s",
	 "Time with any request waiting for the cold tier"},
	{OF_MOUNT, "cold_waits_total", "cold_wait.waits", "Times that a request waited for the cold tier"},
	{OF_MOUNT, "cold_waiting", "cold_wait.waiting", "Requests waiting for the cold tier"},
	{OF_MOUNT, "shared_hits_total", "shared.hits", "Chunks found in the shared tier"},
	{OF_MOUNT, "shared_misses_total", "shared.misses", "Chunks that it lacked"},
	{OF_MOUNT, "shared_waits_total", "shared.waits", "Chunks that another node was fetching"},
	{OF_MOUNT, "shared_damaged_total", "shared.damaged", "Chunks that failed their checksum"},
	{OF_MOUNT, "shared_evicted_bytes_total", "shared.evicted_bytes",
	 "Data that this node evicted from it"},

	{OF_TIER, "tier_capacity_bytes", "capacity_bytes", "The tier's limit, or 0"},
	{OF_TIER, "tier_used_bytes", "used_bytes", "Data on the tier"},
	{OF_TIER, "tier_files", "files", "Files on the tier"},
	{OF_TIER, "tier_healthy", "healthy", "Whether the tier works, with all of its drives"},
	{OF_TIER, "tier_full", "full", "Whether the tier's disk has no room for new files"},
	{OF_TIER, "tier_errors_total", "errors", "Operations on the tier that failed"},
	{OF_TIER, "tier_opens_total", "opens", "Opens for reading that the tier served"},
	{OF_TIER, "tier_opened_bytes_total", "opened_bytes",
	 "Sizes of those files, which estimates what jobs read"},
	{OF_TIER, "tier_served_bytes_total", "served_bytes",
	 "Data that jobs read from the tier; a passthrough open counts as the whole file"},
	{OF_TIER, "tier_read_bytes_total", "read_bytes",
	 "File data that the daemon read, without passthrough"},
	{OF_TIER, "tier_written_bytes_total", "written_bytes", "File data that the daemon moved to the tier"},
	{OF_TIER, "device_busy_seconds_total", "device.busy_s",
	 "Mean time that the tier's devices had work, from anyone"},
	{OF_TIER, "device_read_bytes_total", "device.read_bytes", "Read from the tier's devices, by anyone"},
	{OF_TIER, "device_written_bytes_total", "device.written_bytes",
	 "Written to the tier's devices, by anyone"},
	{OF_TIER, "store_requests_total", "requests", "Requests to the store, retries included"},
	{OF_TIER, "store_received_bytes_total", "received_bytes", "Objects' bytes read from the store"},
	{OF_TIER, "store_sent_bytes_total", "sent_bytes", "Objects' bytes put in the store"},
	{OF_TIER, "store_read_seconds", "read_latency", "Time for a read to finish, retries included",
	 .label = "le"},
	{OF_TIER, "s3_requests_total", "s3_requests", "HTTP requests, retries included", .label = "method"},
	{OF_TIER, "s3_estimated_cost_total", "estimated_cost",
	 "Requests and egress at the configured prices"},
	{OF_TIER, "s3_clock_ahead_seconds", "clock_ahead_s",
	 "How far this machine's clock is ahead of the server's"},

	{OF_DRIVE, "drive_capacity_bytes", "capacity_bytes", "The drive's limit; 0 if it is drained or away"},
	{OF_DRIVE, "drive_used_bytes", "used_bytes", "Data on the drive"},
	{OF_DRIVE, "drive_healthy", "healthy", "Whether the drive works"},
	{OF_DRIVE, "drive_full", "full", "Whether the drive's disk has no room for new files"},
	{OF_DRIVE, "drive_errors_total", "errors", "Operations on the drive that failed"},
	{OF_DRIVE, "drive_busy_seconds_total", "device.busy_s",
	 "Time that the drive's device had work, from anyone"},

	{OF_DATASET, "dataset_opens_total", "opens", "Opens for reading"},
	{OF_DATASET, "dataset_cold_opens_total", "cold_opens", "Opens that flash could not serve"},
	{OF_DATASET, "dataset_opened_bytes_total", "opened_bytes", "Sizes of the files opened"},
	{OF_DATASET, "dataset_served_bytes_total", "served_bytes", "Data that jobs read"},
	{OF_DATASET, "dataset_cold_served_bytes_total", "cold_served_bytes",
	 "Of that, what had to be fetched"},
	{OF_JOB, "job_cold_wait_seconds_total", "waited_s", "Time with a request waiting for the cold tier"},
};

static bool metric_is_histogram(const struct metric *metric)
{
	return !g_strcmp0(metric->label, "le");
}

static void metrics_add_number(GString *out, const json_t *value)
{
	if (json_is_real(value))
		g_string_append_printf(out, "%.15g", json_real_value(value));
	else
		g_string_append_printf(out, "%lld", json_integer_value(value) + json_is_true(value));
}

/* Texts in the status are valid UTF-8 with no control characters already. */
static void metrics_add_label(GString *labels, const char *name, const json_t *value)
{
	g_string_append_printf(labels, "%s%s=\"", labels->len ? "," : "", name);
	if (!json_is_string(value))
		metrics_add_number(labels, value);
	for (const char *at = json_string_value(value); at && *at; at++) {
		if (*at == '"' || *at == '\\')
			g_string_append_c(labels, '\\');
		g_string_append_c(labels, *at);
	}
	g_string_append_c(labels, '"');
}

static void metrics_add_sample(GString *out, const char *name, const char *suffix, const char *labels,
			       const json_t *value)
{
	g_string_append_printf(out, "tierfs_%s%s{%s} ", name, suffix, labels);
	metrics_add_number(out, value);
	g_string_append_c(out, '\n');
}

static void metrics_add_histogram(GString *out, const char *name, const char *labels, const json_t *value)
{
	size_t i;
	const json_t *bucket, *count = json_object_get(value, "count");
	json_array_foreach (json_object_get(value, "buckets"), i, bucket) {
		g_autoptr(GString) bounded = g_string_new(labels);
		metrics_add_label(bounded, "le", json_array_get(bucket, 0));
		metrics_add_sample(out, name, "_bucket", bounded->str, json_array_get(bucket, 1));
	}
	g_autofree char *unbounded = g_strconcat(labels, ",le=\"+Inf\"", NULL);
	metrics_add_sample(out, name, "_bucket", unbounded, count);
	metrics_add_sample(out, name, "_sum", labels, json_object_get(value, "sum_s"));
	metrics_add_sample(out, name, "_count", labels, count);
}

static void metrics_add_series(GString *out, const struct metric *metric, const char *mount,
			       const json_t *object)
{
	const char *dot = strchr(metric->field, '.');
	g_autofree char *outer = dot ? g_strndup(metric->field, dot - metric->field) : NULL;
	json_t *value = dot ? json_object_get(json_object_get(object, outer), dot + 1)
			    : json_object_get(object, metric->field);
	if (!value || json_is_null(value))
		return;
	g_autoptr(GString) labels = g_string_new(mount);
	for (const char *const *pair = scopes[metric->scope].labels; *pair; pair += 2)
		metrics_add_label(labels, pair[0], json_object_get(object, pair[1]));
	if (metric_is_histogram(metric)) {
		metrics_add_histogram(out, metric->name, labels->str, value);
	} else if (metric->label) {
		const char *key;
		const json_t *each;
		json_object_foreach (value, key, each) {
			g_autofree char *keyed =
				g_strdup_printf("%s,%s=\"%s\"", labels->str, metric->label, key);
			metrics_add_sample(out, metric->name, "", keyed, each);
		}
	} else {
		metrics_add_sample(out, metric->name, "", labels->str, value);
	}
}

static void metrics_add_each(GString *out, const struct metric *metric, const char *labels,
			     const json_t *holder)
{
	const json_t *array = json_object_get(holder, scopes[metric->scope].array);
	for (size_t i = 0; i < json_array_size(array); i++)
		metrics_add_series(out, metric, labels, json_array_get(array, i));
}

static void metrics_add_drives(GString *out, const struct metric *metric, const char *mount,
			       const json_t *status)
{
	size_t i;
	const json_t *tier;
	json_array_foreach (json_object_get(status, "tiers"), i, tier) {
		g_autoptr(GString) labels = g_string_new(mount);
		metrics_add_label(labels, "tier", json_object_get(tier, "name"));
		metrics_add_each(out, metric, labels->str, tier);
	}
}

static void metrics_add_heading(GString *out, const char *name, const char *help, bool histogram)
{
	const char *type = histogram ? "histogram" : g_str_has_suffix(name, "_total") ? "counter" : "gauge";
	g_string_append_printf(out, "# HELP tierfs_%s %s\n# TYPE tierfs_%s %s\n", name, help, name, type);
}

char *metrics_render(const json_t *status)
{
	GString *out = g_string_new(NULL);
	g_autoptr(GString) mount = g_string_new(NULL), series = g_string_new(NULL);
	metrics_add_label(mount, "mountpoint", json_object_get(status, "mountpoint"));
	metrics_add_heading(out, "info", "Always 1", false);
	g_string_append_printf(out, "tierfs_info{%s,version=\"" TIERFS_VERSION "\"} 1\n", mount->str);
	metrics_add_heading(out, "timestamp_seconds", "When these figures were taken", false);
	g_string_append_printf(out, "tierfs_timestamp_seconds{%s} %" PRId64 "\n", mount->str,
			       clock_wall_ns() / NS_PER_S);

	for (const struct metric *metric = metrics; metric < metrics + G_N_ELEMENTS(metrics); metric++) {
		g_string_truncate(series, 0);
		if (metric->scope == OF_MOUNT)
			metrics_add_series(series, metric, mount->str, status);
		else if (metric->scope == OF_DRIVE)
			metrics_add_drives(series, metric, mount->str, status);
		else
			metrics_add_each(series, metric, mount->str, status);
		if (metric->scope == OF_TIER)
			metrics_add_series(series, metric, mount->str, json_object_get(status, "shared"));
		if (series->len)
			metrics_add_heading(out, metric->name, metric->help, metric_is_histogram(metric));
		g_string_append(out, series->str);
	}
	return g_string_free(out, FALSE);
}
