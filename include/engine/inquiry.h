/* inquiry: questions about a mount. None waits for the cold tier. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct engine;

bool engine_is_read_only(struct engine *engine);
bool engine_is_stopping(struct engine *engine);
bool engine_cold_is_failing(struct engine *engine);
/* Returns once the index is free. Whatever deadlocks is soon holding that, or every thread. */
void engine_check_alive(struct engine *engine);

/* What passthrough depends on. */
bool engine_is_on_overlayfs(struct engine *engine);
bool engine_hot_has_leases(struct engine *engine);
/* A descriptor of some file on the hot tier, or -1. */
int engine_open_hot_sample(struct engine *engine);

/* The engine's part of `tierfs status`; paths of files only with `names`. */
json_t *engine_status(struct engine *engine, bool names);
/* What `tierfs where` shows. -ENODATA unless it is a regular file. */
int engine_where(struct engine *engine, uint64_t ino, json_t **ret);
