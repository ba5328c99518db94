#include "timeout.h"

#include "base/clock.h"
#include "base/units.h"

#include <string.h>

/* How long `space` waits for a fresh figure before it gives the last one. A FUSE thread may be asking. */
#define SPACE_PATIENCE_NS (50 * NS_PER_MS)
#define LOOK_NS_MAX (500 * NS_PER_MS)

struct timeout {
	struct store_ops ops;
	const struct store_ops *inner;
	int64_t stall_ns, outage_ns;

	pthread_mutex_t lock; /* For the rest, and for each request's state. */
	pthread_cond_t probed;
	int64_t probe_ns; /* When the probe that is under way began, or 0. */
	unsigned abandoned;
	bool closed; /* The last thread to return frees the store. */
	int space_result;
	uint64_t total_bytes, free_bytes;
};

/* One call. It owns all that its thread reads or writes. */
struct request {
	struct store *store;
	int (*run)(const struct store_ops *inner, struct request *request);
	bool changes;

	pthread_cond_t changed;
	bool done, abandoned;
	int (*callback)(struct request *request); /* Set while its thread waits for the caller to run it. */
	int result;                               /* The callback's, and at last the call's. */

	GStringChunk *strings;
	const char *key, *second; /* A version, or another key. */
	struct object object, expected, from, former_object;
	struct store_details details;
	bool describes; /* The caller wants the optional result. */
	struct buffer *buffer;
	uint64_t offset_bytes;
	struct store_change change;
	struct store_source source, *given_source;
	struct store_prefix prefix;
	struct store_former former;
	bool moving;
	struct store_removal *removals;
	size_t count;
	struct error err;

	/* The caller's own, for its callbacks; and their arguments. */
	const struct store_change *callers_change;
	store_page_fn *page;
	void *page_arg;
	struct object *callers_marker;
	const struct store_entry *entries;
	uint64_t sent_bytes;
};

static atomic_uint abandoned_in_all;

bool timeout_any_abandoned(void)
{
	return abandoned_in_all;
}

static struct timeout *timeout_of(struct store *store)
{
	return directory_of(store)->timeout;
}

static bool timeout_applies(struct store *store)
{
	return directory_of(store)->away || directory_of(store)->networked;
}

static struct request *request_new(struct store *store,
				   int (*run)(const struct store_ops *inner, struct request *request))
{
	struct request *request = g_new0(struct request, 1);
	request->store = store;
	request->run = run;
	request->strings = g_string_chunk_new(256);
	request->source.fd = -1;
	pthread_cond_init(&request->changed, NULL);
	return request;
}

static const char *request_keep(struct request *request, const char *text)
{
	return text ? g_string_chunk_insert(request->strings, text) : NULL;
}

static void request_free(struct request *request)
{
	scope_close(&request->source.fd);
	budget_give(request->buffer);
	g_string_chunk_free(request->strings);
	g_free(request->source.chunk_sums);
	g_free(request->removals);
	g_free(request);
}

/* NULL once it has been abandoned. */
static void request_free_scoped(struct request *const *request)
{
	if (*request)
		request_free(*request);
}
#define AUTO_REQUEST AUTO(request_free_scoped)

static bool timeout_is_unused(const struct timeout *timeout)
{
	return timeout->closed && !timeout->abandoned && !timeout->probe_ns;
}

static void timeout_free(struct store *store)
{
	g_autofree struct timeout *timeout = timeout_of(store);
	timeout->inner->close(store);
}

static void probe_run(struct store *store)
{
	struct timeout *timeout = timeout_of(store);
	uint64_t total_bytes = 0, free_bytes = 0;
	if (directory_of(store)->away) /* It has no descriptor to ask. */
		timeout->inner->check(store, NULL);
	int r = timeout->inner->space(store, &total_bytes, &free_bytes);
	pthread_mutex_lock(&timeout->lock);
	timeout->space_result = r;
	timeout->total_bytes = total_bytes;
	timeout->free_bytes = free_bytes;
	timeout->probe_ns = 0;
	pthread_cond_broadcast(&timeout->probed);
	bool unused = timeout_is_unused(timeout);
	pthread_mutex_unlock(&timeout->lock);
	if (unused)
		timeout_free(store);
}

static void request_run(struct request *request)
{
	struct store *store = request->store;
	struct timeout *timeout = timeout_of(store);
	int r = request->run(timeout->inner, request);
	{
		LOCKED(&timeout->lock);
		request->result = r;
		request->done = true;
		pthread_cond_broadcast(&request->changed);
		if (!request->abandoned)
			return;
	}
	request_free(request);
	pthread_mutex_lock(&timeout->lock);
	timeout->abandoned--;
	abandoned_in_all--;
	bool unused = timeout_is_unused(timeout);
	pthread_mutex_unlock(&timeout->lock);
	if (unused)
		timeout_free(store);
}

static void timeout_run_probe(void *store, void *unused)
{
	probe_run(store);
}

static void timeout_run_request(void *request, void *unused)
{
	request_run(request);
}

/* These outlive every store, since a thread that waits for a dead server cannot be joined. */
static GThreadPool *probe_threads, *request_threads;

static void timeout_make_threads(void)
{
	probe_threads = g_thread_pool_new(timeout_run_probe, NULL, -1, FALSE, NULL);
	request_threads = g_thread_pool_new(timeout_run_request, NULL, -1, FALSE, NULL);
}

/* This and the next need the lock. */
static void probe_start(struct store *store)
{
	struct timeout *timeout = timeout_of(store);
	if (timeout->probe_ns)
		return;
	timeout->probe_ns = clock_steady_ns();
	g_thread_pool_push(probe_threads, store, NULL);
}

/* How long ago the store stalled. Negative if it has not. */
static int64_t probe_overdue_ns(const struct timeout *timeout)
{
	return timeout->probe_ns ? clock_steady_ns() - timeout->probe_ns - timeout->stall_ns : -1;
}

static int timeout_fail(struct store *store, struct error *err)
{
	return error_set(err, -EHOSTUNREACH, "%s has not answered for over %s; is its server up?",
			 store->name, units_duration(timeout_of(store)->stall_ns).text);
}

int timeout_check_stalled(struct store *store, struct error *err)
{
	struct timeout *timeout = timeout_of(store);
	LOCKED(&timeout->lock);
	return timeout->abandoned || probe_overdue_ns(timeout) >= 0 ? timeout_fail(store, err) : 0;
}

/* Has the caller run `callback`. -ECANCELED if it has left. */
static int request_call_back(struct request *request, int (*callback)(struct request *request))
{
	struct timeout *timeout = timeout_of(request->store);
	LOCKED(&timeout->lock);
	if (request->abandoned)
		return -ECANCELED;
	request->callback = callback;
	pthread_cond_broadcast(&request->changed);
	while (request->callback)
		pthread_cond_wait(&request->changed, &timeout->lock);
	return request->result;
}

/* Returns once the request is done or wants a callback; or false, having abandoned it. */
static bool request_wait(struct request *request)
{
	struct store *store = request->store;
	struct timeout *timeout = timeout_of(store);
	int64_t look_ns = MIN(timeout->stall_ns / 4, LOOK_NS_MAX), began_ns = clock_steady_ns();
	LOCKED(&timeout->lock);
	while (!request->done && !request->callback) {
		if (probe_overdue_ns(timeout) >=
		    (request->changes && !store->stopping ? timeout->outage_ns : 0)) {
			request->abandoned = true;
			timeout->abandoned++;
			abandoned_in_all++;
			return false;
		}
		if (clock_steady_ns() - began_ns >= look_ns)
			probe_start(store);
		clock_wait(&request->changed, &timeout->lock, look_ns);
	}
	return true;
}

/* Clears *held if the request is abandoned. */
static int request_send(struct request **held, struct error *err)
{
	struct request *request = *held;
	struct store *store = request->store;
	struct timeout *timeout = timeout_of(store);
	TRY(timeout_check_stalled(store, err));
	g_thread_pool_push(request_threads, request, NULL);
	while (request_wait(request)) {
		if (request->done) {
			if (err && *request->err.text)
				*err = request->err;
			return request->result;
		}
		int r = request->callback(request);
		LOCKED(&timeout->lock);
		request->result = r;
		request->callback = NULL;
		pthread_cond_broadcast(&request->changed);
	}
	*held = NULL;
	return timeout_fail(store, err);
}

static int run_read(const struct store_ops *inner, struct request *request)
{
	struct buffer *buffer = request->buffer;
	return inner->read(request->store, request->key, request->second, request->offset_bytes, buffer->data,
			   buffer->bytes, request->describes ? &request->object : NULL, &request->err);
}

static int timeout_read(struct store *store, const char *key, const char *version, uint64_t offset_bytes,
			void *buf, size_t bytes, struct object *ret, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_of(store)->inner->read(store, key, version, offset_bytes, buf, bytes, ret,
						      err);
	AUTO_REQUEST struct request *request = request_new(store, run_read);
	request->key = request_keep(request, key);
	request->second = request_keep(request, version);
	request->offset_bytes = offset_bytes;
	request->describes = ret;
	request->buffer = budget_take(directory_of(store)->budget, bytes, BUDGET_DEMAND);
	TRY(request_send(&request, err));
	if (bytes)
		memcpy(buf, request->buffer->data, bytes);
	if (ret)
		*ret = request->object;
	return 0;
}

static int run_read_any(const struct store_ops *inner, struct request *request)
{
	return inner->read_any(request->store, request->key, request->buffer->data, request->buffer->bytes,
			       &request->object, &request->err);
}

static int timeout_read_any(struct store *store, const char *key, void *buf, size_t bytes, struct object *ret,
			    struct error *err)
{
	if (!timeout_applies(store))
		return timeout_of(store)->inner->read_any(store, key, buf, bytes, ret, err);
	AUTO_REQUEST struct request *request = request_new(store, run_read_any);
	request->key = request_keep(request, key);
	request->buffer = budget_take(directory_of(store)->budget, bytes, BUDGET_DEMAND);
	TRY(request_send(&request, err));
	*ret = request->object;
	memcpy(buf, request->buffer->data, MIN(bytes, ret->size_bytes));
	return 0;
}

static int give_page(struct request *request)
{
	if (request->callers_marker)
		*request->callers_marker = request->object;
	return request->page(request->page_arg, request->entries, request->count);
}

static int forward_page(void *arg, const struct store_entry *entries, size_t count)
{
	struct request *request = arg;
	request->entries = entries;
	request->count = count;
	return request_call_back(request, give_page);
}

static int run_list(const struct store_ops *inner, struct request *request)
{
	return inner->list(request->store, request->key, forward_page, request,
			   request->callers_marker ? &request->object : NULL, &request->err);
}

static int timeout_list(struct store *store, const char *key, store_page_fn *page, void *arg,
			struct object *ret_marker, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_of(store)->inner->list(store, key, page, arg, ret_marker, err);
	AUTO_REQUEST struct request *request = request_new(store, run_list);
	request->key = request_keep(request, key);
	request->page = page;
	request->page_arg = arg;
	request->callers_marker = ret_marker;
	TRY(request_send(&request, err));
	if (ret_marker)
		*ret_marker = request->object;
	return 0;
}

static int run_stat(const struct store_ops *inner, struct request *request)
{
	return inner->stat(request->store, request->key, &request->object,
			   request->describes ? &request->details : NULL, &request->err);
}

static int timeout_stat(struct store *store, const char *key, struct object *ret,
			struct store_details *ret_details, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_of(store)->inner->stat(store, key, ret, ret_details, err);
	AUTO_REQUEST struct request *request = request_new(store, run_stat);
	request->key = request_keep(request, key);
	request->describes = ret_details;
	TRY(request_send(&request, err));
	*ret = request->object;
	if (ret_details)
		*ret_details = request->details;
	return 0;
}

static int ask_to_proceed(struct request *request)
{
	const struct store_change *change = request->callers_change;
	return !change->proceed || change->proceed(change->arg, request->sent_bytes) ? 0 : -ECANCELED;
}

static bool forward_proceed(void *arg, uint64_t sent_bytes)
{
	struct request *request = arg;
	request->sent_bytes = sent_bytes;
	return request_call_back(request, ask_to_proceed) == 0;
}

static void request_keep_change(struct request *request, const struct store_change *change)
{
	request->changes = true;
	request->callers_change = change;
	request->change = *change;
	request->change.key = request_keep(request, change->key);
	request->change.write_id = request_keep(request, change->write_id);
	request->change.storage_class = NULL;
	request->change.proceed = forward_proceed;
	request->change.arg = request;
	if (change->expected) {
		request->expected = *change->expected;
		request->change.expected = &request->expected;
	}
	if (change->former) {
		request->former_object = *change->former->object;
		request->former = *change->former;
		request->former.key = request_keep(request, change->former->key);
		request->former.object = &request->former_object;
		request->change.former = &request->former;
	}
}

static int request_send_change(struct request **held, struct object *ret, struct error *err)
{
	struct store_former *former = (*held)->callers_change->former;
	int r = request_send(held, err);
	if (*held && former) {
		former->changed = (*held)->former.changed;
		former->now = (*held)->former.now;
	}
	if (*held && r == 0)
		*ret = (*held)->object;
	return r;
}

static size_t source_sums_bytes(const struct store_source *source)
{
	return (source->size_bytes + CHUNK_BYTES - 1) / CHUNK_BYTES * sizeof(struct checksum);
}

static int request_keep_source(struct request *request, const struct store_source *source, struct error *err)
{
	struct store_source *kept = request->given_source = &request->source;
	kept->size_bytes = source->size_bytes;
	kept->target = request_keep(request, source->target);
	if (source->chunk_sums)
		kept->chunk_sums = g_memdup2(source->chunk_sums, source_sums_bytes(source));
	if (source->prefix) {
		request->from = *source->prefix->object;
		request->prefix = *source->prefix;
		request->prefix.key = request_keep(request, source->prefix->key);
		request->prefix.write_id = request_keep(request, source->prefix->write_id);
		request->prefix.object = &request->from;
		kept->prefix = &request->prefix;
	}
	if (source->data) {
		request->buffer =
			budget_take(directory_of(request->store)->budget, source->size_bytes, BUDGET_DEMAND);
		kept->data = memcpy(request->buffer->data, source->data, source->size_bytes);
	} else if (S_ISREG(request->change.attributes.mode) && source->fd >= 0 &&
		   (kept->fd = fcntl(source->fd, F_DUPFD_CLOEXEC, 0)) < 0) {
		return error_sys(err, -errno, "cannot write %s/%s", request->store->name,
				 request->change.key);
	}
	return 0;
}

static int run_put(const struct store_ops *inner, struct request *request)
{
	return inner->put(request->store, &request->change, request->given_source, &request->object,
			  &request->err);
}

static int timeout_put(struct store *store, const struct store_change *change,
		       const struct store_source *source, struct object *ret, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_of(store)->inner->put(store, change, source, ret, err);
	AUTO_REQUEST struct request *request = request_new(store, run_put);
	request_keep_change(request, change);
	if (source)
		TRY(request_keep_source(request, source, err));
	TRY(request_send_change(&request, ret, err));
	if (request->source.prefix)
		source->prefix->reused_bytes = request->prefix.reused_bytes;
	if (request->source.chunk_sums)
		memcpy(source->chunk_sums, request->source.chunk_sums, source_sums_bytes(source));
	return 0;
}

static int run_copy(const struct store_ops *inner, struct request *request)
{
	return inner->copy(request->store, &request->change, request->key, &request->from, request->moving,
			   &request->object, &request->err);
}

static int timeout_copy(struct store *store, const struct store_change *change, const char *from_key,
			const struct object *from, bool moving, struct object *ret, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_of(store)->inner->copy(store, change, from_key, from, moving, ret, err);
	AUTO_REQUEST struct request *request = request_new(store, run_copy);
	request_keep_change(request, change);
	request->key = request_keep(request, from_key);
	request->from = *from;
	request->moving = moving;
	return request_send_change(&request, ret, err);
}

static int run_rename(const struct store_ops *inner, struct request *request)
{
	return inner->rename(request->store, request->key, request->second, &request->err);
}

static int timeout_rename(struct store *store, const char *from_key, const char *to_key, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_of(store)->inner->rename(store, from_key, to_key, err);
	AUTO_REQUEST struct request *request = request_new(store, run_rename);
	request->changes = true;
	request->key = request_keep(request, from_key);
	request->second = request_keep(request, to_key);
	return request_send(&request, err);
}

static int run_remove(const struct store_ops *inner, struct request *request)
{
	inner->remove(request->store, request->removals, request->count, &request->err);
	return 0;
}

static void timeout_remove(struct store *store, struct store_removal *removals, size_t count,
			   struct error *err)
{
	if (!timeout_applies(store)) {
		timeout_of(store)->inner->remove(store, removals, count, err);
		return;
	}
	AUTO_REQUEST struct request *request = request_new(store, run_remove);
	request->changes = true;
	request->count = count;
	request->removals = g_memdup2(removals, count * sizeof(*removals));
	for (size_t i = 0; i < count; i++)
		request->removals[i].key = request_keep(request, removals[i].key);
	int r = request_send(&request, err);
	for (size_t i = 0; i < count; i++)
		removals[i].result = r < 0 ? r : request->removals[i].result;
}

static int run_check(const struct store_ops *inner, struct request *request)
{
	return inner->check(request->store, &request->err);
}

static int timeout_check(struct store *store, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_of(store)->inner->check(store, err);
	AUTO_REQUEST struct request *request = request_new(store, run_check);
	return request_send(&request, err);
}

static int run_tidy(const struct store_ops *inner, struct request *request)
{
	return inner->tidy(request->store, &request->err);
}

static int timeout_tidy(struct store *store, struct error *err)
{
	if (!timeout_applies(store))
		return timeout_of(store)->inner->tidy(store, err);
	AUTO_REQUEST struct request *request = request_new(store, run_tidy);
	return request_send(&request, err);
}

static int timeout_space(struct store *store, uint64_t *ret_total_bytes, uint64_t *ret_free_bytes)
{
	struct timeout *timeout = timeout_of(store);
	if (!timeout_applies(store))
		return timeout->inner->space(store, ret_total_bytes, ret_free_bytes);
	LOCKED(&timeout->lock);
	probe_start(store);
	int64_t began_ns = timeout->probe_ns, left_ns;
	while (timeout->probe_ns == began_ns &&
	       (left_ns = began_ns + SPACE_PATIENCE_NS - clock_steady_ns()) > 0)
		clock_wait(&timeout->probed, &timeout->lock, left_ns);
	*ret_total_bytes = timeout->total_bytes;
	*ret_free_bytes = timeout->free_bytes;
	return timeout->space_result;
}

static void timeout_close(struct store *store)
{
	struct timeout *timeout = timeout_of(store);
	store->stopping = true;
	pthread_mutex_lock(&timeout->lock);
	timeout->closed = true;
	bool unused = timeout_is_unused(timeout);
	pthread_mutex_unlock(&timeout->lock);
	if (unused)
		timeout_free(store);
}

void timeout_install(struct directory *directory, const struct store_setup *setup)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, timeout_make_threads);
	struct store *store = &directory->store;
	struct timeout *timeout = directory->timeout = g_new(struct timeout, 1);
	*timeout = (struct timeout){
		.ops = *store->ops,
		.inner = store->ops,
		.stall_ns = setup->stall_ns,
		.outage_ns = setup->place->outage_ns,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.probed = PTHREAD_COND_INITIALIZER,
	};
	timeout->space_result = store->ops->space(store, &timeout->total_bytes, &timeout->free_bytes);
	timeout->ops.read = timeout_read;
	timeout->ops.read_any = timeout_read_any;
	timeout->ops.list = timeout_list;
	timeout->ops.stat = timeout_stat;
	timeout->ops.put = timeout_put;
	timeout->ops.copy = timeout_copy;
	timeout->ops.rename = timeout_rename;
	timeout->ops.remove = timeout_remove;
	timeout->ops.check = timeout_check;
	timeout->ops.tidy = timeout_tidy;
	timeout->ops.space = timeout_space;
	timeout->ops.close = timeout_close;
	store->ops = &timeout->ops;
}
