/* drain: `tierfs drain`. */
#pragma once

#include "command.h"

extern const struct command command_drain;
