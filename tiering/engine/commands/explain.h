/* explain: why a file or tree is where it is. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Adds one row, which says where a file or tree is, how hot, under which rules, and what would move it. */
int explain_describe(struct engine *engine, uint64_t ino, json_t *rows, struct progress *progress,
		     struct error *err);
