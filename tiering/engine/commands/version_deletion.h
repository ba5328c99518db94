/* version_deletion: `dataset delete`. It blocks. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

/* Says in progress->note if the version's bytes could not be freed yet. */
int dataset_delete(struct engine *engine, const char *dataset, const char *name, struct progress *progress,
		   struct error *err);
