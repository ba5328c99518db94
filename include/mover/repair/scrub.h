/* scrub: checks copies against their checksums, and repairs each from the other. A damaged copy stays if it
 * is all that is left of a file (I2). */
#pragma once

#include "mover/reading/files.h"
#include "mover/repair/findings.h"

struct scrub {
	struct tiers *tiers;
	bool cold;                 /* Also read back the cold copies whose checksums are known. */
	struct progress *progress; /* Reported after each chunk, so that is where to pace it. */
};

/* Checks one content. Damage is a finding, not a failure. */
int scrub_content(const struct scrub *scrub, uint64_t id, struct error *err);
/* Checks a tier's copies from *place on, which it moves past each. */
int scrub_tier(const struct scrub *scrub, enum tier tier, uint64_t *place, struct error *err);
/* Checks files and trees. */
int scrub_run(const struct scrub *scrub, const GArray *inodes, struct error *err);

/* ---- mend.c. Each takes the content as it was when judged, and gives -EAGAIN if it has changed since. */

/* 0, or -EBADMSG and why, or a failure that says nothing about the copy. */
int mend_check_local(const struct scrub *scrub, const struct content *content, struct error *err);
/* The same; -ESTALE if the object is changed or gone. */
int mend_check_cold(const struct scrub *scrub, const struct content *content, struct error *err);
int mend_check_unchanged(struct tiers *tiers, const struct content *content);
/* Rewrites the bad chunks of a plain copy where it lies, which also serves those who have it open. */
int mend_patch(const struct scrub *scrub, const struct content *content, struct error *err);
/* Forgets a flushed content's copy. -EBUSY if the kernel is serving it. */
int mend_drop(struct tiers *tiers, const struct content *content, struct error *err);
/* Makes the local copy the only one, and queues it. `gone` says that the cold key is free. */
int mend_upload_again(struct tiers *tiers, const struct content *content, bool gone, struct error *err);
