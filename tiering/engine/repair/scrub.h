/* scrub: checks copies against their checksums, and repairs each from the other. A damaged copy stays if it
 * is all that is left of a file (I2). */
#pragma once

#include "scrub_fix.h"

/* Checks one content. Damage is a finding, not a failure. */
int scrub_content(const struct scrub *scrub, uint64_t id, struct error *err);
/* Checks a drive's copies from *place on, which it moves past each. */
int scrub_drive(const struct scrub *scrub, unsigned number, uint64_t *place, struct error *err);
/* Checks files and trees. */
int scrub_run(const struct scrub *scrub, const GArray *inodes, struct error *err);
