/* version_stale: having the kernel drop what it keeps of the versions' files that a content may have served.
 */
#pragma once

#include "engine/core/engine.h"

/* It reads every loaded manifest, so it is only for repairs. */
int version_stale_mark(struct engine *engine, const struct content *source, struct error *err);
