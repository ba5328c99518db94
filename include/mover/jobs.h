/* jobs: how a request waits for a tier without holding a thread (I6).
 *
 * A call that takes a waiter may return PARKED. It has then changed nothing and holds a ticket, which is
 * woken once, on another thread and with no lock held. After a result of 0 the caller makes the call again.
 */
#pragma once

#include "mover/tiers.h"

#define PARKED (-EINPROGRESS)

enum wait_reason {
	WAIT_LISTING = 1,
	WAIT_PROBE = 2,
	WAIT_FETCH = 4,
	WAIT_ROOM = 8,
	WAIT_DISK = 16,
	WAIT_CATALOG = 32,
	WAIT_STALE = 64, /* A wait has failed with -ESTALE. */
	/* Of cluster/consistency.h. A rename has two ends. */
	WAIT_CHECK = 1 << 7,
	WAIT_CHECK_SOURCE = 1 << 8,
	WAIT_PUBLISH = 1 << 9,
	WAIT_PUBLISH_SOURCE = 1 << 10,
};

struct ticket {
	void (*wake)(struct ticket *ticket, int result, const struct error *err);
	struct ticket *next;
};

struct waiter {
	struct ticket *(*park)(struct waiter *waiter);
	unsigned waited; /* The wait_reasons of this request so far; kept from one try to the next. */
};

/* Adds the waiter's ticket to `list`, and returns PARKED. */
int waiter_park(struct waiter *waiter, enum wait_reason reason, struct ticket **list);
void tickets_wake(struct ticket *list, int result, const struct error *err);

/* A waiter for threads that may block: `while (sleeper_again(&sleeper, &r, err))` after each call. */
struct sleeper {
	struct waiter waiter;
	struct ticket ticket;
	pthread_mutex_t lock;
	pthread_cond_t woken;
	bool done;
	int result;
	struct error err;
};
void sleeper_init(struct sleeper *sleeper);
/* If *result is PARKED, waits; then true to call again, or false with the failure in *result. */
bool sleeper_again(struct sleeper *sleeper, int *result, struct error *err);

struct job;
typedef int job_fn(struct tiers *tiers, const struct job *job, struct error *err);

/* Two jobs with the same function, id and name are one. */
struct job {
	job_fn *run;
	uint64_t id;
	const char *name; /* May be NULL. */
	struct pool *pool;
	enum priority priority;
	int64_t since_ns; /* Filled in: when it was first asked for. */
};

struct jobs *jobs_new(void);
void jobs_free(struct jobs *jobs);
/* Starts the job unless it is under way. A failure that nobody waits for is logged. */
void job_start(struct tiers *tiers, const struct job *job);
/* The same, and returns PARKED. */
int job_await(struct tiers *tiers, const struct job *job, struct waiter *waiter, enum wait_reason reason);
