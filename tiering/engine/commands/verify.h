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

/* Checks each file in the cold tier, and tells `report` of it on the caller's thread. */
int dataset_verify(struct engine *engine, struct version *version,
		   void (*report)(struct progress *progress, const char *path, enum verdict_kind kind,
				  const char *fault),
		   struct progress *progress, struct error *err);
