/* version_staging: bringing to flash what the requests for a version have reserved. */
#pragma once

#include "walk.h"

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
