/* rpc: one command of fs/protocol.h, while it is carried out. */
#pragma once

#include "engine/progress.h"

#include <glib.h>

struct engine;

/* At most this many bytes of a trace are emitted at once, and only whole records. */
#define RPC_TRACE_BYTES 32768

struct rpc {
	struct progress progress;
	struct engine *engine;
	const char *mountpoint;
	const json_t *request;
	GArray *inodes;
	void (*emit_trace)(struct progress *progress, const void *data, size_t bytes);

	json_t *rows;       /* To be sent if it succeeds... */
	bool awaits_kernel; /* ...and with this, only once the kernel has heard what is stale. */
	struct error err;
};

static inline bool rpc_flag(const struct rpc *rpc, const char *name)
{
	return json_is_true(json_object_get(rpc->request, name));
}

#define rpc_refuse(rpc, code, ...) progress_refuse(&(rpc)->progress, &(rpc)->err, code, __VA_ARGS__)
