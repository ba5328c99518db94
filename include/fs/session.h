/* session: libfuse on a connection that may be older than this process, with passthrough added. */
#pragma once

#include "fs/filesystem.h"

#define SESSION_WRITE_BYTES (1U << 20)
#define SESSION_REQUEST_BYTES (SESSION_WRITE_BYTES + 4096)

/* Takes `device`. */
int session_open(struct filesystem *fs, int device, struct error *err);
void session_close(struct filesystem *fs);
bool session_is_for_root_only(const struct filesystem *fs);

/* The tiers' hooks, with the filesystem as `arg`. */
int session_attach(void *arg, int fd);
void session_detach(void *arg, int backing_id);

/* The threads that take requests. If the mount ends they raise SIGTERM. */
void loop_start(struct filesystem *fs);
/* Returns once no thread is in a request. */
void loop_stop(struct filesystem *fs);
/* False if every thread has been in the same request since the last call, and no more may start. */
bool loop_is_alive(struct filesystem *fs);
