/* freeze: making a version of a live tree, and deleting one. These block. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"
#include "manifest/version_header.h"

/* Freezes the live tree that `header` names. Sets the header's totals. */
int dataset_create(struct engine *engine, struct version_header *header, struct progress *progress,
		   struct error *err);
/* Says in progress->note if its bytes could not be freed yet. */
int dataset_delete(struct engine *engine, const char *dataset, const char *name, struct progress *progress,
		   struct error *err);
