/* waiter: parking a call until something has happened, and waking it. See engine/call.h. */
#pragma once

#include "base/lock.h"
#include "engine/call.h"

/* A waiter for threads that may block: `while (blocking_waiter_again(&waiter, &r, err))` after each call. */
struct blocking_waiter {
	struct waiter waiter;
	struct ticket ticket;
	struct lock lock;
	pthread_cond_t woken;
	bool done;
	int result;
	struct error err;
};

/* Adds the waiter's ticket to `list`, and returns PARKED. */
int waiter_park(struct waiter *waiter, enum wait_reason reason, struct ticket **list);

void tickets_wake(struct ticket *list, int result, const struct error *err);

void blocking_waiter_init(struct blocking_waiter *blocking);

/* If *result is PARKED, waits; then true to call again, or false with the failure in *result. */
bool blocking_waiter_again(struct blocking_waiter *blocking, int *result, struct error *err);

/* Whether it is part of a blocking waiter. */
bool waiter_blocks(const struct waiter *waiter);
