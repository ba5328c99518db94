/* absence: which drives a mount starts without, because their disks have not come up or cannot be read.
 *
 * That takes an index to say what they held, and another drive in the tier. Otherwise it is refused.
 */
#pragma once

#include "base/config.h"

struct absences {
	bool away[LOCAL_TIERS][TIER_DRIVES_MAX]; /* In the order of the paths. */
};

int absence_survey(const struct config *config, struct absences *ret, struct error *err);
