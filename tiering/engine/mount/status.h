/* status: what `status` and `where` show. */
#pragma once

#include "engine/core/engine.h"

/* The tiers' part of `tierfs status`; paths of files only with `names`. */
json_t *status_of_mount(struct engine *engine, bool names);

/* -ENODATA unless it is a regular file. */
int status_of_file(struct engine *engine, uint64_t ino, json_t **ret);
