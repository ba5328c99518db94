/* verify: checking a version's bytes in the cold tier. */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"
#include "engine/versions/version.h"

enum verdict_kind {
	VERIFIED_BY_CHECKSUM,
	VERIFIED_BY_ETAG,
	VERIFIED_NOT,
};

/* `fault` is NULL unless `kind` is VERIFIED_NOT. */
typedef void verdict_fn(struct progress *progress, const char *path, enum verdict_kind kind,
			const char *fault);

/* Checks each file in the cold tier, and tells `report` of it on the caller's thread. */
int dataset_verify(struct engine *engine, struct version *version, verdict_fn *report,
		   struct progress *progress, struct error *err);
