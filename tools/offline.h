/* offline: fsck, recover and relocate on tiers that are not mounted, in this process. Each returns the exit
 * status. */
#pragma once

#include "base/config.h"
#include "engine/offline.h"
#include "findings.h"

int offline_fsck(struct config *config, bool repair, struct findings *findings);
int offline_recover(struct config *config, const char *node, bool force, struct findings *findings);
int offline_relocate(struct config *config, const struct relocation *relocation, struct findings *findings);
