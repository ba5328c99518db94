/* offline: fsck and recover on tiers that are not mounted, in this process. Both return the exit status. */
#pragma once

#include "base/config.h"
#include "findings.h"

int offline_fsck(struct config *config, bool repair, struct findings *findings);
int offline_recover(struct config *config, const char *node, bool force, struct findings *findings);
