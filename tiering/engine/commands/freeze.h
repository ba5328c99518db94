/* freeze: making a version of a live tree. It blocks. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"
#include "manifest/version_header.h"

/* Freezes the live tree that `header` names. Sets the header's totals. */
int dataset_create(struct engine *engine, struct version_header *header, struct progress *progress,
		   struct error *err);
