/* version_move: making the versions in a copy of the cold tier work there.
 *
 * A manifest names each file by its cold version, which a copy in another kind of store does not share. So
 * the copy's manifests are written again with its own versions. Nothing else may be using the catalog.
 */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

struct relocation_check {
	bool quick; /* Take equal size and mtime for equal bytes. */
	/* Called on the caller's thread, for each file that is missing or differs. */
	void (*fault)(void *arg, const char *key, const char *fault);
	void *arg;
	struct progress *progress;
};

/* Changes nothing. It leaves out the files whose bytes are those of a key that the index has seen. */
int version_move_check(struct engine *engine, const struct relocation_check *check, struct error *err);

/* Call once the index has the copy's versions of its keys. Requests for versions carry over. */
int version_move_apply(struct engine *engine, struct error *err);
