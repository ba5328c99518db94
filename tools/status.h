/* status: `tierfs status`. */
#pragma once

#include "command.h"

extern const struct command command_status;
