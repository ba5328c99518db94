/* comeback: judging the unflushed files of a drive that has come back under a live mount. */
#pragma once

#include "engine/core/engine.h"

/* The drive may have lost its cache meanwhile. Call it before anything else can read `local`. */
int comeback_recover(struct drive *drive, struct local *local, struct error *err);
