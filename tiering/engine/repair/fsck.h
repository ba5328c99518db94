/* fsck: safe on a live mount, as each suspicion is confirmed under the lock that rules out a race. */
#pragma once

#include "findings.h"

int fsck_run(struct fsck *fsck);
