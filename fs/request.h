/* request: one request from the kernel, from its arrival to its reply.
 *
 * An operation that must wait for a tier returns PARKED, having changed nothing. The request is then kept
 * as the kernel sent it, and run again from the start when the wait is over (I6).
 */
#pragma once

#include "engine/call.h"
#include "filesystem.h"
#include "fs/kernel.h"

#include <fuse_lowlevel.h>

/* What an operation returns if it has sent its own reply. */
#define REPLIED 1

struct request {
	struct call call;
	struct filesystem *fs;
	const struct fuse_in_header *header;
	fuse_req_t req;
	int change_slot; /* Or -1. */
	struct parked *parked;
};

void requests_open(struct filesystem *fs);
/* Returns once no parked request is running, and none will. The kernel sends them to the next worker. */
void requests_stop(struct filesystem *fs);
/* A kernel that cannot resend has them fail, so this comes first: it gives them a while to finish. */
void requests_finish(struct filesystem *fs);
/* Call once the engine holds no more tickets. */
void requests_close(struct filesystem *fs);
/* Fails parked requests whose callers are being killed or interrupted. Call it several times a second. */
void requests_interrupt(struct filesystem *fs);

void request_run(struct filesystem *fs, const struct fuse_in_header *header);

/* The request that this thread is running. */
struct request *request_of(fuse_req_t req);
static inline struct call *call_of(fuse_req_t req)
{
	return &request_of(req)->call;
}

/* Ends an operation with 0, REPLIED, PARKED or a failure, which it logs if `err` describes it. */
void request_end(fuse_req_t req, int result);

static inline uint64_t request_unique(const struct request *request)
{
	return request->header->unique & ~KERNEL_RESENT;
}

/* For flags that libfuse does not pass on. */
static inline const void *request_body(const struct request *request)
{
	return request->header + 1;
}
