/* policy: `tierfs policy`. */
#pragma once

#include "command.h"

extern const struct command command_policy;
