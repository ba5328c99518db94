/* import: storing the version in a bundle. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Stores the version in a bundle that has been verified. -EALREADY if it is there. It is packed if
 * `pack` says so, or if it takes files from a version that is. */
int dataset_import(struct engine *engine, const char *path, bool pack, struct progress *progress,
		   struct error *err);
