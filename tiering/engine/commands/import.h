/* import: storing the version in a bundle. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Stores the version in a bundle that has been verified. -EALREADY if it is there. */
int dataset_import(struct engine *engine, const char *path, struct progress *progress, struct error *err);
