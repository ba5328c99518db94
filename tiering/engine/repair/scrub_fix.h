/* scrub_fix: checking and repairing one content. Each takes the content as it was when judged, and gives
 * OUTDATED if it has changed since.
 */
#pragma once

#include "engine/core/engine.h"
#include "engine/progress.h"

struct scrub {
	struct engine *engine;
	bool cold;                 /* Also read back the cold copies whose checksums are known. */
	struct progress *progress; /* Reported after each chunk, so that is where to pace it. */
};

/* 0, or -EBADMSG and why, or a failure that says nothing about the copy. */
int scrub_fix_check_local(const struct scrub *scrub, const struct content *content, struct error *err);

/* The same; -ESTALE if the object is changed or gone, or is bad and shows any sign of an outside change. */
int scrub_fix_check_cold(const struct scrub *scrub, const struct content *content, struct error *err);

int scrub_fix_check_unchanged(struct engine *engine, const struct content *content);

/* Rewrites the bad chunks of a plain copy where it lies, which also serves those who have it open. */
int scrub_fix_patch(const struct scrub *scrub, const struct content *content, struct error *err);

/* Forgets a flushed content's copy. -EBUSY if the kernel is serving it. */
int scrub_fix_drop(struct engine *engine, const struct content *content, struct error *err);

/* Makes the local copy the only one, and queues it. `gone` says that the cold key is free. */
int scrub_fix_upload_again(struct engine *engine, const struct content *content, bool gone,
			   struct error *err);
