/* The shared tier's store, and whether it is well. */
#include "tier.h"

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"

#define TRIM_THREADS 4
#define REST_NS_MAX (30 * NS_PER_S)
#define REFUSAL_REST_NS (10 * NS_PER_S)

int shared_enter(struct shared *shared, struct store **ret, struct error *err)
{
	LOCKED(&shared->opening);
	struct store *store = shared->store;
	if (!store)
		TRY(store_open(&shared->setup, &store, err));
	LOCKED(&shared->lock);
	*ret = shared->store = store;
	store->stopping = shared->stopping;
	shared->users++;
	return 0;
}

void shared_leave(struct shared *shared)
{
	LOCKED(&shared->lock);
	shared->users--;
}

struct error shared_reword(const char *cause)
{
	struct error reworded;
	g_autoptr(GString) text = g_string_new(cause);
	g_string_replace(text, "[cold]", "[shared]", 0);
	g_string_replace(text, "the cold ", "the shared ", 0);
	error_set(&reworded, 0, "%s", text->str);
	return reworded;
}

void shared_fail(struct shared *shared, const char *cause)
{
	pthread_mutex_lock(&shared->lock);
	struct error noted = shared->cause = shared_reword(cause);
	bool news = !atomic_exchange(&shared->failing, true);
	if (news) { /* One that fails again and again is left alone for longer. */
		bool relapse = clock_steady_ns() - shared->failed_ns < 2 * REST_NS_MAX;
		shared->rest_ns = relapse ? CLAMP(2 * shared->rest_ns, NS_PER_S, REST_NS_MAX) : 0;
		shared->failed_ns = clock_steady_ns();
	}
	pthread_mutex_unlock(&shared->lock);
	if (news && !shared->stopping)
		log_warning("the shared tier is failing, so reads go to the cold tier: %s", noted.text);
}

bool shared_takes_writes(struct shared *shared)
{
	return !shared->refused_ns || clock_steady_ns() - shared->refused_ns > REFUSAL_REST_NS;
}

void shared_fail_write(struct shared *shared, int code, const char *cause)
{
	if (code != -ENOSPC && code != -EDQUOT && code != -EACCES && code != -EPERM && code != -EROFS) {
		shared_fail(shared, cause);
		return;
	}
	pthread_mutex_lock(&shared->lock);
	struct error noted = shared->cause = shared_reword(cause);
	pthread_mutex_unlock(&shared->lock);
	if (!atomic_exchange(&shared->refused_ns, clock_steady_ns()))
		log_warning("the shared tier takes nothing new: %s", noted.text);
}

/* A directory's filesystem may have been mounted anew. */
static void shared_forget_directory(struct shared *shared)
{
	LOCKED(&shared->opening);
	pthread_mutex_lock(&shared->lock);
	bool idle = shared->store && !shared->store->remote && !shared->users;
	struct store *store = idle ? g_steal_pointer(&shared->store) : NULL;
	shared->earlier_requests += store ? store->requests : 0;
	pthread_mutex_unlock(&shared->lock);
	if (store)
		store->ops->close(store);
}

static int shared_check(struct shared *shared, struct error *err)
{
	struct store *store;
	if (shared->failing)
		shared_forget_directory(shared);
	TRY(shared_enter(shared, &store, err));
	int64_t began_ns = clock_steady_ns();
	int r = store->ops->check(store, err);
	if (r == 0 && shared->failing && clock_steady_ns() - began_ns > shared->config->timeout_ns)
		r = error_set(err, -ETIMEDOUT, "%s takes over %s to answer", store->name,
			      units_duration(shared->config->timeout_ns).text);
	if (r == 0)
		store->ops->tidy(store, NULL);
	shared_leave(shared);
	return r;
}

static void shared_probe(void *arg)
{
	struct shared *shared = arg;
	struct error err;
	bool was_failing = shared->failing;
	if (shared_check(shared, &err) < 0)
		shared_fail(shared, err.text);
	else if (was_failing && atomic_exchange(&shared->failing, false))
		log_info("the shared tier works again");
	LOCKED(&shared->lock);
	shared->probing = false;
}

void shared_tick(struct shared *shared)
{
	LOCKED(&shared->lock);
	bool due =
		shared->failing ? clock_steady_ns() - shared->failed_ns >= shared->rest_ns : !shared->store;
	if (!due || shared->probing || shared->stopping)
		return;
	shared->probing = true;
	pool_submit(shared->pool, URGENCY_DEMAND, shared_probe, shared);
}

struct shared *shared_new(const struct config *config, struct budget *budget, const char *node)
{
	struct shared *shared = g_new(struct shared, 1);
	*shared = (struct shared){
		.config = &config->shared,
		/* Nodes may mount one directory at different paths, and its versions name the inode. */
		.cold_name = g_strdup(config_cold_is_s3(config) ? config->cold.path : ""),
		.state_path = g_build_filename(config->index_path, "store", "shared", NULL),
		.pool = pool_new("shared", config->shared.place.connections),
		.trim_pool = pool_new("trim", TRIM_THREADS),
		.opening = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.stored = PTHREAD_COND_INITIALIZER,
		.failed_ns = -2 * REST_NS_MAX,
	};
	while (g_str_has_suffix(shared->cold_name, "/"))
		shared->cold_name[strlen(shared->cold_name) - 1] = '\0';
	shared->setup = (struct store_setup){&config->shared.place, budget, node, shared->state_path,
					     .stall_ns = config->stall_ns};
	trim_init(shared);
	return shared;
}

void shared_stop(struct shared *shared)
{
	LOCKED(&shared->lock);
	shared->stopping = true;
	if (shared->store)
		shared->store->stopping = true;
}

void shared_free(struct shared *shared)
{
	pool_free(shared->pool);
	pool_free(shared->trim_pool);
	if (shared->store)
		shared->store->ops->close(shared->store);
	g_free(shared->cold_name);
	g_free(shared->state_path);
	g_free(shared);
}

json_t *shared_describe(struct shared *shared)
{
	LOCKED(&shared->lock);
	bool healthy = !shared->failing && !shared->refused_ns;
	g_autofree char *path = text_escape(shared->config->place.path);
	g_autofree char *cause = healthy ? NULL : text_escape(shared->cause.text);
	uint64_t requests = shared->earlier_requests + (shared->store ? shared->store->requests : 0);
	json_t *object = json_pack(
		"{ss,ss,sI,sb,ss*,sI,sI,sI,sI,sI,sI,sI,sI}", "name", "shared", "path", path, "capacity_bytes",
		(json_int_t)shared->config->capacity_bytes, "healthy", healthy, "error", cause, "hits",
		(json_int_t)shared->hits, "misses", (json_int_t)shared->misses, "waits",
		(json_int_t)shared->waits, "damaged", (json_int_t)shared->damaged, "read_bytes",
		(json_int_t)shared->read_bytes, "written_bytes", (json_int_t)shared->written_bytes,
		"evicted_bytes", (json_int_t)shared->evicted_bytes, "requests", (json_int_t)requests);
	json_t *metered = json_object();
	if (shared->store)
		meter_describe(shared->store, NULL, metered);
	json_object_update_missing_new(object, metered);
	return object;
}
