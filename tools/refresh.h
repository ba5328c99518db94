/* refresh: `tierfs refresh`. */
#pragma once

#include "command.h"

extern const struct command command_refresh;
