/* recover: `tierfs recover`. */
#pragma once

#include "command.h"

extern const struct command command_recover;
