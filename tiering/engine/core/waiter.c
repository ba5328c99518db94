#include "waiter.h"

#include "base/scope.h"

int waiter_park(struct waiter *waiter, enum wait_reason reason, struct ticket **list)
{
	waiter->waited |= reason;
	struct ticket *ticket = waiter->park(waiter);
	ticket->next = *list;
	*list = ticket;
	return PARKED;
}

void tickets_wake(struct ticket *list, int result, const struct error *err)
{
	while (list) {
		struct ticket *ticket = list;
		list = ticket->next;
		ticket->wake(ticket, result, err);
	}
}

static struct ticket *blocking_waiter_park(struct waiter *waiter)
{
	return &((struct blocking_waiter *)waiter)->ticket;
}

bool waiter_blocks(const struct waiter *waiter)
{
	return waiter->park == blocking_waiter_park;
}

static void blocking_waiter_wake(struct ticket *ticket, int result, const struct error *err)
{
	struct blocking_waiter *blocking =
		(struct blocking_waiter *)((char *)ticket - offsetof(struct blocking_waiter, ticket));
	LOCKED(&blocking->lock);
	blocking->done = true;
	blocking->result = result;
	if (result < 0)
		blocking->err = *err;
	pthread_cond_signal(&blocking->woken);
}

void blocking_waiter_init(struct blocking_waiter *blocking)
{
	*blocking = (struct blocking_waiter){
		.waiter.park = blocking_waiter_park,
		.ticket.wake = blocking_waiter_wake,
		.lock = LOCK_OF_RANK(RANK_LEAF),
		.woken = PTHREAD_COND_INITIALIZER,
	};
}

bool blocking_waiter_again(struct blocking_waiter *blocking, int *result, struct error *err)
{
	if (*result != PARKED)
		return false;
	LOCKED(&blocking->lock);
	while (!blocking->done)
		pthread_cond_wait(&blocking->woken, &blocking->lock.mutex);
	blocking->done = false;
	*result = blocking->result;
	if (*result < 0)
		*err = blocking->err;
	return *result == 0;
}
