/* config_value: turns the text of a setting into its field. */
#pragma once

#include "config_keys.h"

/* Sets the key's field in `owner`, a config or a rule, or changes nothing. Relative paths start at `base`, or
 * else the working directory. */
int config_value_store(void *owner, const struct config_key *key, const char *value, const char *base,
		       struct error *err);
