/* config_rules: the [rule NAME] sections. */
#pragma once

#include "base/config.h"

/* The part of config_finish() that concerns rules and limits, and needs no tiers. */
int config_check_rules(const struct config *config, struct error *err);

/* Whether the same paths have shared consistency. */
bool config_same_consistency(const struct config *one, const struct config *other);

/* Whether a pattern seems to be a full path, which deserves the warning in *ret. */
bool config_doubt_patterns(const struct config *config, const char *mountpoint, struct error *ret);
