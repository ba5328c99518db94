/* session: libfuse on a connection that may be older than this process, with passthrough added. */
#pragma once

#include "filesystem.h"

#define SESSION_WRITE_BYTES (1U << 20)
#define SESSION_REQUEST_BYTES (SESSION_WRITE_BYTES + 4096)

/* Takes `device`. */
int session_open(struct filesystem *fs, int device, struct error *err);
void session_close(struct filesystem *fs);

/* The engine's hooks, with the filesystem as `arg`. */
int session_attach(void *arg, int fd);
bool session_passes_through(void *arg);
void session_detach(void *arg, int backing_id);
