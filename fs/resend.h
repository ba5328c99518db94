/* resend: a change takes effect once, though the worker dies before its reply and the kernel sends it again.
 *
 * A request that changes the namespace takes a slot in the open table, and writes its id to the same slot of
 * the index in the same batch as the change. It frees the slot once it has replied. So a new worker can tell
 * which of the requests that the kernel sends again have already taken effect.
 *
 * A kernel that cannot resend fails the request instead, and goes on believing in the names as they were. So
 * there the slot also holds the names, and the new worker has the kernel drop them.
 */
#pragma once

#include "request.h"

int resend_open(struct filesystem *fs, struct error *err);

void resend_close(struct filesystem *fs);

/* Call now and then: frees the slots of inherited requests that turn out to have been answered. */
void resend_expire(struct filesystem *fs);

/* Before and after a request runs. */
void resend_recall(struct request *request);

void resend_forget(struct request *request);

/* A call's issue_receipt. */
bool resend_issue_receipt(struct call *call, struct receipt *ret);
