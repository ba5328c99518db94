/* version_requests: who wants which versions kept on flash, and how much of each that reserves. */
#pragma once

#include "engine/core/engine.h"
#include "version.h"

struct catalog;

#define REQUESTS_MAX 256

#define REQUEST_FOR_GOOD INT64_MAX

/* Whether a request keeps this content from being evicted. */
bool version_requests_hold(struct engine *engine, const struct content *content);

/* What a version's requests keep, as in struct version. */
struct reservation {
	uint64_t entries, bytes;
	GBytes *shards;
};

/* How many have not expired; and unless `id` is NULL, whether that is one of them. */
size_t version_requests_count(struct engine *engine, struct version *version, const char *id,
			      bool *ret_has_id);
/* Returns what the requests for versions other than the one in `except_slot` have reserved. */
uint64_t version_requests_total(struct catalog *catalog, uint64_t except_slot);
uint64_t version_requests_held_entries(struct catalog *catalog, struct version *version);
bool version_requests_hold_entry(struct catalog *catalog, struct version *version, uint64_t number);
bool version_shards_have(GBytes *shards, uint64_t number);
/* Adds its fields to a version's row. `loaded` may be NULL. */
void version_requests_describe(struct engine *engine, struct version *loaded, json_t *row);

/* Held from finding what fits until that is stored. The next two need it. */
struct lock *version_requests_lock(struct engine *engine);
/* Adds or renews a request, durably; or with an `until_s` of 0, ends it. */
int version_requests_set(struct engine *engine, struct version *version, const char *id, int64_t until_s,
			 struct error *err);
void version_requests_reserve(struct engine *engine, struct version *version, struct reservation reservation);
