/* explain: `tierfs explain`. */
#pragma once

#include "command.h"

extern const struct command command_explain;
