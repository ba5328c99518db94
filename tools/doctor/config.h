/* config: whether a config would mount on this machine, for this user. */
#pragma once

#include "doctor.h"

/* `mountpoint` may be NULL. In local-only mode this takes the network from the process for good. */
void doctor_examine_config(json_t *rows, const struct config *config, const char *mountpoint);
