/* config_live: the settings that may change while mounted. */
#pragma once

#include "base/config.h"

struct config_setting {
	const char *name, *value, *origin;
	int rule;       /* Its place in config.rules, or -1. */
	uint32_t gives; /* Its RULE_BIT, if it is a rule's setting. */
};

/* Splits NAME=VALUE, and gives the name its usual spelling. Refuses a key that is not live. */
int config_split(const char *assignment, char **ret_name, char **ret_value, struct error *err);

/* Applies NAME=VALUE, as from `tierfs policy set`. */
int config_change(struct config *config, const char *assignment, struct error *err);

/* Reads the file again, under the same flags. Only live keys take their new values; *ret_waiting names the
 * others that changed, or is NULL. */
int config_reload(const struct config *config, struct config **ret, char **ret_waiting, struct error *err);
typedef void config_setting_fn(void *arg, const struct config_setting *setting);
/* Gives each live key that has a value. */
void config_each_live(const struct config *config, config_setting_fn *visit, void *arg);
