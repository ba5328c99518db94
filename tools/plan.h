/* plan: `tierfs plan`. */
#pragma once

#include "command.h"

extern const struct command command_plan;
