/* manifest_cache: the loaded versions' local files, which last from one mount to the next. */
#pragma once

#include "version.h"

struct catalog;

#define MANIFEST_CACHE_FORMAT 1

/* The caller frees it. */
char *manifest_cache_stem(const struct catalog *catalog, uint64_t slot);

int manifest_cache_load_all(struct catalog *catalog, struct error *err);

/* Needs no lock. Does nothing for a version that is no longer loaded. */
int manifest_cache_save(struct catalog *catalog, struct version *version, struct error *err);

void manifest_cache_remove(struct catalog *catalog, uint64_t slot);
