/* relocate: `tierfs relocate`, which makes a copy of the cold tier the home of a mount's tiers.
 *
 * The engine is opened on the copy, with nothing running; the old cold tier need not exist. All checks come
 * before the first change. From then on a file in the index directory refuses every mount, until a run has
 * come to its end. Each step can be repeated.
 */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"
#include "engine/relocation.h"

int relocate_run(struct engine *engine, const struct relocation *relocation, struct progress *progress,
		 struct error *err);
