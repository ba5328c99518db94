/* trace: `tierfs trace`. */
#pragma once

#include "command.h"

extern const struct command command_trace;
