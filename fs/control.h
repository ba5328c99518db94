/* control: the worker's side of protocol.h. */
#pragma once

#include "filesystem.h"

int control_open(struct filesystem *fs, struct error *err);
void control_start(struct filesystem *fs);
/* Cancels the orders under way, and waits for them. Call it after engine_stop(). */
void control_close(struct filesystem *fs);

bool control_allows(uint32_t uid);
/* The caller frees it. */
char *control_socket_path(const struct filesystem *fs);
