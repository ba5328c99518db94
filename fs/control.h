/* control: the worker's side of protocol.h. */
#pragma once

#include "engine/caller.h"
#include "filesystem.h"

/* Connections at once: of one user, and of all. Operators have their own. */
#define CONTROL_USER_MAX 16
#define CONTROL_USERS_MAX 512

int control_open(struct filesystem *fs, struct error *err);
void control_start(struct filesystem *fs);
/* Cancels the orders under way, and waits for them. Call it after engine_stop(). */
void control_close(struct filesystem *fs);

/* Returns the client's end of a new connection, or -EAGAIN past a limit. It never waits. */
int control_connect_user(struct filesystem *fs, const struct caller *who);

/* Whether it is an operator's. */
bool control_allows(uint32_t uid);
/* The caller frees it. */
char *control_socket_path(const struct filesystem *fs);
