/* version_reserving: making and ending requests for a version, and reserving room for them.
 *
 * A request keeps the first so many files of a version, or of its shards, on flash: all, if they fit. Of a
 * packed version, it keeps the first so many bytes of the image.
 */
#pragma once

#include "allowance.h"
#include "walk.h"

/* Adds or renews a request of progress->user, and reserves what room there is. Says in progress->note if that
 * is not enough. */
int version_request(struct engine *engine, struct version *version, const char *id, int64_t until_s,
		    struct shard shard, struct progress *progress, struct error *err);

int version_release(struct engine *engine, struct version *version, uint32_t uid, const char *id,
		    struct error *err);

/* What the hold may have on each tier. Other requests are taken to have hot first. */
int version_reserving_room(struct engine *engine, struct hold hold, int64_t ret_bytes[LOCAL_TIERS],
			   struct error *err);
