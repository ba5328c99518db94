#include "timeout.h"

#include "base/clock.h"
#include "base/pool.h"
#include "base/units.h"
#include "timeout_request.h"

/* How long `space` waits for a fresh figure before it gives the last one. A FUSE thread may be asking. */
#define SPACE_PATIENCE_NS (50 * NS_PER_MS)
#define LOOK_NS_MAX (500 * NS_PER_MS)
#define THREADS_MAX 16384 /* More than can ever be asking, so that a probe never queues. */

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

static atomic_uint abandoned_in_all;

bool timeout_any_abandoned(void)
{
	return abandoned_in_all;
}

static struct timeout *timeout_of(struct store *store)
{
	return directory_of(store)->timeout;
}

const struct store_ops *timeout_inner(struct store *store)
{
	return timeout_of(store)->inner;
}

bool timeout_applies(struct store *store)
{
	return directory_of(store)->away || directory_of(store)->networked;
}

struct timeout_request *timeout_request_new(struct store *store, int (*run)(const struct store_ops *inner,
									    struct timeout_request *request))
{
	struct timeout_request *request = g_new0(struct timeout_request, 1);
	request->store = store;
	request->run = run;
	request->strings = g_string_chunk_new(256);
	request->source.fd = -1;
	pthread_cond_init(&request->changed, NULL);
	return request;
}

const char *timeout_request_keep(struct timeout_request *request, const char *text)
{
	return text ? g_string_chunk_insert(request->strings, text) : NULL;
}

void timeout_request_free(struct timeout_request *request)
{
	scope_close(&request->source.fd);
	budget_give(request->buffer);
	g_string_chunk_free(request->strings);
	g_free(request->source.chunk_sums);
	g_free(request->removals);
	g_free(request);
}

static bool timeout_is_unused(const struct timeout *timeout)
{
	return timeout->closed && !timeout->abandoned && !timeout->probe_ns;
}

static void timeout_free(struct store *store)
{
	g_autofree struct timeout *timeout = timeout_of(store);
	timeout->inner->close(store);
}

static void probe_run(void *arg)
{
	struct store *store = arg;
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

static void request_run(void *arg)
{
	struct timeout_request *request = arg;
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
	timeout_request_free(request);
	pthread_mutex_lock(&timeout->lock);
	timeout->abandoned--;
	abandoned_in_all--;
	bool unused = timeout_is_unused(timeout);
	pthread_mutex_unlock(&timeout->lock);
	if (unused)
		timeout_free(store);
}

/* These outlive every store, since a thread that waits for a dead server cannot be joined. */
static struct pool *threads;

static void timeout_make_threads(void)
{
	threads = pool_new("cold", THREADS_MAX);
}

/* This and the next need the lock. */
static void probe_start(struct store *store)
{
	struct timeout *timeout = timeout_of(store);
	if (timeout->probe_ns)
		return;
	timeout->probe_ns = clock_steady_ns();
	pool_submit(threads, URGENCY_DEMAND, probe_run, store);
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

int timeout_request_call_back(struct timeout_request *request,
			      int (*callback)(struct timeout_request *request))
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
static bool request_wait(struct timeout_request *request)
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

int timeout_request_send(struct timeout_request **held, struct error *err)
{
	struct timeout_request *request = *held;
	struct store *store = request->store;
	struct timeout *timeout = timeout_of(store);
	TRY(timeout_check_stalled(store, err));
	pool_submit(threads, URGENCY_DEMAND, request_run, request);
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

struct store_ops *timeout_wrap(struct directory *directory, const struct store_setup *setup)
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
	timeout->ops.space = timeout_space;
	timeout->ops.close = timeout_close;
	store->ops = &timeout->ops;
	return &timeout->ops;
}
