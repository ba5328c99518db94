/* work: something that runs once on a pool, however many ask for it or wait for it. */
#pragma once

#include "base/pool.h"
#include "engine.h"
#include "engine/call.h"

struct work;
typedef int work_fn(struct engine *engine, const struct work *work, struct error *err);

/* Two with the same function, id and name are one. */
struct work {
	work_fn *run;
	uint64_t id;
	const char *name; /* May be NULL. */
	struct pool *pool;
	enum urgency urgency;
	int64_t since_ns; /* Filled in: when it was first asked for. */
};

struct workqueue *workqueue_new(void);
void workqueue_free(struct workqueue *workqueue);
/* Starts it unless it is under way. A failure that nobody waits for is logged. */
void work_start(struct engine *engine, const struct work *work);
/* The same, and returns PARKED. */
int work_await(struct engine *engine, const struct work *work, struct waiter *waiter,
	       enum wait_reason reason);
