/* restart: `tierfs restart`. */
#pragma once

#include "command.h"

extern const struct command command_restart;
