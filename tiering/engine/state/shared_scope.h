/* shared_scope: which keys the rules give shared consistency. access/consistency.h acts on that. */
#pragma once

#include "engine/core/engine.h"

enum shared_scope {
	SHARED_NOWHERE,
	SHARED_BELOW, /* A directory that may lead to shared paths. It goes on working in an outage. */
	SHARED_HERE,
};

/* Costs one atomic load. */
bool consistency_in_use(struct engine *engine);

enum shared_scope consistency_of(struct engine *engine, const char *key);

/* The stricter of a file and a directory of that name. */
enum shared_scope consistency_of_name(struct engine *engine, const char *key);
