#include "view.h"

#include "top.h"

/* After that, the job has probably ended. */
#define ADVICE_SHOWN_S 60

/* One object of the status at two times. `before` may be NULL, which reads as zeros. */
struct span {
	const json_t *before, *now;
	double seconds;
};

static struct span span_enter(struct span span, const char *field)
{
	return (struct span){json_object_get(span.before, field), json_object_get(span.now, field),
			     span.seconds};
}

/* The ith row of a list, with the row that had its name before. */
static struct span span_row(struct span list, size_t i)
{
	struct span row = {NULL, json_array_get(list.now, i), list.seconds};
	const json_t *old;
	json_array_foreach (list.before, i, old) {
		if (g_str_equal(client_text(old, "name"), client_text(row.now, "name")) &&
		    client_number(old, "uid") == client_number(row.now, "uid"))
			row.before = old;
	}
	return row;
}

/* A count that fell has started again from zero. */
static double span_rise(struct span span, const char *field)
{
	double before = top_number(span.before, field), now = top_number(span.now, field);
	return now < before ? now : now - before;
}

static json_t *view_share(double part, double whole)
{
	return whole > 0 ? json_real(CLAMP(part / whole, 0, 1)) : json_null();
}

#define FIELDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void view_copy(json_t *view, const json_t *from, const char *const *fields)
{
	for (; *fields; fields++)
		if (json_object_get(from, *fields))
			json_object_set(view, *fields, json_object_get(from, *fields));
}

static void view_add_rates(json_t *view, struct span span, const char *const *fields)
{
	for (; *fields; fields++) {
		g_autofree char *name = g_strconcat(*fields, "_per_s", NULL);
		if (json_object_get(span.now, *fields))
			json_object_set_new(view, name, json_real(span_rise(span, *fields) / span.seconds));
	}
}

static double view_bucket(const json_t *latency, size_t bucket, size_t column)
{
	return json_number_value(
		json_array_get(json_array_get(json_object_get(latency, "buckets"), bucket), column));
}

/* Interpolates inside a bucket, as Prometheus does. */
static json_t *view_quantile(struct span latency, double quantile)
{
	if (top_number(latency.now, "count") < top_number(latency.before, "count"))
		latency.before = NULL; /* The store was opened again. */
	double rank = quantile * span_rise(latency, "count"), floor_s = 0, below = 0;
	if (rank <= 0)
		return json_null();
	for (size_t i = 0; i < json_array_size(json_object_get(latency.now, "buckets")); i++) {
		double bound_s = view_bucket(latency.now, i, 0);
		double within = view_bucket(latency.now, i, 1) - view_bucket(latency.before, i, 1);
		if (within >= rank)
			return json_real(floor_s + (bound_s - floor_s) * (rank - below) / (within - below));
		floor_s = bound_s;
		below = within;
	}
	return json_real(floor_s);
}

static json_t *view_tier(struct span tier)
{
	json_t *view = json_object();
	view_copy(view, tier.now,
		  FIELDS("name", "used_bytes", "capacity_bytes", "healthy", "full", "errors",
			 "estimated_cost"));
	view_add_rates(
		view, tier,
		FIELDS("opens", "opened_bytes", "served_bytes", "read_bytes", "written_bytes", "requests"));
	struct span device = span_enter(tier, "device"), latency = span_enter(tier, "read_latency");
	if (device.before && device.now) /* The kernel's count began at boot. */
		json_object_set_new(view, "device_busy",
				    view_share(span_rise(device, "busy_s"), tier.seconds));
	if (latency.now) {
		struct span total = {NULL, latency.now};
		json_object_update_new(view, json_pack("{so,so,so,so}", "p50_s", view_quantile(latency, 0.5),
						       "p99_s", view_quantile(latency, 0.99), "total_p50_s",
						       view_quantile(total, 0.5), "total_p99_s",
						       view_quantile(total, 0.99)));
	}
	return view;
}

/* The status keeps it apart from the tiers, as it serves chunks and not opens. */
static void view_add_shared(json_t *tiers, struct span shared)
{
	if (!shared.now)
		return;
	json_t *view = view_tier(shared);
	double hits = span_rise(shared, "hits");
	json_object_set_new(view, "hit_ratio", view_share(hits, hits + span_rise(shared, "misses")));
	json_array_insert_new(tiers, json_array_size(tiers) - 1, view);
}

static json_t *view_dataset(struct span dataset)
{
	json_t *view = json_object();
	double opens = span_rise(dataset, "opens"), served_bytes = span_rise(dataset, "served_bytes");
	view_copy(view, dataset.now, FIELDS("name", "opens", "opened_bytes", "served_bytes"));
	view_add_rates(view, dataset, FIELDS("opens", "opened_bytes", "served_bytes"));
	json_object_set_new(view, "hit_ratio", view_share(opens - span_rise(dataset, "cold_opens"), opens));
	json_object_set_new(view, "byte_hit_ratio",
			    view_share(served_bytes - span_rise(dataset, "cold_served_bytes"), served_bytes));
	return view;
}

static json_t *view_waits(struct span job)
{
	json_t *view = json_object();
	view_copy(view, job.now, FIELDS("name", "command", "uid", "waiting", "waited_s"));
	json_object_set_new(view, "wait_share", view_share(span_rise(job, "waited_s"), job.seconds));
	return view;
}

/* The largest first, by the first of `keys` that differs. */
static int view_compare(const void *a, const void *b, void *keys)
{
	for (const char *const *key = keys; *key; key++) {
		double one = top_number(a, *key), other = top_number(b, *key);
		if (one != other)
			return one < other ? 1 : -1;
	}
	return 0;
}

static void view_add_list(json_t *view, struct span status, const char *field,
			  json_t *(*make)(struct span row), const char *const *keys)
{
	struct span list = span_enter(status, field);
	if (!list.now)
		return;
	GList *rows = NULL;
	for (size_t i = json_array_size(list.now); i > 0; i--)
		rows = g_list_prepend(rows, make(span_row(list, i - 1)));
	json_t *array = json_array();
	for (rows = g_list_sort_with_data(rows, view_compare, (void *)keys); rows;
	     rows = g_list_delete_link(rows, rows))
		json_array_append_new(array, rows->data);
	json_object_set_new(view, field, array);
}

static json_t *view_hit_ratio(struct span tiers, const char *field)
{
	double hits = 0, all = 0;
	for (size_t i = 0; i < json_array_size(tiers.now); i++) {
		struct span tier = span_row(tiers, i);
		all += span_rise(tier, field);
		hits += json_object_get(tier.now, "requests") ? 0 : span_rise(tier, field);
	}
	return view_share(hits, all);
}

json_t *top_view(const json_t *before, const json_t *now)
{
	if (client_number(before, "restarts") != client_number(now, "restarts") ||
	    top_number(before, "uptime_s") >= top_number(now, "uptime_s"))
		before = NULL;
	struct span status = {before, now, top_number(now, "uptime_s") - top_number(before, "uptime_s")};
	struct span migration = span_enter(status, "migration");
	json_t *view = json_pack("{sf,so,sO?,so}", "interval_s", status.seconds, "hit_ratio",
				 view_hit_ratio(span_enter(status, "tiers"), "opens"), "total_hit_ratio",
				 json_object_get(now, "hit_ratio"), "cold_wait",
				 view_waits(span_enter(status, "cold_wait")));
	json_object_update_new(view,
			       json_pack("{so,sO?}", "byte_hit_ratio",
					 view_hit_ratio(span_enter(status, "tiers"), "served_bytes"),
					 "total_byte_hit_ratio", json_object_get(now, "byte_hit_ratio")));
	view_copy(view, now,
		  FIELDS("mountpoint", "uptime_s", "passthrough", "unflushed_bytes", "unflushed_files",
			 "unflushed_age_s", "queued_changes", "failing_count"));
	const json_t *advice = json_object_get(now, "pack_advice");
	if (advice && client_number(advice, "age_s") < ADVICE_SHOWN_S)
		view_copy(view, now, FIELDS("pack_advice"));
	view_add_rates(view, migration, FIELDS("promoted_bytes", "demoted_bytes"));
	json_object_set_new(view, "efficiency",
			    view_share(top_number(migration.now, "reread_bytes"),
				       top_number(migration.now, "promoted_bytes")));
	view_add_list(view, status, "tiers", view_tier, (const char *const[]){NULL});
	view_add_shared(json_object_get(view, "tiers"), span_enter(status, "shared"));
	view_add_list(view, status, "datasets", view_dataset,
		      FIELDS("served_bytes_per_s", "opened_bytes_per_s", "opens_per_s", "served_bytes",
			     "opened_bytes"));
	view_add_list(view, status, "jobs", view_waits, FIELDS("wait_share", "waited_s"));
	return view;
}
