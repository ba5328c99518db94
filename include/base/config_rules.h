/* config_rules: the [rule NAME] sections. */
#pragma once

#include "base/config.h"

/* The part of that which concerns rules and limits, and needs no tiers. */
int config_check_rules(const struct config *config, struct error *err);

/* Refuses `config` unless its rules for consistency are those of `mounted`: the kernel caches by them. */
int config_check_same_consistency(const struct config *config, const struct config *mounted,
				  struct error *err);

/* Whether a pattern seems to be a full path, which deserves the warning in *ret. */
bool config_doubt_patterns(const struct config *config, const char *mountpoint, struct error *ret);
