/* version_requests: who wants which versions kept on flash, and how much of each that reserves. */
#pragma once

#include "engine/core/engine.h"
#include "version.h"

/* For one version: of the operators, and of each user. */
#define REQUESTS_MAX 256
#define USER_REQUESTS_MAX 64

#define REQUEST_FOR_GOOD INT64_MAX

/* Whether a request keeps this content from being evicted from where it is. */
bool version_requests_hold(struct engine *engine, const struct content *content);
/* How much of it, from its start, they keep on that tier. Only of an image can that be a part. */
uint64_t version_requests_held_bytes(struct engine *engine, const struct content *content, enum tier tier);
/* How much of its pack's image is kept on flash, from the start; and how much of that may be on hot. */
struct reservation version_requests_of_image(struct engine *engine, struct version *version);
/* The hottest tier on which a request keeps an entry, or TIER_COLD. */
enum tier version_requests_tier(struct engine *engine, struct version *version, uint64_t number);
bool version_requests_any(struct engine *engine, struct version *version);
bool version_shards_have(GBytes *shards, uint64_t number);

/* How many of the uid's have not expired, and whether `id` is one. `ret` starts empty; clear it afterwards.
 */
size_t version_requests_of(struct engine *engine, struct version *version, uint32_t uid, const char *id,
			   bool *ret_has_id, struct reservation *ret);

/* Which holdings to add up. Those for the same files of a version count once. */
struct holdings_choice {
	enum {
		HOLDINGS_OF_UID,
		HOLDINGS_OF_USERS,
		HOLDINGS_OF_ALL
	} whose;
	uint32_t uid;
	/* Those of this version are left out, if they are the uid's or are for these files. */
	const struct version *except;
	GBytes *except_shards;
};
struct holdings_sum {
	uint64_t bytes, tier_bytes[LOCAL_TIERS];
};
struct holdings_sum version_requests_sum(struct engine *engine, struct holdings_choice choice);

/* A row for each request, with those of `user` first. Only they, or an operator, are told an id. */
json_t *version_requests_list(struct engine *engine, struct version *version, const struct caller *user);
/* Adds its fields to a version's row. `loaded` may be NULL. */
void version_requests_describe(struct engine *engine, struct version *loaded, const struct caller *user,
			       json_t *row);

/* Call once the catalog is loaded. */
void version_requests_resume(struct engine *engine);
/* Held from finding what fits until that is stored. The next needs it. */
struct lock *version_requests_lock(struct engine *engine);
/* Adds or renews a request, durably; or with an `until_s` of 0, ends it. `reservation` may be NULL. */
int version_requests_set(struct engine *engine, struct version *version, uint32_t uid, const char *id,
			 int64_t until_s, const struct reservation *reservation, struct error *err);
