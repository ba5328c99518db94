/* version_staging: reserving room for a requested version, and bringing it to flash. */
#pragma once

#include "walk.h"

/* Adds or renews a request of progress->user, and reserves what room there is. Says in progress->note if that
 * is not enough. */
int version_request(struct engine *engine, struct version *version, const char *id, int64_t until_s,
		    struct shard shard, struct progress *progress, struct error *err);

int version_release(struct engine *engine, struct version *version, uint32_t uid, const char *id,
		    struct error *err);

/* Brings to flash what there is room for. */
int version_stage(struct engine *engine, struct version *version, struct progress *progress,
		  struct error *err);

void version_stage_soon(struct engine *engine, const struct version *version);
/* Gives a small image a moment to arrive, since only one that is whole when it is mounted is passed through.
 */
void version_staging_await_small_image(struct engine *engine, const struct version *version);

/* Call about once a second. Stages the pack of a version that was requested before it had one. */
void version_staging_tick(struct engine *engine);

/* Goes on with the requests of an earlier worker. */
void version_staging_resume(struct engine *engine);
