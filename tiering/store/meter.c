#include "store/meter.h"

#include "base/clock.h"
#include "store/store.h"

#include <glib.h>

static const char *const method_names[METER_METHODS] = {"GET", "HEAD", "LIST", "PUT", "POST", "DELETE"};

/* The longest read that a bucket takes. */
static int64_t meter_bound_ns(unsigned bucket)
{
	static const int64_t steps[] = {1, 2, 3, 5, 7};
	int64_t bound_ns = NS_PER_MS / 10;
	for (; bucket >= G_N_ELEMENTS(steps); bucket -= G_N_ELEMENTS(steps))
		bound_ns *= 10;
	return bound_ns * steps[bucket];
}

/* Some failures are answers: the store works, and says no. */
static int meter_note(struct store *store, int result)
{
	if (result < 0 && result != -ENOENT && result != -ESTALE && result != -ECANCELED &&
	    result != -ENOTEMPTY && result != -ENOTDIR && result != -EAGAIN)
		tally_add(&store->meter.errors, 1);
	return result;
}

static void meter_note_read(struct meter *meter, int64_t began_ns, uint64_t bytes)
{
	int64_t took_ns = clock_steady_ns() - began_ns;
	unsigned bucket = 0;
	while (bucket < METER_BUCKETS - 1 && took_ns > meter_bound_ns(bucket))
		bucket++;
	tally_add(&meter->reads[bucket], 1);
	tally_add(&meter->read_ns, (uint64_t)took_ns);
	tally_add(&meter->received_bytes, bytes);
}

static int meter_read(struct store *store, const char *key, const char *version, uint64_t offset_bytes,
		      void *buf, size_t bytes, struct object *ret, struct error *err)
{
	int64_t began_ns = clock_steady_ns();
	int r = store->meter.inner->read(store, key, version, offset_bytes, buf, bytes, ret, err);
	if (r == 0)
		meter_note_read(&store->meter, began_ns, bytes);
	return meter_note(store, r);
}

static int meter_read_any(struct store *store, const char *key, void *buf, size_t bytes, struct object *ret,
			  struct error *err)
{
	int64_t began_ns = clock_steady_ns();
	int r = store->meter.inner->read_any(store, key, buf, bytes, ret, err);
	if (r == 0)
		meter_note_read(&store->meter, began_ns, MIN(bytes, ret->size_bytes));
	return meter_note(store, r);
}

struct paging {
	store_page_fn *page;
	void *arg;
	int result;
};

static int meter_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct paging *paging = arg;
	return paging->result = paging->page(paging->arg, entries, count);
}

static int meter_list(struct store *store, const char *directory_key, store_page_fn *page, void *arg,
		      struct object *ret_marker, struct error *err)
{
	struct paging paging = {page, arg, 0};
	int r = store->meter.inner->list(store, directory_key, meter_page, &paging, ret_marker, err);
	return paging.result < 0 ? r : meter_note(store, r); /* The caller may have ended it. */
}

static int meter_stat(struct store *store, const char *key, struct object *ret,
		      struct store_details *ret_details, struct error *err)
{
	return meter_note(store, store->meter.inner->stat(store, key, ret, ret_details, err));
}

static int meter_put(struct store *store, const struct store_change *change,
		     const struct store_source *source, struct object *ret, struct error *err)
{
	int r = store->meter.inner->put(store, change, source, ret, err);
	if (r == 0 && source)
		tally_add(&store->meter.sent_bytes,
			  source->size_bytes - (source->prefix ? source->prefix->reused_bytes : 0));
	return meter_note(store, r);
}

static int meter_copy(struct store *store, const struct store_change *change, const char *from_key,
		      const struct object *from, bool moving, struct object *ret, struct error *err)
{
	return meter_note(store, store->meter.inner->copy(store, change, from_key, from, moving, ret, err));
}

static void meter_remove(struct store *store, struct store_removal *removals, size_t count, struct error *err)
{
	store->meter.inner->remove(store, removals, count, err);
	for (size_t i = 0; i < count; i++)
		meter_note(store, removals[i].result);
}

static int meter_check(struct store *store, struct error *err)
{
	return meter_note(store, store->meter.inner->check(store, err));
}

void meter_install(struct store *store)
{
	struct store_ops *ops = &store->metered_ops;
	store->meter.inner = store->ops;
	*ops = *store->ops;
	ops->read = meter_read;
	ops->read_any = meter_read_any;
	ops->list = meter_list;
	ops->stat = meter_stat;
	ops->put = meter_put;
	ops->copy = meter_copy;
	ops->remove = meter_remove;
	ops->check = meter_check;
	store->ops = ops;
}

void meter_note_exchange(struct meter *meter, const char *method, bool has_key, int64_t server_s)
{
	if (!has_key && g_str_equal(method, "GET"))
		method = "LIST";
	for (int each = 0; each < METER_METHODS; each++)
		if (g_str_equal(method, method_names[each]))
			tally_add(&meter->methods[each], 1);
	if (server_s >= 0) {
		meter->ahead_s = clock_wall_ns() / NS_PER_S - server_s;
		meter->dated = true;
	}
}

static json_t *meter_describe_latency(const struct meter *meter)
{
	json_t *buckets = json_array();
	json_int_t count = 0;
	for (unsigned bucket = 0; bucket < METER_BUCKETS; bucket++) {
		count += tally_get(&meter->reads[bucket]);
		if (bucket < METER_BUCKETS - 1)
			json_array_append_new(
				buckets, json_pack("[fI]", (double)meter_bound_ns(bucket) / NS_PER_S, count));
	}
	return json_pack("{sI,sf,so}", "count", count, "sum_s", (double)tally_get(&meter->read_ns) / NS_PER_S,
			 "buckets", buckets);
}

/* Deletes are free, and a listing costs as much as a PUT. */
static double meter_cost(const struct meter *meter, const struct prices *prices)
{
	const tally_t *sent = meter->methods;
	json_int_t gets = tally_get(&sent[METER_GET]) + tally_get(&sent[METER_HEAD]);
	json_int_t puts =
		tally_get(&sent[METER_LIST]) + tally_get(&sent[METER_PUT]) + tally_get(&sent[METER_POST]);
	return prices_cost(prices, (uint64_t)gets, (uint64_t)puts,
			   (uint64_t)tally_get(&meter->received_bytes));
}

void meter_describe(struct store *store, const struct prices *prices, json_t *object)
{
	const struct meter *meter = &store->meter;
	json_object_update_new(object, json_pack("{sI,sI,sI,sI,so}", "requests", tally_get(&store->requests),
						 "errors", tally_get(&meter->errors), "received_bytes",
						 tally_get(&meter->received_bytes), "sent_bytes",
						 tally_get(&meter->sent_bytes), "read_latency",
						 meter_describe_latency(meter)));
	if (store->ops->describe)
		json_object_set_new(object, "server", store->ops->describe(store));
	if (!store->remote)
		return;
	json_t *methods = json_object();
	for (int each = 0; each < METER_METHODS; each++)
		json_object_set_new(methods, method_names[each],
				    json_integer(tally_get(&meter->methods[each])));
	json_object_set_new(object, "s3_requests", methods);
	if (prices)
		json_object_set_new(object, "estimated_cost", json_real(meter_cost(meter, prices)));
	if (meter->dated)
		json_object_set_new(object, "clock_ahead_s", json_integer(meter->ahead_s));
}
